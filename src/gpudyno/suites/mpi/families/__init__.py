"""The built-in benchmarks. They use only what the classes of users can use."""
