"""One training run: its data sources, its training loop and its result."""
