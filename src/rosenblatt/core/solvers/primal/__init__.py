"""The primal solver, which stores the weight vectors and updates them one row at a time."""
