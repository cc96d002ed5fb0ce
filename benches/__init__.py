"""Benchmarks on throwaway clusters and loopback receivers. Run `python -m benches --help`."""
