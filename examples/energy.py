"""The joules of a block and of one call, on a GPU: python examples/energy.py"""

import torch

import gpudyno

a = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16)

with gpudyno.EnergyMeter() as meter:
    for _ in range(1000):
        a @ a
print("1,000 products use", meter.total("gpu").metrics["energy"])

result = gpudyno.measure(lambda: a @ a, energy=True, flops=2 * 4096**3)
print("One uses", result.metrics["energy"], "at", result.metrics["flops_per_joule"])
