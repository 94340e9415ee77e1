"""The dual solvers, which store a coefficient for each training row: kernel, linear and Nyström."""
