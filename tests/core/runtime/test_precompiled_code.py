"""The build hook, and the conditions under which its compiled code is loaded."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from paths import REPOSITORY_ROOT

from rosenblatt.core.runtime import numba_internals

WORKLOAD = """
import numpy as np
from rosenblatt.preprocessing.tokens.index import FeatureIndex, _look_up_keys
assert FeatureIndex(np.array([7, 9], np.uint64) << 40).feature_count == 3
print("compiled" if _look_up_keys.stats.cache_misses else "loaded")
"""
SIMULATE_READ_ONLY_CACHE = """
from numba.core.caching import _CacheLocator
def raise_permission_error(self):
    raise PermissionError
_CacheLocator.ensure_cache_path = raise_permission_error
"""


def build_wheel(directory, workload):
    """Return the directory of the unpacked wheel of a copy of the project, whose build hook runs `workload`."""
    for name in "src", "build_support":
        shutil.copytree(REPOSITORY_ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md":
        shutil.copy(REPOSITORY_ROOT / name, directory)
    (directory / "build_support" / "workload.py").write_text(workload)
    script = "import sys; sys.path.insert(0, 'build_support'); import backend; backend.build_wheel('.')"
    subprocess.run([sys.executable, "-c", script], cwd=directory, check=True)
    with zipfile.ZipFile(next(directory.glob("*.whl"))) as wheel:
        wheel.extractall(directory / "site")
    return directory / "site"


def run_workload(site_directory, cache_directory, preamble="", **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment |= {"PYTHONPATH": str(site_directory), "NUMBA_CACHE_DIR": str(cache_directory), **variables}
    return subprocess.check_output([sys.executable, "-c", preamble + WORKLOAD], env=environment, text=True).strip()


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    return build_wheel(tmp_path_factory.mktemp("project"), WORKLOAD)


@pytest.mark.parametrize("preamble", ["", SIMULATE_READ_ONLY_CACHE], ids=["writable", "read-only"])
def test_code_of_the_wheel_is_loaded(site_directory, tmp_path, preamble):
    assert run_workload(site_directory, tmp_path, preamble) == "loaded"


def test_other_processor_or_library_version_compiles(site_directory, tmp_path):
    assert run_workload(site_directory, tmp_path, NUMBA_CPU_NAME="generic") == "compiled"
    assert run_workload(site_directory, tmp_path, "import llvmlite; llvmlite.__version__ += '.1'") == "compiled"


def test_edited_source_compiles(site_directory, tmp_path):
    edited_directory = shutil.copytree(site_directory, tmp_path / "site")
    with Path(edited_directory, "rosenblatt/core/runtime/simd.py").open("a") as file:
        file.write("# An edit.\n")
    assert run_workload(edited_directory, tmp_path / "cache") == "compiled"


def test_only_the_widest_supported_target_is_loaded(monkeypatch):
    key = ("signature", ("platform", "haswell", "+avx2"), "bytecode")
    monkeypatch.setattr(numba_internals, "list_supported_targets", lambda: ["x86-64-v3"])
    assert numba_internals._to_precompiled_key(key)[1] == ("platform", "x86-64-v3", "")
    monkeypatch.setattr(numba_internals, "list_supported_targets", list)
    assert numba_internals._to_precompiled_key(key) == key


def test_crash_of_the_workload_does_not_fail_the_build(tmp_path):
    site_directory = build_wheel(tmp_path, "import os; os._exit(139)")
    assert run_workload(site_directory, tmp_path / "cache") == "compiled"
