"""Contributions, importances, leakage detection and error analysis."""
