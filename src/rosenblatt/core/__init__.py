"""Training and scoring on plain arrays, with no dependence on scikit-learn."""
