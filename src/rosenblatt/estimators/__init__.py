"""The scikit-learn estimators: parameters, validation and documentation, but no arithmetic."""
