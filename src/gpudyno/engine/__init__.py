"""Axes, the sampling loop and stopping rules. Knows devices by their protocol only."""
