"""Benchmarks. Each module is a command, `python -m benchmarks.NAME`, that reports ratios measured in one run."""
