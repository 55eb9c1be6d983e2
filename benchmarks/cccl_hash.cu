// CCCL's hash, with a thread for each row. Needs SIZE, ALGORITHM and HASH.
#include <cuda/functional>

using cuda::hash_algorithm;

extern "C" __global__ void cccl_hash(const char* rows, unsigned long long count, HASH* out) {
    const auto row = 1ull * blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= count) return;
#if SIZE % 4 == 0
    struct alignas(SIZE % 16 == 0 ? 16 : SIZE % 8 == 0 ? 8 : 4) Key {
        unsigned word[SIZE / 4];
    };
    out[row] = cuda::hash<Key, hash_algorithm::ALGORITHM>{}(reinterpret_cast<const Key*>(rows)[row]);
#else  // Such a key does not compile, and xxhash_64 of a span faults unless the span is aligned.
    alignas(8) char copy[SIZE];
    memcpy(copy, rows + row * SIZE, SIZE);
    const cuda::std::span<const char, SIZE> bytes(copy);
    out[row] = cuda::hash<const char, hash_algorithm::ALGORITHM>{}(bytes);
#endif
}
