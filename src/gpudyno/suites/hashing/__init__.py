"""Hashing the rows of an array. docs/reference/hashing.md lists the algorithms."""
