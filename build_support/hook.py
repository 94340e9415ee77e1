"""The build hook that adds Numba's compiled code to a wheel. `ROSENBLATT_PRECOMPILE=0` disables it."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class PrecompileHook(BuildHookInterface):
    """Runs `precompile.py` in another process, so that not even a crash of the compiler fails the build."""

    _cache_directory: tempfile.TemporaryDirectory[str] | None = None

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable" or os.environ.get("ROSENBLATT_PRECOMPILE") == "0":
            return
        self._cache_directory = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        command = [sys.executable, "-B", Path(self.root, "build_support", "precompile.py"), self._cache_directory.name]
        try:
            subprocess.run(command, check=True, stdin=subprocess.DEVNULL)
        except (OSError, subprocess.SubprocessError) as error:
            self.app.display_warning(f"Precompilation is incomplete, so some code will compile on first use: {error}")
        # Each file is written atomically, so those of an incomplete run are valid.
        for path in Path(self._cache_directory.name).rglob("*.nbc"):
            build_data["force_include"][str(path)] = f"rosenblatt/_precompiled/{path.name}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if self._cache_directory:
            self._cache_directory.cleanup()
