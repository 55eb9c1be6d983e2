// Copying by kernel, and making and checking the data of every copy. Buffers start at a multiple
// of 16 bytes, and may end anywhere.

using u64 = unsigned long long;
using Byte = unsigned char;
using Word = ulonglong2;

constexpr int WORDS_IN_FLIGHT = 4;  // for each thread, to cover a link's latency

__device__ u64 first_index() { return u64(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ u64 all_threads() { return u64(gridDim.x) * blockDim.x; }

// No two words of a buffer are alike, nor those of two buffers.
__device__ Word pattern(u64 index, u64 seed) {
    u64 mixed = (index + (seed << 40)) * 0x9e3779b97f4a7c15ull;
    mixed ^= mixed >> 29;
    return {mixed, mixed * 0xbf58476d1ce4e5b9ull};
}

__device__ Byte pattern_byte(u64 offset, u64 seed) {
    const Word word = pattern(offset / sizeof(Word), seed);
    return (offset & 8 ? word.y : word.x) >> 8 * (offset & 7);
}

// The byte after the last whole word that is this thread's, if it is below the size.
__device__ u64 tail_offset(u64 size) { return size - size % sizeof(Word) + first_index(); }

// With all bits of `flip` set, every bit is wrong.
extern "C" __global__ void gpudyno_fill(Word* data, u64 size, u64 seed, u64 flip) {
    for (u64 i = first_index(); i < size / sizeof(Word); i += all_threads()) {
        const Word word = pattern(i, seed);
        data[i] = {word.x ^ flip, word.y ^ flip};
    }
    const u64 offset = tail_offset(size);
    if (offset < size) reinterpret_cast<Byte*>(data)[offset] = pattern_byte(offset, seed) ^ flip;
}

// Counts the wrong words, and then makes all wrong, so that the next copy has to prove itself.
extern "C" __global__ void gpudyno_check(Word* data, u64 size, u64 seed, u64* faults) {
    u64 wrong = 0;
    for (u64 i = first_index(); i < size / sizeof(Word); i += all_threads()) {
        const Word found = data[i], word = pattern(i, seed);
        wrong += found.x != word.x || found.y != word.y;
        data[i] = {~word.x, ~word.y};
    }
    if (const u64 offset = tail_offset(size); offset < size) {
        Byte& found = reinterpret_cast<Byte*>(data)[offset];
        wrong += found != pattern_byte(offset, seed);
        found = ~pattern_byte(offset, seed);
    }
    if (wrong) atomicAdd(faults, wrong);
}

extern "C" __global__ void gpudyno_copy(
    Word* __restrict__ target, const Word* __restrict__ source, u64 size
) {
    const u64 count = size / sizeof(Word), tile = u64(blockDim.x) * WORDS_IN_FLIGHT;
    for (u64 first = blockIdx.x * tile + threadIdx.x; first < count; first += gridDim.x * tile) {
        Word words[WORDS_IN_FLIGHT];
#pragma unroll
        for (int k = 0; k < WORDS_IN_FLIGHT; ++k) {
            if (const u64 i = first + k * blockDim.x; i < count) words[k] = source[i];
        }
#pragma unroll
        for (int k = 0; k < WORDS_IN_FLIGHT; ++k) {
            if (const u64 i = first + k * blockDim.x; i < count) target[i] = words[k];
        }
    }
    if (const u64 offset = tail_offset(size); offset < size) {
        reinterpret_cast<Byte*>(target)[offset] = reinterpret_cast<const Byte*>(source)[offset];
    }
}

// Each load gives the place of the next, so none overlaps another. The sum proves the path.
extern "C" __global__ void gpudyno_chase(const volatile u64* chain, u64 hops, u64* sum) {
    u64 place = 0, total = 0;
    for (u64 hop = 0; hop < hops; ++hop) {
        place = chain[place];
        total += place;
    }
    *sum = total;
}
