// One thread hashes a row. How the row reaches it depends on its length.
//
// launch.py defines these for each compile:
//   ALGORITHM, HASH_BITS, CHUNK_BITS
//   THREADS, ROWS_PER_THREAD
//   ALIGNMENT  divides the address of every row: 16, 8, 4 or 1
//   SIZE       the bytes of a row, unless there is a SEGMENT
//   SEGMENT    the bytes of a long row that are staged in shared memory at once
//   TILE       the bytes of shared memory for each warp, if rows are staged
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
// That begins at 43 bytes, where every third row meets in the same bank.
template <u32 BYTES>
inline void read(const char* from, u32* to) {
    constexpr u32 LOAD = BYTES >= 43 ? 16 : ALIGNMENT < 4 ? 4 : ALIGNMENT;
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

#ifndef TILE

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

// Threads that each read a long row of their own get half the bandwidth. So a warp copies its
// 32 rows to a tile of shared memory, in whole lines, and each thread reads its own from there.
// A copy keeps its place within a sector, since one that moves it by 16 bytes is 7% slower.
constexpr u32 SECTOR = 32;
static_assert(TILE % SECTOR == 0);
extern __shared__ Words<SECTOR> staging[];

inline void start_copy(char* to, const char* from) {
#if __CUDA_ARCH__ >= 800
    const u32 shared = __cvta_generic_to_shared(to);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(shared), "l"(from) : "memory");
#else
    *reinterpret_cast<Words<16>*>(to) = *reinterpret_cast<const Words<16>*>(from);
#endif
}

inline void finish_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
    __syncwarp();
}

inline char* own_tile() { return reinterpret_cast<char*>(staging) + threadIdx.x / 32 * TILE; }

template <u32 BYTES = BLOCK_BYTES>
inline Block block_at(const char* from) {
    Block block = {};
    read<BYTES>(from, block.word);
    return block;
}

#ifdef SIZE

// The rows follow each other without a gap, so all 32 are copied as one span.
// A gap in the tile spreads rows over the banks, where their size alone would not.
constexpr u32 GAP = SIZE % 128 == 0 && ALIGNMENT == 16 ? SECTOR : 0;
static_assert(TILE >= 32 * (SIZE + GAP) + SECTOR);

inline hash_t hash_own_row(const char* rows, i64, u32 count, u64) {
    const u32 lane = threadIdx.x % 32, skew = ALIGNMENT == 16 ? 0 : u64(rows) % 16;
    const u32 bytes = skew + min(count, 32u) * SIZE;
    char* tile = own_tile() + u64(rows - skew) % SECTOR;
    __syncwarp();
#pragma unroll
    for (u32 first = 0; first < 32 * SIZE + 16; first += 32 * 16) {
        const u32 at = first + 16 * lane;
        if (at < bytes) start_copy(tile + at + at / SIZE * GAP, rows - skew + at);
    }
    finish_copies();

    const char* own = tile + skew + lane * (SIZE + GAP);
    constexpr u32 REST = SIZE % BLOCK_BYTES;
    ALGORITHM state;
    state.size = SIZE;
    for (u32 pass = 0; pass < ALGORITHM::PASSES; ++pass) {
#pragma unroll 4
        for (u32 at = 0; at != SIZE - REST; at += BLOCK_BYTES) state.mix(block_at(own + at));
        state.end(first_bytes(block_at<REST>(own + SIZE - REST), REST), REST);
    }
    return state.h;
}

#else

// A segment of each row at a time. Segments begin on a cache line, wherever their row does, since
// a line that two of them share costs 10 to 20% of the rate. A block may therefore straddle two
// segments, so the last bytes of one are carried to the front of the next.
constexpr u32 LINE = 128, CARRY = BLOCK_BYTES;
constexpr u32 PITCH = CARRY + SEGMENT;  // odd in sectors, which spreads the rows over the banks
static_assert(SEGMENT % LINE == 0);
static_assert(TILE >= 32 * PITCH + BLOCK_BYTES);  // a row's rest is read as a whole block

// A row ends in the line where the next one begins, and by then the L2 cache has dropped that line.
// Fetching it again costs 3%, so a row borrows it from the next row's first segment, and holds it in
// registers. Shorter segments are for many warps, which leave no registers for that.
constexpr bool MAY_BORROW = SEGMENT > 2 * LINE;

template <u32 BYTES>
struct Bytes {
    Words<16> piece[BYTES / 16];
};

template <u32 BYTES>
inline Bytes<BYTES>& bytes_at(char* place) {
    return *reinterpret_cast<Bytes<BYTES>*>(place);
}

// Eight threads copy each row. `done`, `begin` and `end` count from the start of its first line.
// Each of the first `borrowers` rows leaves its last line to the row after it.
inline void stage(const char* rows, i64 stride, u32 count, u64 size, u64 done, u32 borrowers) {
    const u32 lane = threadIdx.x % 32;
    __syncwarp();
#pragma unroll 2
    for (u32 row = lane / 8; row < 32; row += 4) {
        const char* start = rows + row * stride;
        const u32 skew = u64(start) % LINE;
        const bool lends = row > 0 && row <= borrowers;
        const u32 begin = done || lends ? 0 : skew / 16 * 16;
        const i64 end = row < borrowers ? (skew + size) / LINE * LINE : skew + size;
        const int left = row < count ? min(end - i64(done), i64(SEGMENT)) : 0;
#pragma unroll
        for (u32 line = 0; line < SEGMENT; line += LINE) {
            const u32 at = line + lane % 8 * 16;
            if (at >= begin && int(at) < left)
                start_copy(own_tile() + row * PITCH + CARRY + at, start - skew + done + at);
        }
    }
    finish_copies();
}

// Of the first `bytes` at `own`, mixes in the blocks that begin from `begin` and before `end`.
// The others are mixed and dropped: a branch would keep each block's loads behind the last one's
// arithmetic, and the few warps that fit cannot hide that.
inline void mix_blocks(ALGORITHM& state, const char* own, int bytes, int begin, int end) {
#pragma unroll 1
    for (int line = 0; line < bytes; line += LINE) {
        Block block[LINE / BLOCK_BYTES];
#pragma unroll
        for (int at = 0; at < LINE; at += BLOCK_BYTES)
            block[at / BLOCK_BYTES] = block_at(own + line + at);
#pragma unroll
        for (int at = 0; at < LINE; at += BLOCK_BYTES) {
            ALGORITHM mixed = state;
            mixed.mix(block[at / BLOCK_BYTES]);
            if (line + at >= begin && line + at < end) state = mixed;
        }
    }
}

inline hash_t hash_own_row(const char* rows, i64 stride, u32 count, u64 size) {
    const u32 lane = threadIdx.x % 32, skew = u64(rows + lane * stride) % LINE;
    const u32 rest = size % BLOCK_BYTES;
    const u64 whole = size - rest, last_line = (skew + size) / LINE * LINE;
    char* segment = own_tile() + lane * PITCH + CARRY;
    // The first block that ends in a segment begins so many bytes before it.
    const u32 lead = (BLOCK_BYTES - skew % BLOCK_BYTES) % BLOCK_BYTES;
    const char* own = segment - lead;
    const bool straddles = (u64(rows) | stride) % LINE;
    const u64 span = size + (straddles ? LINE - 1 : 0);
    const u32 borrowers = MAY_BORROW && straddles && stride == size ? min(count, 32u) - 1 : 0;

    ALGORITHM state;
    state.size = size;
    for (u32 pass = 0; pass < ALGORITHM::PASSES; ++pass) {
        Block last = {};
        Bytes<LINE> borrowed;
#pragma unroll 1
        for (u64 done = 0; done < span; done += SEGMENT) {
            stage(rows, stride, count, size, done, borrowers);
            if (lane < borrowers && done == 0) borrowed = bytes_at<LINE>(segment + PITCH);
            if (lane < borrowers && last_line - done < SEGMENT)
                bytes_at<LINE>(segment + (last_line - done)) = borrowed;
            __syncwarp();

            const i64 first = done - skew - lead;  // the place in the row that `own` holds
            mix_blocks(state, own, min(span - done, u64(SEGMENT)), first < 0 ? -first : 0,
                       min(i64(whole) - first, i64(SEGMENT)));
            if (rest && skew + size - 1 - done < SEGMENT) last = block_at(own + (whole - first));
            bytes_at<CARRY>(segment - CARRY) = bytes_at<CARRY>(segment + SEGMENT - CARRY);
        }
        state.end(first_bytes(last, rest), rest);
    }
    return state.h;
}

#endif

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
