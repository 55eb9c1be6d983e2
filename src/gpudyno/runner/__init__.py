"""Running cases in a supervised child process, and keeping their results."""
