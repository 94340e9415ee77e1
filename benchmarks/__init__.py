"""Benchmarks of rosenblatt against other libraries, called peers. Run `make bench` or `python -m benchmarks --help`."""
