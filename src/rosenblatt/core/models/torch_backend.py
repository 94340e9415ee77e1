"""Kernel sums computed with PyTorch, for a GPU. This module imports PyTorch."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor

from rosenblatt.core.data.matrix import Matrix, select_compute_dtype, to_dense_array
from rosenblatt.core.data.sampling import sample_rows
from rosenblatt.core.models.kernel_functions import Kernel, require_finite_sums
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError

_TILE_SIZE = 2**26
"""The maximum number of kernel values in one matrix product."""
_UPLOAD_BATCH_SIZE = 2**25
"""The maximum number of matrix elements in one transfer to the device."""
_SUPPORT_VECTOR_BATCH_SIZE = 4096
_CENTRE_SAMPLE_SIZE = 256
_MAX_FLOAT32_NORM = 1000
"""Above this γ‖x‖², float32 loses too many digits of ‖x‖² + ‖z‖² - 2x·z."""
_MAX_FLOAT32_POLYNOMIAL_VALUE = 1e20


def find_device(name: str) -> torch.device:
    """Return the PyTorch device for a `device` option, or raise InputError if that GPU is unavailable."""
    device = torch.device(name.removeprefix("torch:"))
    if device.type != "cuda":
        return device
    # `device_count` may include a GPU whose driver cannot initialise.
    if torch.cuda.is_available() and (device.index or 0) < torch.cuda.device_count():
        return device
    remedy = "Check the driver with nvidia-smi" if torch.version.cuda else "Install PyTorch's CUDA build"
    raise InputError(f"PyTorch finds no GPU for `device={name!r}`. {remedy}, or use `device='cpu'`.")


@contextmanager
def _guard_device_operations() -> Iterator[None]:
    """Disable the caller's autocast, which is thread-local, and convert PyTorch's OutOfMemoryError to MemoryError."""
    cuda_context = torch.autocast("cuda", enabled=False) if torch.cuda.is_available() else nullcontext()
    try:
        with cuda_context, torch.autocast("cpu", enabled=False):
            yield
    except torch.OutOfMemoryError:
        raise MemoryError(
            "The GPU has too little free memory. It needs 4 bytes for each element of X, including zeros, plus 1 GB. "
            "Use fewer rows, or device='cpu'."
        ) from None


def _multiply_in_full_precision(left: Tensor, right: Tensor) -> Tensor:
    """Return `left @ right`, even if the caller has allowed float32 products to round to TF32 or bfloat16.

    That setting is process-wide, so it must not be changed here. It does not affect float64 products.
    """
    backend = torch.backends.cuda if left.is_cuda else torch.backends.mkldnn
    if backend.matmul.fp32_precision in ("ieee", "none"):
        return left @ right
    return (left.double() @ right.double()).to(left.dtype)


class _DeviceKernel:
    """A kernel and a matrix X on the device, in a layout in which one product gives the kernel function's argument.

    Each row x is augmented with two columns. For RBF it becomes (√(2γ)·(x - centre), -γ‖x - centre‖², 1), and for a
    polynomial (√γ·x, coef0 / 2, 1). A support vector has its last two columns swapped.
    """

    def __init__(self, kernel: Kernel, X: Matrix, device: str) -> None:
        self._kernel = kernel
        self._is_rbf = kernel.kind == "rbf"
        self.device = find_device(device)
        self.dtype = torch.float32
        centre = np.zeros(X.shape[1])
        if self._is_rbf:
            centre = np.asarray(sample_rows(X, _CENTRE_SAMPLE_SIZE).mean(axis=0, dtype=float)).ravel()
        self._centre = self.to_tensor(centre)
        self.rows = self.upload_rows(X)
        if not self._is_float32_sufficient(X):
            del self.rows  # Free the float32 rows before allocating the float64 ones.
            self.dtype = torch.float64
            self.rows = self.upload_rows(X)

    def _is_float32_sufficient(self, X: Matrix) -> bool:
        kernel = self._kernel
        max_squared_norm = float(torch.linalg.vector_norm(self.rows[:, :-2], dim=1).max()) ** 2
        if self._is_rbf:
            return max_squared_norm < 2 * _MAX_FLOAT32_NORM and not kernel.needs_float64(X)
        return max_squared_norm + abs(kernel.coef0) < _MAX_FLOAT32_POLYNOMIAL_VALUE ** (1 / max(1, kernel.degree))

    def to_tensor(self, array: Array) -> Tensor:
        """Return `array` as a tensor on the device."""
        return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(self.device)

    def upload_rows(self, X: Matrix) -> Tensor:
        """Return the augmented rows of X on the device, with shape (rows, features + 2)."""
        squared_scale = 2 * self._kernel.gamma if self._is_rbf else self._kernel.gamma
        rows = torch.ones((X.shape[0], X.shape[1] + 2), dtype=self.dtype, device=self.device)
        for batch in _split_into_batches(X.shape[0], _UPLOAD_BATCH_SIZE // X.shape[1]):
            host_values = np.asarray(to_dense_array(X[batch]), select_compute_dtype(X))
            values = self.to_tensor(host_values).double() - self._centre
            rows[batch, :-2] = values.mul_(squared_scale**0.5)
            if self._is_rbf:
                rows[batch, -2] = -values.square_().sum(dim=1) / 2
            else:
                rows[batch, -2] = self._kernel.coef0 / 2
        return rows

    def gather_rows(self, row_indices: Array) -> Tensor:
        return self.rows[self.to_tensor(row_indices)]

    def compute_values(self, support_vectors: Tensor, rows: Tensor) -> Tensor:
        """Return the kernel values, with shape (support vectors, rows)."""
        products = _multiply_in_full_precision(support_vectors, rows.T)
        if self._is_rbf:
            return products.exp_()
        return products.pow_(self._kernel.degree)

    def accumulate_sums(self, out: Tensor, coef: Tensor, support_vectors: Tensor, rows: Tensor) -> None:
        """Add `coef @ K(support_vectors, rows)` to `out`, one tile at a time."""
        for batch in _split_into_batches(len(support_vectors), _SUPPORT_VECTOR_BATCH_SIZE):
            batch_coef = coef[:, batch].to(self.dtype)
            for tile in _split_into_batches(len(rows), _TILE_SIZE // batch_coef.shape[1]):
                out[:, tile] += _multiply_in_full_precision(
                    batch_coef, self.compute_values(support_vectors[batch], rows[tile])
                )


def _to_support_vectors(rows: Tensor) -> Tensor:
    """Return augmented rows with their last two columns swapped; see `_DeviceKernel`."""
    return torch.cat([rows[:, :-2], rows[:, -2:].flip(1)], dim=1)


def _split_into_batches(count: int, batch_size: int) -> list[slice]:
    batch_size = max(1, batch_size)
    return [slice(start, start + batch_size) for start in range(0, count, batch_size)]


class DeviceScoreCache:
    """The dual solver's `ScoreCache` on a PyTorch device. `rows` and `columns` are indices into the Gram matrix G."""

    block_size = 1024
    max_pending_updates = 1024
    prefers_full_blocks = True

    @_guard_device_operations()
    def __init__(self, kernel: Kernel, X: Matrix, output_count: int, device: str) -> None:
        self._kernel = _DeviceKernel(kernel, X, device)
        self._scores = torch.zeros((output_count, X.shape[0]), dtype=torch.float64, device=self._kernel.device)
        # Transfers from the GPU are several times faster into pinned memory.
        pin_memory = self._kernel.device.type == "cuda"
        self._host_buffer = torch.empty(
            self.block_size**2, dtype=self._kernel.dtype, device="cpu", pin_memory=pin_memory
        )

    def _gather_support_vectors(self, rows: Array) -> Tensor:
        return _to_support_vectors(self._kernel.gather_rows(rows))

    @_guard_device_operations()
    def read_scores(self, columns: Array, rows: Array, coef: Array) -> Array:
        """Return the cached scores of `columns` plus `coef @ G[rows, columns]`, in a new array."""
        kernel = self._kernel
        column_indices = kernel.to_tensor(columns)
        scores = self._scores[:, column_indices]
        if len(rows):
            support_vectors = self._gather_support_vectors(rows)
            kernel.accumulate_sums(scores, kernel.to_tensor(coef), support_vectors, kernel.rows[column_indices])
        return require_finite_sums(np.ascontiguousarray(scores.cpu().numpy()))

    @_guard_device_operations()
    def apply_updates(self, rows: Array, coef: Array, columns: Array | None) -> None:
        """Add `coef @ G[rows]` to all the cached scores, regardless of `columns`."""
        kernel = self._kernel
        kernel.accumulate_sums(self._scores, kernel.to_tensor(coef), self._gather_support_vectors(rows), kernel.rows)

    @_guard_device_operations()
    def compute_gram_block(self, rows: Array, columns: Array) -> Array:
        """Return `G[rows, columns]`, in a buffer that the next call overwrites."""
        values = self._kernel.compute_values(self._gather_support_vectors(rows), self._kernel.gather_rows(columns))
        return self._host_buffer[: values.numel()].view(values.shape).copy_(values).numpy()


@_guard_device_operations()
def compute_kernel_sums(kernel: Kernel, vectors: Matrix, coef: Array, X: Matrix, device: str) -> Array:
    """Return `K(X, vectors) @ coef.T`. Only `vectors` stay on the device, so X may have any number of rows."""
    device_kernel = _DeviceKernel(kernel, vectors, device)
    support_vectors = _to_support_vectors(device_kernel.rows)
    device_coef = device_kernel.to_tensor(coef)
    output_count = len(coef)
    sums = np.empty((X.shape[0], output_count))
    for batch in _split_into_batches(X.shape[0], _UPLOAD_BATCH_SIZE // max(X.shape[1], output_count)):
        rows = device_kernel.upload_rows(X[batch])
        batch_sums = torch.zeros((output_count, len(rows)), dtype=torch.float64, device=device_kernel.device)
        device_kernel.accumulate_sums(batch_sums, device_coef, support_vectors, rows)
        sums[batch] = batch_sums.T.cpu().numpy()
    return require_finite_sums(sums)
