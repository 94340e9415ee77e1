"""Selection of an additive model's knots, smoothness and interactions."""
