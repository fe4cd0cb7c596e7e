"""Stand-ins that the tests and the benchmarks share."""
