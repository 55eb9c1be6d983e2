"""measure, race and benchmark: pick the device, and hand it to the engine."""
