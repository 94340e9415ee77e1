"""The second-order solver for a two-class additive model, whose full Hessian is too large to invert at each step."""
