"""Which of two functions is faster, and by how much: python examples/race.py"""

import numpy as np

import gpudyno

x = np.random.default_rng(0).random(100_000)

print(gpudyno.measure(lambda: x * x, name="square", items=x.size, device="cpu"))

run = gpudyno.race(power=lambda: x**3, product=lambda: x * x * x, device="cpu")
print("product takes", run["product"].metrics["ratio"], "the time of power")
