"""Intervals and drift: arrays in, numbers out."""
