using u64 = unsigned long long;

__device__ u64 now() {
    u64 nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
}

extern "C" __global__ void spin(u64 nanoseconds) {
    for (const u64 start = now(); now() - start < nanoseconds;) {}
}

// Each load waits for the last, so the time tells a cache from memory.
extern "C" __global__ void chase(u64* zeros, u64 steps) {
    u64 at = 0;
    for (u64 step = 0; step < steps; ++step) at += 512 + __ldcg(zeros + at);
    if (at == 1) *zeros = 1;
}

extern "C" __global__ void store(int* address) { *address = 1; }
