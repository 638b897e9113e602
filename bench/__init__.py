"""Benchmarks of the built binary. Each is a module with `add_arguments` and `run`."""
