"""Benchmarks and long runs. None of this is installed with the package."""
