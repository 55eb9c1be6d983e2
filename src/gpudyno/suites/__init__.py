"""The built-in benchmarks. They use only what a user's benchmark can use."""
