"""The algorithms' names and widths."""

from typing import NamedTuple

from gpudyno.errors import UsageError, unknown

HASH_BITS = (32, 64)
CHUNK_BITS = (8, 16, 32, 64, 128)

# Those that fix the widths of their hash and their chunk.
STANDARD = {
    "xxh32": (32, 32),
    "xxh64": (64, 64),
    "murmur3_32": (32, 32),
    "fnv1a_32": (32, 8),
    "fnv1a_64": (64, 8),
}
NAMES = (
    *STANDARD,
    "fnv",
    "custom_add",
    "custom_add_shift",
    "custom_add_hw",
    "custom_xor",
    "custom_xor_shift",
    "custom_xor_hw",
    "custom_mult",
    "custom_mult_shift",
    "custom_mult_hw",
    "custom_mult_xor_shift",
    "custom_n_mult_xor_shift",
    "custom_mult_xor_hw",
)


class Algorithm(NamedTuple):
    name: str
    hash_bits: int
    chunk_bits: int

    @classmethod
    def of(
        cls, name: str, hash_bits: int | None = None, chunk_bits: int | None = None
    ) -> "Algorithm":
        """Check the user's choice. A width that is not given is the algorithm's own, or 64."""
        if name not in NAMES:
            raise unknown("algorithm", name, NAMES)
        own = STANDARD.get(name)
        widths = []
        for at, (key, given, choices) in enumerate(
            [("hash_bits", hash_bits, HASH_BITS), ("chunk_bits", chunk_bits, CHUNK_BITS)]
        ):
            allowed = [own[at]] if own else choices
            if given is not None and given not in allowed:
                listed = " or ".join(map(str, allowed))
                raise UsageError(f"{key} of {name} must be {listed}, not {given!r}")
            widths.append(int(given or (own[at] if own else 64)))
        return cls(name, *widths)

    @property
    def hash_bytes(self) -> int:
        return self.hash_bits // 8

    @property
    def dtype(self) -> str:
        return f"uint{self.hash_bits}"
