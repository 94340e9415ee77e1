"""The portable targets for which a wheel has precompiled code: the levels of the x86-64 psABI."""

import functools

from llvmlite import binding

_LEVEL_2_FEATURES = ("cx16", "sahf", "popcnt", "sse3", "sse4.1", "sse4.2", "ssse3")
_LEVEL_3_FEATURES = (*_LEVEL_2_FEATURES, "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave")
_LEVEL_4_FEATURES = (*_LEVEL_3_FEATURES, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
_FEATURES_BY_TARGET = {"x86-64-v4": _LEVEL_4_FEATURES, "x86-64-v3": _LEVEL_3_FEATURES}


@functools.cache
def list_supported_targets() -> list[str]:
    """Return the targets whose code this processor can run, from the one with the widest vectors."""
    try:
        host_features = binding.get_host_cpu_features()
    except RuntimeError:  # LLVM cannot detect the features on every platform.
        return []
    return [target for target, features in _FEATURES_BY_TARGET.items() if all(map(host_features.get, features))]
