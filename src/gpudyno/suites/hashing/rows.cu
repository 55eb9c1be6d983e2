// One thread hashes a row. How the row reaches it depends on its length.
//
// launch.py defines these for each compile:
//   ALGORITHM, HASH_BITS, CHUNK_BITS
//   THREADS, ROWS_PER_THREAD
//   ALIGNMENT  divides the address of every row: 16, 8, 4 or 1
//   SIZE       the bytes of a short row, or else
//   SEGMENT    the bytes of a long row that are staged at once
//
// Loads are aligned, so they may take in up to 15 bytes beside a row, but never another page.

#include "algorithms.cuh"

template <u32 BYTES>
struct alignas(BYTES) Words {
    u32 word[BYTES / 4];
};

inline Block first_bytes(Block block, u32 bytes) {
#pragma unroll
    for (u32 k = 0; k < 8; ++k)
        if (bytes < 4 * k + 4) block.word[k] &= bytes > 4 * k ? (1u << 8 * (bytes % 4)) - 1 : 0;
    return block;
}

// The words that hold BYTES from `from` on. What follows those bytes in the last one is not set.
// Narrow loads of a longer row would tie up the L1 cache, so it gets wide ones, and is then shifted.
template <u32 BYTES>
inline void read(const char* from, u32* to) {
    constexpr u32 LOAD = BYTES >= 48 ? 16 : ALIGNMENT < 4 ? 4 : ALIGNMENT;
    constexpr u32 SPAN = BYTES ? BYTES + LOAD - ALIGNMENT : 0;
    const u32 skew = u64(from) & (LOAD - ALIGNMENT);
    u32 word[SPAN / 4 + 8] = {};
#pragma unroll
    for (u32 at = 0; at != (SPAN + LOAD - 1) / LOAD * LOAD; at += LOAD) {
        if (at >= BYTES && at >= BYTES + skew) continue;
        const auto loaded = *reinterpret_cast<const Words<LOAD>*>(from - skew + at);
#pragma unroll
        for (u32 k = 0; k < LOAD / 4; ++k) word[at / 4 + k] = loaded.word[k];
    }
#pragma unroll
    for (u32 by = 2; by; --by)
#pragma unroll
        for (u32 k = 0; k <= SPAN / 4; ++k) word[k] = skew & 4 * by ? word[k + by] : word[k];
#pragma unroll
    for (u32 k = 0; k != (BYTES + 3) / 4; ++k)
        to[k] = __funnelshift_r(word[k], word[k + 1], skew % 4 * 8);
}

#ifdef SIZE

// Neighbouring threads read neighbouring rows, which the L1 cache serves well while they are short.
struct Row {
    u32 word[SIZE / BLOCK_BYTES * 8 + 8] = {};

    Block block(u32 at) const {
        Block block;
#pragma unroll
        for (u32 k = 0; k < 8; ++k) block.word[k] = word[8 * at + k];
        return block;
    }

    hash_t hash() const {
        ALGORITHM state;
        state.size = SIZE;
#pragma unroll
        for (u32 pass = 0; pass < ALGORITHM::PASSES; ++pass) {
#pragma unroll
            for (u32 at = 0; at != SIZE / BLOCK_BYTES; ++at) state.mix(block(at));
            constexpr u32 REST = SIZE % BLOCK_BYTES;
            state.end(first_bytes(block(SIZE / BLOCK_BYTES), REST), REST);
        }
        return state.h;
    }
};

// Loading several rows before hashing one keeps enough bytes in flight to fill the memory bus.
constexpr u32 FIT_IN_REGISTERS = SIZE <= 16 ? 8 : SIZE <= 128 ? 128 / (SIZE + !SIZE) : 1;
constexpr u32 AT_ONCE = ROWS_PER_THREAD < FIT_IN_REGISTERS ? ROWS_PER_THREAD : FIT_IN_REGISTERS;

inline void hash_rows(const char* rows, i64 stride, u32 count, u64, hash_t* out) {
#pragma unroll 1
    for (u32 first = threadIdx.x; first < count; first += AT_ONCE * THREADS) {
        Row loaded[AT_ONCE];
#pragma unroll
        for (u32 k = 0; k < AT_ONCE; ++k)
            read<SIZE>(rows + min(first + k * THREADS, count - 1) * stride, loaded[k].word);
#pragma unroll
        for (u32 k = 0; k < AT_ONCE; ++k) {
            const hash_t hash = loaded[k].hash();
            if (first + k * THREADS < count) out[first + k * THREADS] = hash;
        }
    }
}

#else

// Threads that each read a long row of their own get half the bandwidth. So a warp copies a
// segment of each of its 32 rows to shared memory, in whole lines, and each thread reads its own.
// The spare 16 bytes make room for a skewed row, and spread the rows over the banks.
constexpr u32 PITCH = SEGMENT + 16;
constexpr u32 PIECES = (ALIGNMENT == 16 ? SEGMENT : PITCH) / 16;
extern __shared__ Words<16> staging[];

inline void start_copy(char* to, const char* from) {
#if __CUDA_ARCH__ >= 800
    const u32 shared = __cvta_generic_to_shared(to);
    // Fetching the next segment into L2 meanwhile gains 5% on long rows.
    asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16;"
                 :: "r"(shared), "l"(from) : "memory");
#else
    *reinterpret_cast<Words<16>*>(to) = *reinterpret_cast<const Words<16>*>(from);
#endif
}

inline u32 skew_of(const char* row) { return ALIGNMENT == 16 ? 0 : u64(row) % 16; }

inline void stage(char* tile, const char* rows, i64 stride, u32 count, u32 bytes) {
    __syncwarp();
#pragma unroll
    for (u32 k = 0; k < PIECES; ++k) {
        const u32 piece = 32 * k + threadIdx.x % 32, row = piece / PIECES, at = piece % PIECES * 16;
        const char* from = rows + row * stride;
        if (row < count && at < skew_of(from) + bytes)
            start_copy(tile + row * PITCH + at, from - skew_of(from) + at);
    }
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
    __syncwarp();
}

inline hash_t hash_own_row(const char* rows, i64 stride, u32 count, u64 size) {
    const u32 lane = threadIdx.x % 32;
    char* tile = reinterpret_cast<char*>(staging) + (threadIdx.x - lane) * PITCH;
    const char* own = tile + lane * PITCH + skew_of(rows + lane * stride);
    ALGORITHM state;
    state.size = size;
    for (u32 pass = 0; pass < ALGORITHM::PASSES; ++pass) {
        Block block = {};
#pragma unroll 1
        for (u64 done = 0; done < size; done += SEGMENT) {
            const u32 bytes = min(size - done, u64(SEGMENT));
            stage(tile, rows + done, stride, count, bytes);
#pragma unroll
            for (u32 at = 0; at < SEGMENT; at += BLOCK_BYTES) {
                if (at >= bytes) break;
                read<BLOCK_BYTES>(own + at, block.word);
                if (at + BLOCK_BYTES <= bytes) state.mix(block);
            }
        }
        const u32 rest = size % BLOCK_BYTES;
        state.end(rest ? first_bytes(block, rest) : Block{}, rest);
    }
    return state.h;
}

inline void hash_rows(const char* rows, i64 stride, u32 count, u64 size, hash_t* out) {
    const u32 lane = threadIdx.x % 32;
#pragma unroll 1
    for (u32 first = threadIdx.x - lane; first < count; first += THREADS) {
        const hash_t hash = hash_own_row(rows + first * stride, stride, count - first, size);
        if (first + lane < count) out[first + lane] = hash;
    }
}

#endif

extern "C" __global__ void __launch_bounds__(THREADS) gpudyno_hash_rows(
    const char* __restrict__ rows, i64 stride, u64 count, u64 size, hash_t* __restrict__ out) {
    constexpr u64 PER_BLOCK = u64(THREADS) * ROWS_PER_THREAD;
    const u64 first = blockIdx.x * PER_BLOCK;
    hash_rows(rows + i64(first) * stride, stride, min(count - first, PER_BLOCK), size, out + first);
}
