// Runs rows.cu on the CPU, a thread for each lane of a warp, so that CI can check its logic.
// C++'s own threads would take most of a second to compile, for each of the tests.
#include <pthread.h>

#define __global__
#define __shared__
#define __launch_bounds__(threads)

template <class T> T min(T a, T b) { return b < a ? b : a; }

thread_local struct { unsigned x; } threadIdx, blockIdx;
pthread_barrier_t warp;

void __syncwarp() { pthread_barrier_wait(&warp); }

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

#ifdef TILE
Words<SECTOR> staging[THREADS / 32 * TILE / SECTOR];
#endif

extern "C" void launch(u64 blocks, const char* rows, i64 stride, u64 count, u64 size, hash_t* out) {
    static unsigned next_lane;
    auto run_lane = [&] {
        const unsigned lane = __atomic_fetch_add(&next_lane, 1, __ATOMIC_RELAXED) % 32;
        for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x)
            for (threadIdx.x = lane; threadIdx.x < THREADS; threadIdx.x += 32)
                gpudyno_hash_rows(rows, stride, count, size, out);
    };
    auto start = [](void* run) -> void* {
        (*static_cast<decltype(run_lane)*>(run))();
        return nullptr;
    };
    pthread_t lanes[32];
    pthread_barrier_init(&warp, nullptr, 32);
    for (pthread_t& lane : lanes) pthread_create(&lane, nullptr, start, &run_lane);
    for (pthread_t lane : lanes) pthread_join(lane, nullptr);
    pthread_barrier_destroy(&warp);
}
