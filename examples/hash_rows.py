"""Count the distinct rows of a table by their hashes: python examples/hash_rows.py"""

import numpy as np  # with CuPy in its place, all of this runs on the GPU

import gpudyno

table = np.random.default_rng(0).integers(0, 10, (100_000, 3))
hashes = gpudyno.hash_rows(table, "xxh64")
print(len(np.unique(hashes)), "distinct rows")
