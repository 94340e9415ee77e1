"""The decorators that compile this package's loops with Numba, and the types that those loops take."""

import inspect
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import overload
from numpy.typing import NDArray

from rosenblatt.core.runtime.numba_internals import LinkOnlyCompiler, enable_disk_cache

type Array = NDArray[Any]
type Record = Any
"""One element of a structured array, whose fields compiled code reads as attributes."""
type CompiledFunction = Callable[..., Any]

to_int64: Callable[[Any], int] = np.int64  # type: ignore[assignment]
"""A cast for compiled code, where `int` leaves an unsigned integer unsigned, and signed plus unsigned is a float."""

# Compiled code allocates nothing, so `_nrt` disables reference counts, which cost more than a short row's arithmetic.
_COMMON_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_LINK_ONLY_OPTIONS = {**_COMMON_OPTIONS, "no_cpython_wrapper": True, "pipeline_class": LinkOnlyCompiler}


def jit_cached(function: CompiledFunction) -> CompiledFunction:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""
    dispatcher = numba.njit(nogil=True, **_COMMON_OPTIONS)(function)
    enable_disk_cache(dispatcher)
    return dispatcher


def jit_inline(function: CompiledFunction) -> CompiledFunction:
    """Compile a function that only compiled code calls, and inline it into its callers."""
    return numba.njit(forceinline=True, **_LINK_ONLY_OPTIONS)(function)


def jit_reassociate(function: CompiledFunction) -> CompiledFunction:
    """Compile as `jit_inline` does, but let LLVM reorder floating-point sums, so that it can vectorise them."""
    return numba.njit(forceinline=True, fastmath={"reassoc", "contract"}, **_LINK_ONLY_OPTIONS)(function)


def jit_noinline(function: CompiledFunction) -> CompiledFunction:
    """Compile a function that only compiled code calls, and too rarely to be worth inlining into a hot loop."""
    return numba.njit(**_LINK_ONLY_OPTIONS)(function)


def dispatch_by_layout(
    dense: CompiledFunction, sparse: CompiledFunction, basis: CompiledFunction | None = None
) -> CompiledFunction:
    """Return an inlined function whose implementation is selected at compile time by its first argument's type.

    An array selects `dense`, a plain tuple of CSR arrays selects `sparse`, and a named tuple (`CompiledBasisRows`)
    selects `basis`. The implementations are undecorated functions with the same parameter names.
    """

    def operation(*arguments: Any) -> Any:
        raise TypeError("A row operation can be called only from compiled code.")

    def select_implementation(X_type: Any, *other_types: Any) -> CompiledFunction | None:
        if isinstance(X_type, numba.types.BaseNamedTuple):
            return basis
        if isinstance(X_type, numba.types.Array):
            return dense
        return sparse

    select_implementation.__signature__ = inspect.signature(dense)  # type: ignore[attr-defined]
    overload(operation, jit_options={"forceinline": True, **_LINK_ONLY_OPTIONS}, strict=False)(select_implementation)
    return operation


def as_read_only(array: Array) -> Array:
    """Return a read-only view, so that writable and memory-mapped input share one compiled signature."""
    view = array.view()
    view.setflags(write=False)
    return view


def select_index_dtype(max_index: int) -> type[np.signedinteger]:
    """Return the dtype for CSR indices: int32 if it holds `max_index`, so that most input shares one compilation."""
    return np.int32 if max_index < 2**31 else np.int64
