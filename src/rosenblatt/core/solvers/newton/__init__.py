"""The second-order batch solver for the log loss."""
