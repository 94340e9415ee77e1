"""Trained models (linear, voted, kernel and additive), and functions of their scores."""
