// Runs the kernels of suites/nccl/data.cu on the CPU, as a single thread.
#include <cstring>

#define __global__
#define __device__

const struct { unsigned x; } threadIdx{0}, blockIdx{0}, blockDim{1}, gridDim{1};

long long __double_as_longlong(double value) {
    long long bits;
    std::memcpy(&bits, &value, sizeof bits);
    return bits;
}

void atomicAdd(unsigned long long* sum, unsigned long long term) { *sum += term; }

#include "data.cu"
