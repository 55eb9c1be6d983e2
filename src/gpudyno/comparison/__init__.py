"""Matching the cases of two runs, and judging each difference."""
