using u64 = unsigned long long;

// SplitMix64, whose word at any place can be computed alone.
extern "C" __global__ void gpudyno_random(u64* words, u64 count, u64 seed) {
    const u64 threads = u64(gridDim.x) * blockDim.x;
    for (u64 at = u64(blockIdx.x) * blockDim.x + threadIdx.x; at < count; at += threads) {
        u64 x = seed + (at + 1) * 0x9e3779b97f4a7c15;
        x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
        x = (x ^ x >> 27) * 0x94d049bb133111eb;
        words[at] = x ^ x >> 31;
    }
}
