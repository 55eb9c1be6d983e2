"""The short version of every suite, with verdicts."""
