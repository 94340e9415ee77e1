"""The additive model: shape functions of numeric inputs, effects of categorical inputs, and a few interactions."""
