"""Bandwidth and latency between host memory and GPUs."""
