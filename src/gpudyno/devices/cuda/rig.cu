// The kernels around a sample. Their names show in a profiler, hence the prefix.

using u64 = unsigned long long;

// In host memory that the GPU can reach. rig.py has the same layout.
struct Mailbox {
    u64 opened;   // the newest ticket that may pass the gate
    u64 expired;  // the newest ticket whose gate timed out
    u64 stamped;  // the ticket that the next two belong to
    u64 cycles;
    u64 nanoseconds;
    u64 tick;
    u64 stolen;  // nanoseconds, of the last watch
};

struct Stamp {
    u64 nanoseconds;
    u64 cycles;
    unsigned sm;
};

__device__ Stamp at_gate;

__device__ u64 now() {
    u64 nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
}

// The timer steps by a microsecond on some GPUs, so it is exact only at the moment it steps.
__device__ u64 next_tick() {
    const u64 before = now();
    u64 after;
    while ((after = now()) == before) {}
    return after;
}

__device__ Stamp stamp() {
    Stamp taken;
    taken.nanoseconds = next_tick();
    taken.cycles = clock64();
    asm volatile("mov.u32 %0, %%smid;" : "=r"(taken.sm));
    return taken;
}

// Holds back the work behind it. It gives up by itself, as the host may be stuck waiting for it.
extern "C" __global__ void gpudyno_gate(volatile Mailbox* mail, u64 ticket, u64 gate_timeout) {
    const u64 start = now();
    while (mail->opened < ticket) {
        if (now() - start > gate_timeout) {
            mail->expired = ticket;
            break;
        }
    }
    at_gate = stamp();
}

// Each SM counts its own cycles, so this runs on all, and the gate's SM reports.
extern "C" __global__ void gpudyno_stamp(volatile Mailbox* mail, u64 ticket) {
    const Stamp taken = stamp();
    if (taken.sm != at_gate.sm) return;
    mail->cycles = taken.cycles - at_gate.cycles;
    mail->nanoseconds = taken.nanoseconds - at_gate.nanoseconds;
    mail->stamped = ticket;
}

extern "C" __global__ void gpudyno_tick(volatile Mailbox* mail) {
    u64 shortest = ~0ull;
    for (int i = 0; i < 16; ++i) {
        const u64 start = next_tick();
        shortest = min(shortest, next_tick() - start);
    }
    mail->tick = shortest;
}

// Rests the GPU, since one thread draws next to no power. A leap of the timer is a turn that
// another process had on the GPU.
extern "C" __global__ void gpudyno_watch(volatile Mailbox* mail, u64 nanoseconds, u64 least_leap) {
    const u64 start = now();
    u64 stolen = 0;
    for (u64 last = start, time; last - start < nanoseconds; last = time) {
        time = now();
        if (time - last >= least_leap) stolen += time - last;
    }
    mail->stolen = stolen;
}

constexpr u64 WORDS_IN_A_LINE = 8;

// Ordinary reads evict no line that a kernel or a stream has marked to stay. Reads with the same
// mark do. cuCtxResetPersistingL2Cache would too, but it leaves every later launch slower.
extern "C" __global__ void gpudyno_displace(uint4* zeros, u64 count) {
#if __CUDA_ARCH__ >= 800
    const u64 stride = u64(gridDim.x) * blockDim.x;
    u64 policy;
    asm("createpolicy.fractional.L2::evict_last.b64 %0;" : "=l"(policy));
    unsigned seen = 0;
    for (u64 i = u64(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += stride) {
        uint4 word;
        asm("ld.global.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
            : "=r"(word.x), "=r"(word.y), "=r"(word.z), "=r"(word.w)
            : "l"(zeros + i), "l"(policy));
        seen |= word.x | word.y | word.z | word.w;
    }
    if (seen) zeros->x = 0;
#endif
}

// Evicts by reading. Writing would leave dirty lines, for the measured kernel to write back.
// The first `marked` words lose their mark, so that the measured kernel has all of the cache.
extern "C" __global__ void gpudyno_flush(uint4* zeros, u64 count, u64 marked) {
    const u64 stride = u64(gridDim.x) * blockDim.x;
#if __CUDA_ARCH__ >= 800
    const u64 first = u64(blockIdx.x) * blockDim.x + threadIdx.x;
    for (u64 i = first * WORDS_IN_A_LINE; i < marked; i += stride * WORDS_IN_A_LINE) {
        asm volatile("applypriority.global.L2::evict_normal [%0], 128;" ::"l"(zeros + i));
    }
#endif
    unsigned seen = 0;
    for (u64 i = u64(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += stride) {
        const uint4 word = zeros[i];
        seen |= word.x | word.y | word.z | word.w;
    }
    if (seen) zeros->x = 0;  // never taken, but the compiler must keep the loads
}

extern "C" __global__ void gpudyno_empty() {}
