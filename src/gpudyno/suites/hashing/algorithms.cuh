// The algorithms. reference.py has each of them in NumPy.
//
// A kernel hands one its row in blocks of 32 bytes: `mix` takes each whole block, and `end` the
// 0 to 31 bytes that are left, followed by zeros. The hash is then in `h`.
// Needs HASH_BITS and CHUNK_BITS.

using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;
#if HASH_BITS == 32
using hash_t = u32;
#else
using hash_t = u64;
#endif

constexpr u32 BLOCK_BYTES = 32;

// Index it with constants only, or it leaves the registers.
struct Block {
    u32 word[8];

    u64 pair(u32 at) const { return u64(word[2 * at + 1]) << 32 | word[2 * at]; }

    u32 select(u32 at) const {
        u32 chosen = 0;
#pragma unroll
        for (u32 k = 0; k < 8; ++k) chosen = k == at ? word[k] : chosen;
        return chosen;
    }
};

inline u32 rot(u32 value, u32 bits) { return __funnelshift_l(value, value, bits); }
// By under 32 bits. Plain shifts get folded into the multiplications beside them, which adds more.
inline u64 rot64(u64 value, u32 bits) {
    const u32 low = value, high = value >> 32;
    return u64(__funnelshift_l(low, high, bits)) << 32 | __funnelshift_l(high, low, bits);
}
inline u32 mirror(u32 value) { return __brev(value); }
inline u64 mirror(u64 value) { return __brevll(value); }

struct Algorithm {
    static constexpr u32 PASSES = 1;
    u64 size;
};

// The base of those that take one word at a time, in `step`.
template <class Self, hash_t START = 0>
struct WordWise : Algorithm {
    static constexpr u32 WORD_BITS = CHUNK_BITS < 32 ? CHUNK_BITS : 32;
    static constexpr u32 CHUNK_WORDS = CHUNK_BITS / WORD_BITS;
    hash_t h = START;
    u32 i = 0, t = 0, s = 0;

    template <class Sum = u32>
    u32 shift(hash_t w) {
        return s = Sum(s + w) % (HASH_BITS - WORD_BITS + 1);
    }

    void mix(const Block& block) { end(block, BLOCK_BYTES); }

    void end(const Block& block, u32 bytes) {
#pragma unroll
        for (u32 bit = 0; bit < 8 * BLOCK_BYTES; bit += WORD_BITS) {
            if (bit / CHUNK_BITS * CHUNK_BITS >= 8 * bytes) return;
            const u32 w = block.word[bit / 32] >> bit % 32 & ~0u >> (32 - WORD_BITS);
            static_cast<Self*>(this)->step(w);
            t += w, ++i;
        }
    }
};

struct fnv : WordWise<fnv, hash_t(HASH_BITS == 32 ? 2166136261 : 14695981039346656037u)> {
    void step(hash_t w) { h = (h ^ w) * hash_t(HASH_BITS == 32 ? 16777619 : 1099511628211); }
};
using fnv1a_32 = fnv;
using fnv1a_64 = fnv;

struct custom_add : WordWise<custom_add> {
    void step(hash_t w) { h += w; }
};

struct custom_add_shift : WordWise<custom_add_shift> {
    void step(hash_t w) { h += w << shift(w); }
};

struct custom_add_hw : WordWise<custom_add_hw> {
    void step(hash_t w) {
        h += rot(w, i);
        if ((i + 1) % CHUNK_WORDS == 0) h = mirror(h);
    }
};

struct custom_xor : WordWise<custom_xor> {
    void step(hash_t w) { h ^= w; }
};

struct custom_xor_shift : WordWise<custom_xor_shift> {
    void step(hash_t w) { h ^= w << shift(w); }
};

struct custom_xor_hw : WordWise<custom_xor_hw> {
    void step(hash_t w) { h = mirror(h ^ rot(w, t + w)); }
};

struct custom_mult : WordWise<custom_mult, 1> {
    void step(hash_t w) { h = h * (w + 1) + 1; }
};

struct custom_mult_shift : WordWise<custom_mult_shift, 1> {
    void step(hash_t w) { h = h * ((w + 1) << shift(w)) + 1; }
};

struct custom_mult_hw : WordWise<custom_mult_hw, 1> {
    void step(hash_t w) { h = mirror(h * (hash_t(rot(w, t + w)) + 1) + 1); }
};

struct custom_mult_xor_shift : WordWise<custom_mult_xor_shift> {
    void step(hash_t w) {
        const u32 by = shift<hash_t>(w);
        h = i % 2 ? h * ((w + 1) << by) + 1 : h ^ w << by;
    }
};

struct custom_n_mult_xor_shift : custom_mult_xor_shift {
    static constexpr u32 PASSES = 2;
};

struct custom_mult_xor_hw : WordWise<custom_mult_xor_hw> {
    void step(hash_t w) { h = mirror(i % 2 ? h * rot(w + 1, t) + 1 : h ^ rot(w, t)); }
};

struct murmur3_32 : Algorithm {
    u32 h = 0;

    static u32 scramble(u32 w) { return rot(w * 0xcc9e2d51, 15) * 0x1b873593; }

    void words(const Block& block, u32 count) {
#pragma unroll
        for (u32 k = 0; k < 8; ++k)
            if (k < count) h = rot(h ^ scramble(block.word[k]), 13) * 5 + 0xe6546b64;
    }

    void mix(const Block& block) { words(block, 8); }

    void end(const Block& block, u32 bytes) {
        if (bytes) {
            words(block, bytes / 4);
            h ^= scramble(block.select(bytes / 4));
        }
        h ^= u32(size);
        h = (h ^ h >> 16) * 0x85ebca6b;
        h = (h ^ h >> 13) * 0xc2b2ae35;
        h ^= h >> 16;
    }
};

struct xxh32 : Algorithm {
    static constexpr u32 P1 = 2654435761, P2 = 2246822519, P3 = 3266489917, P4 = 668265263,
                         P5 = 374761393;
    u32 h = P5, lane[4] = {P1 + P2, P2, 0, 0 - P1};

    void words(const Block& block, u32 count) {
#pragma unroll
        for (u32 k = 0; k < count; ++k) lane[k % 4] = rot(lane[k % 4] + block.word[k] * P2, 13) * P1;
    }

    void mix(const Block& block) { words(block, 8); }

    void end(const Block& block, u32 bytes) {
        if (bytes >= 16) words(block, 4);
        if (size >= 16) h = rot(lane[0], 1) + rot(lane[1], 7) + rot(lane[2], 12) + rot(lane[3], 18);
        h += u32(size);
        if (bytes % 16) {
#pragma unroll
            for (u32 k = 0; k < 3; ++k)
                if (k < bytes % 16 / 4)
                    h = rot(h + (bytes >= 16 ? block.word[k + 4] : block.word[k]) * P3, 17) * P4;
            for (u32 k = 0, rest = block.select(bytes / 4); k < bytes % 4; ++k, rest >>= 8)
                h = rot(h + (rest & 255) * P5, 11) * P1;
        }
        h = (h ^ h >> 15) * P2;
        h = (h ^ h >> 13) * P3;
        h ^= h >> 16;
    }
};

struct xxh64 : Algorithm {
    static constexpr u64 P1 = 11400714785074694791u, P2 = 14029467366897019727u,
                         P3 = 1609587929392839161, P4 = 9650029242287828579u,
                         P5 = 2870177450012600261;
    u64 h = P5, lane[4] = {P1 + P2, P2, 0, 0 - P1};

    static u64 round(u64 sum, u64 w) { return rot64(sum + w * P2, 31) * P1; }

    void mix(const Block& block) {
#pragma unroll
        for (u32 k = 0; k < 4; ++k) lane[k] = round(lane[k], block.pair(k));
    }

    void end(const Block& block, u32 bytes) {
        if (size >= 32) {
            h = rot64(lane[0], 1) + rot64(lane[1], 7) + rot64(lane[2], 12) + rot64(lane[3], 18);
#pragma unroll
            for (u32 k = 0; k < 4; ++k) h = (h ^ round(0, lane[k])) * P1 + P4;
        }
        h += size;
        if (bytes) {
#pragma unroll
            for (u32 k = 0; k < 3; ++k)
                if (k < bytes / 8) h = rot64(h ^ round(0, block.pair(k)), 27) * P1 + P4;
            if (bytes & 4) h = rot64(h ^ block.select(bytes / 8 * 2) * P1, 23) * P2 + P3;
            for (u32 k = 0, rest = block.select(bytes / 4); k < bytes % 4; ++k, rest >>= 8)
                h = rot64(h ^ (rest & 255) * P5, 11) * P1;
        }
        h = (h ^ h >> 33) * P2;
        h = (h ^ h >> 29) * P3;
        h ^= h >> 32;
    }
};
