"""Fill the cache directory `sys.argv[1]` by running `workload.py` for each target that this processor supports."""

import os
import subprocess
import sys
from pathlib import Path

_TIMEOUT_SECONDS = 1200
SOURCE_ROOT = Path(__file__).parents[1] / "src"
WORKLOAD_PATH = Path(__file__).with_name("workload.py")


def start_workload(cache_directory: str, target: str | None) -> subprocess.Popen[bytes]:
    """Return the process that compiles for `target`, or with None for exactly this processor."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment["NUMBA_CACHE_DIR"] = cache_directory
    if target:
        environment |= {"NUMBA_CPU_NAME": target, "NUMBA_CPU_FEATURES": ""}
    # The build environment's libraries may be on PYTHONPATH.
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(SOURCE_ROOT), os.environ.get("PYTHONPATH")]))
    return subprocess.Popen([sys.executable, "-B", WORKLOAD_PATH], env=environment, stdout=subprocess.DEVNULL)


def main() -> None:
    sys.path.insert(0, str(SOURCE_ROOT))
    from rosenblatt.core.runtime.processors import list_supported_targets

    targets: list[str | None] = [*list_supported_targets()] or [None]
    processes = [start_workload(sys.argv[1], target) for target in targets]
    try:
        exit_statuses = [process.wait(_TIMEOUT_SECONDS) for process in processes]
    finally:
        for process in processes:
            process.kill()
    sys.exit(any(exit_statuses))


if __name__ == "__main__":
    main()
