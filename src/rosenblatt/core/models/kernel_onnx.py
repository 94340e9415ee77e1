"""Polynomial and RBF kernel values as nodes of an ONNX graph."""

import numpy as np

from rosenblatt.core.data.matrix import compute_squared_norms
from rosenblatt.core.data.scaling import Scaling
from rosenblatt.core.models.kernel_functions import Kernel
from rosenblatt.core.models.onnx_rows import OnnxRows
from rosenblatt.core.runtime.jit import Array


def add_kernel_values(kernel: Kernel, rows: OnnxRows, support_vectors: Array) -> str:
    """Add the nodes that compute K(rows, support_vectors), and return the name of their output."""
    add_node = rows.graph.add
    if kernel.kind == "poly":
        scaled_products = add_node("Mul", rows.add_dot_products(support_vectors), kernel.gamma)
        base = add_node("Add", scaled_products, kernel.coef0)
        return add_node("Pow", base, float(kernel.degree))
    # Distances are invariant under translation, and have less rounding error near the origin.
    centre = support_vectors.mean(axis=0)
    centred_rows = rows.apply_scaling(Scaling(centre, np.ones(len(centre))))
    centred_vectors = support_vectors - centre
    squared_norm_sums = add_node("Add", centred_rows.add_squared_norms(), compute_squared_norms(centred_vectors))
    squared_distances = add_node("Sub", squared_norm_sums, centred_rows.add_dot_products(2 * centred_vectors))
    return add_node("Exp", add_node("Mul", squared_distances, -kernel.gamma))
