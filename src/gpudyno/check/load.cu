// The kernels of check: one that does nothing, and one that keeps the whole GPU at work.

using u64 = unsigned long long;

constexpr int CHAINS = 4;          // independent, to cover the units' latency
constexpr int STEPS_PER_LOAD = 8;  // so that neither the memory nor the arithmetic idles

extern "C" __global__ void gpudyno_nothing() {}

// Two halves in [0.125, 0.25) with random signs. Power follows the number of bits that change.
__device__ unsigned halves(unsigned bits) { return bits & 0x83ff83ffu | 0x30003000u; }

// On the tensor cores, where there are any.
__device__ void multiply(float (&sums)[4], unsigned a, unsigned b, unsigned c) {
#if __CUDA_ARCH__ >= 750
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a), "r"(b), "r"(c));
#else
    for (float& sum : sums) sum = fmaf(__uint_as_float(a), __uint_as_float(b ^ c), sum);
#endif
}

// Streams `words`, a power of two, through the arithmetic units. Every launch must add the same
// to `checksum`.
extern "C" __global__ void gpudyno_load(const uint4* data, u64 words, u64 rounds, u64* checksum) {
    const u64 threads = u64(gridDim.x) * blockDim.x;
    u64 place = u64(blockIdx.x) * blockDim.x + threadIdx.x;
    float sums[CHAINS][4] = {}, plain[CHAINS] = {};
    for (u64 round = 0; round < rounds; ++round, place += threads) {
        const uint4 word = data[place & (words - 1)];
        const unsigned parts[CHAINS] = {
            halves(word.x), halves(word.y), halves(word.z), halves(word.w)
        };
#pragma unroll
        for (int step = 0; step < STEPS_PER_LOAD; ++step) {
#pragma unroll
            for (int k = 0; k < CHAINS; ++k) {
                const unsigned a = parts[(k + step) % CHAINS], b = parts[(k + step + 1) % CHAINS];
                multiply(sums[k], a, b, parts[k]);
                plain[k] = fmaf(plain[k], -0.9371f, __uint_as_float(a));
            }
        }
    }
    u64 total = 0;
    for (int k = 0; k < CHAINS; ++k) {
        total += __float_as_uint(plain[k]);
        for (const float sum : sums[k]) total += __float_as_uint(sum);
    }
    atomicAdd(checksum, total);
}
