"""The benchmarks, one folder each, and the parts that their tasks are built from."""
