"""nvbench's JSON, version 1."""
