"""Hashing the rows of an array. docs/hashing.md defines the algorithms."""
