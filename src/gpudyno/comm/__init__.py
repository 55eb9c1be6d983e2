"""Ranks that talk to each other: their groups, their shared clock, and MPI's replay loop."""
