"""Benchmarks of leastwise against its peers. Run `make bench`, or `python -m benchmarks [WORD ...]` for a subset."""
