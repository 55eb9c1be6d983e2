using u64 = unsigned long long;

__device__ u64 now() {
    u64 nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
}

extern "C" __global__ void spin(u64 nanoseconds) {
    for (const u64 start = now(); now() - start < nanoseconds;) {}
}

extern "C" __global__ void copy(const uint4* from, uint4* to) {
    const u64 i = u64(blockIdx.x) * blockDim.x + threadIdx.x;
    to[i] = from[i];
}

// Each step waits for the last, so the time follows the steps.
extern "C" __global__ void multiply_add(float* out, u64 steps) {
    float x = threadIdx.x;
    for (unsigned step = 0; step < unsigned(steps); ++step) x = fmaf(x, 0.999f, 1.0f);
    out[blockIdx.x * blockDim.x + threadIdx.x] = x;
}

// These two precede each of CUPTI's records: time for the host to queue, then a cold cache.
// The wait is about as long as the GPU idles before a sample, which changes a matmul's clock.
extern "C" __global__ void truth_wait() {
    for (const u64 start = now(); now() - start < 50000;) {}
}

extern "C" __global__ void truth_flush(uint4* zeros) {
    const uint4 word = zeros[u64(blockIdx.x) * blockDim.x + threadIdx.x];
    if (word.x | word.y | word.z | word.w) zeros->x = 0;
}
