"""Hatchling's build backend, except that building a wheel also requires the package's own dependencies.

Hatchling's `require-runtime-dependencies` would install them for an editable build too, which precompiles nothing.
"""

import os
import tomllib
from pathlib import Path
from typing import Any

from hatchling import build
from hatchling.build import *  # noqa: F403


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    requirements = build.get_requires_for_build_wheel(config_settings)
    if os.environ.get("ROSENBLATT_PRECOMPILE") == "0":
        return requirements
    return requirements + tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
