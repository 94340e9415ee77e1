"""The key of Numba's disk cache covers every module whose code can be compiled into a function."""

import ast
from pathlib import Path

import pytest

import rosenblatt
from rosenblatt.core.runtime import numba_internals

SOURCE_ROOT = Path(rosenblatt.__file__).parents[1]
SOURCE_PATHS = sorted(Path(rosenblatt.__file__).parent.rglob("*.py"))


def test_source_root_contains_package():
    assert numba_internals._SOURCE_ROOT == SOURCE_ROOT


def test_hash_follows_every_top_level_import():
    for path in SOURCE_PATHS:
        module_name = ".".join(path.relative_to(SOURCE_ROOT).with_suffix("").parts)
        followed_names = numba_internals._read_source_and_imports(module_name)[1]
        for node in ast.parse(path.read_bytes()).body:
            if not isinstance(node, ast.ImportFrom):
                continue
            assert node.level == 0, f"{module_name} has a relative import"
            if node.module.startswith("rosenblatt"):
                submodule_names = {f"{node.module}.{alias.name}" for alias in node.names}
                assert node.module in followed_names or submodule_names <= set(followed_names)


@pytest.mark.parametrize(("edited_module", "is_changed"), [("callee", True), ("unrelated", False)])
def test_hash_changes_with_indirect_import(tmp_path, monkeypatch, edited_module, is_changed):
    package = tmp_path / "rosenblatt"
    package.mkdir()
    (package / "caller.py").write_text("\nfrom rosenblatt.middle import function\n")
    (package / "middle.py").write_text("\nfrom rosenblatt import callee\n")
    (package / "callee.py").write_text("LIMIT = 1\n")
    monkeypatch.setattr(numba_internals, "_SOURCE_ROOT", tmp_path)
    monkeypatch.setattr(numba_internals, "_compute_source_digest", numba_internals._compute_source_digest.__wrapped__)
    digest_before = numba_internals._compute_source_digest("rosenblatt.caller")
    (package / f"{edited_module}.py").write_text("LIMIT = 2\n")
    assert (numba_internals._compute_source_digest("rosenblatt.caller") != digest_before) == is_changed
