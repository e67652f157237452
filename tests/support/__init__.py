"""Test harnesses, which the benchmarks also import."""
