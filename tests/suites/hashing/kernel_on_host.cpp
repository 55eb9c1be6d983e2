// Runs rows.cu on the CPU, a thread for each lane of a warp, so that CI can check its logic.
#include <algorithm>
#include <barrier>
#include <thread>
#include <vector>

#define __global__
#define __shared__
#define __launch_bounds__(threads)
using std::min;

thread_local struct { unsigned x; } threadIdx, blockIdx;
std::barrier warp(32);

void __syncwarp() { warp.arrive_and_wait(); }

unsigned long long joined(unsigned low, unsigned high) { return 1ull * high << 32 | low; }
unsigned __funnelshift_l(unsigned a, unsigned b, unsigned by) { return joined(a, b) << by % 32 >> 32; }
unsigned __funnelshift_r(unsigned a, unsigned b, unsigned by) { return joined(a, b) >> by % 32; }

unsigned long long __brevll(unsigned long long value) {
    unsigned long long mirrored = 0;
    for (int bit = 0; bit < 64; ++bit) mirrored = mirrored << 1 | (value >> bit & 1);
    return mirrored;
}
unsigned __brev(unsigned value) { return __brevll(value) >> 32; }

#include "rows.cu"

#ifdef SEGMENT
Words<16> staging[THREADS * PITCH / 16];
#endif

extern "C" void launch(u64 blocks, const char* rows, i64 stride, u64 count, u64 size, hash_t* out) {
    std::vector<std::jthread> lanes;
    for (u32 lane = 0; lane < 32; ++lane)
        lanes.emplace_back([=] {
            for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x)
                for (threadIdx.x = lane; threadIdx.x < THREADS; threadIdx.x += 32)
                    gpudyno_hash_rows(rows, stride, count, size, out);
        });
}
