extern "C" __global__ void copy(const uint4* from, uint4* to, unsigned long long count) {
    const unsigned long long i = 1ull * blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) to[i] = from[i];
}
