"""The environment to hand on to a user's command."""

import os
from pathlib import Path


def original_environment() -> dict[str, str]:
    """As this process got it, so without the locale that Python sets for itself."""
    entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    return {name: value for name, _, value in (entry.partition("=") for entry in entries) if name}
