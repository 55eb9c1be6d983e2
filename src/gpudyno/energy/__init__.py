"""Sensors, and the joules between their readings. It does without NumPy, to start quickly."""
