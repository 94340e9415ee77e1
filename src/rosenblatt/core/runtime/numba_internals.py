"""Every use of Numba's private API, which is why pyproject.toml has an upper bound on Numba's version.

Numba's compiler objects have no type hints, so they are annotated as `Any`.
"""

import contextlib
import functools
import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import llvmlite
import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache, IndexDataCacheFile, InTreeCacheLocator
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from rosenblatt.core.runtime.processors import list_supported_targets
from rosenblatt.progress import pre_compile_callbacks

_SOURCE_ROOT = Path(__file__).parents[3]
"""The directory that contains the `rosenblatt` package."""
_IMPORT_PATTERN = rb"(?m)^import (rosenblatt[\w.]*)"
_FROM_IMPORT_PATTERN = rb"(?m)^from (rosenblatt\S*) import (\([^)]*|.*)"
_FILE_NAME_DIGEST_LENGTH = 24
PRECOMPILED_DIRECTORY = _SOURCE_ROOT / "rosenblatt" / "_precompiled"
"""A wheel has cache files here, which its build hook made. A checkout has none."""


type _CacheKey = tuple[Any, tuple[str, str, str], Any]
"""The signature; the platform, the processor's name and its features; and hashes of the bytecode."""


def get_data_pointer(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    """Return the LLVM pointer to the first element of `array`, inside an intrinsic."""
    return context.make_array(array_type)(context, builder, array).data


def enable_disk_cache(dispatcher: Any) -> None:
    """Replace `cache=True` with a cache that loads faster, detects edits of imports, and tolerates a full disk."""
    with contextlib.suppress(RuntimeError):  # Numba finds no cache directory for a function without a source file.
        dispatcher._cache = _CodeCache(dispatcher.py_func)


class _LinkOnlyLibrary(JITCodeLibrary):
    """Code that is only linked into its callers, and so needs neither optimisation nor its own machine code.

    Numba would repeat both at every level of the call tree, which takes a third of the compilation time.
    """

    @property
    def codegen(self) -> SimpleNamespace:
        return SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class LinkOnlyCompiler(Compiler):
    """The `pipeline_class` for a function that only compiled code calls."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


def _read_source_and_imports(module_name: str) -> tuple[bytes, list[str]]:
    """Return a module's source, and the names of the `rosenblatt` modules that it imports at the top level.

    A name that is imported from a package may be a submodule, so each such name is listed as a module.
    """
    try:
        source = _SOURCE_ROOT.joinpath(*module_name.split(".")).with_suffix(".py").read_bytes()
    except OSError:  # The name is a package or a function, and packages contain no code to compile.
        return b"", []
    imported_modules = [name.decode() for name in re.findall(_IMPORT_PATTERN, source)]
    for encoded_origin, encoded_names in re.findall(_FROM_IMPORT_PATTERN, source):
        origin = encoded_origin.decode()
        is_package = _SOURCE_ROOT.joinpath(*origin.split(".")).is_dir()
        if is_package:
            imported_modules += [f"{origin}.{name}" for name in re.findall(r"\w+", encoded_names.decode())]
        else:
            imported_modules.append(origin)
    return source, imported_modules


@functools.cache
def _compute_source_digest(module_name: str) -> bytes:
    """Return a hash of a module and its transitive imports, whose functions and constants are compiled into it."""
    source, imported_modules = _read_source_and_imports(module_name)
    import_digests = b"".join(map(_compute_source_digest, imported_modules))
    return hashlib.sha256(source + import_digests).digest()


def _to_precompiled_key(key: _CacheKey) -> _CacheKey:
    """Return the key of the same code for this processor's widest portable target, so that no vector is narrowed.

    Without such a target, or if the user has configured Numba's own, only code for exactly that processor fits.
    """
    config = numba.config
    targets = list_supported_targets()
    if not targets or config.CPU_NAME is not None or config.CPU_FEATURES is not None or not config.ENABLE_AVX:
        return key
    signature, (platform, _, _), bytecode_hashes = key
    return signature, (platform, targets[0], ""), bytecode_hashes


class _HashNamedCacheFile(IndexDataCacheFile):
    """Cache files whose names contain a hash of all the compilation inputs, so that they need no index.

    Numba numbers its files, and writes an index before the file that it lists. If that second write fails, the index
    permanently refers to the code of another signature or version.
    """

    def _build_file_name(self, key: object) -> str:
        versions = (self._version, llvmlite.__version__)
        compilation_inputs = repr((key, self._source_stamp, versions, numba.config.BOUNDSCHECK))
        digest = hashlib.sha256(compilation_inputs.encode()).hexdigest()[:_FILE_NAME_DIGEST_LENGTH]
        return f"{self._index_name.removesuffix('nbi')}{digest}.nbc"

    def load(self, key: _CacheKey) -> Any:
        """Return the code from the user's cache or else from the wheel, or None if neither has it."""
        precompiled_path = PRECOMPILED_DIRECTORY / self._build_file_name(_to_precompiled_key(key))
        for name in (self._build_file_name(key), str(precompiled_path)):  # Numba keeps an absolute path as it is.
            with contextlib.suppress(Exception):  # Any unreadable file is a cache miss, and compilation replaces it.
                return self._load_data(name)
        return None

    def save(self, key: object, data: object) -> None:
        self._save_data(self._build_file_name(key), data)


class _NoRefreshContext:
    """A proxy for Numba's target context whose `refresh` does nothing.

    Numba initialises its whole compiler there before it loads cached code. That takes half a second, and this
    package's code does not need it.
    """

    def __init__(self, context: Any) -> None:
        self._context = context

    def refresh(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


class _ReadOnlyLocator(InTreeCacheLocator):
    """The cache directory beside the source, even if it is not writable. The wheel's code can then still be loaded."""

    @classmethod
    def from_function(cls, function: Callable[..., Any], source_path: str) -> _ReadOnlyLocator | None:
        return cls(function, source_path) if Path(source_path).is_file() else None


class _CodeCacheImpl(CompileResultCacheImpl):
    _locator_classes = (*CompileResultCacheImpl._locator_classes, _ReadOnlyLocator)


class _CodeCache(FunctionCache):
    """The disk cache of one compiled function, which `enable_disk_cache` installs."""

    _impl_class = _CodeCacheImpl

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source_digest = _compute_source_digest(function.__module__)
        self._cache_file = _HashNamedCacheFile(self.cache_path, self._impl.filename_base, source_digest)

    def load_overload(self, signature: Any, context: Any) -> Any:
        code = super().load_overload(signature, _NoRefreshContext(context))
        while code is None and pre_compile_callbacks:
            callback = pre_compile_callbacks.pop()
            callback()
        return code

    def save_overload(self, signature: Any, code: Any) -> None:
        with contextlib.suppress(OSError):  # If the disk is full, the next process compiles again.
            super().save_overload(signature, code)
