"""The standard hashes of some bytes, by the packages that gpudyno must match."""

import fnvhash
import mmh3
import xxhash

PACKAGES = {
    "xxh32": xxhash.xxh32_intdigest,
    "xxh64": xxhash.xxh64_intdigest,
    "murmur3_32": lambda data: mmh3.hash(data, signed=False),
    "fnv1a_32": fnvhash.fnv1a_32,
    "fnv1a_64": fnvhash.fnv1a_64,
}
