"""Incremental training of a fitted model: on a stream of chunks (`partial_fit`), or on one batch (`update`)."""
