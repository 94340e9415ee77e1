"""One `SearchStrategy` for each family of models."""
