"""The first run after an install, and what precompiling adds to that install."""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from benchmarks.processes import ROSENBLATT_COMMAND, build_script_command, measure_median_usages, measure_process
from benchmarks.timing import format_comparison, format_duration, print_header, print_row

REPOSITORY_ROOT = Path(__file__).parents[1]
PIP_COMMAND = [sys.executable, "-m", "pip", "--quiet"]
EXAMPLES = {"a table": "customers.csv", "a text file": "tickets.csv", "a corpus": "trips.conll"}


def _install_from_git(directory: Path, precompiles: bool) -> str:
    """Build the last commit from its git URL, install it in `directory`, and return a sentence about the cost."""
    build_command = [*PIP_COMMAND, "wheel", "--no-deps", "-w", directory, f"git+{REPOSITORY_ROOT.as_uri()}"]
    usage = measure_process(["env", f"ROSENBLATT_PRECOMPILE={int(precompiles)}", *build_command])
    (wheel_path,) = directory.glob("*.whl")
    subprocess.run([*PIP_COMMAND, "install", "--no-deps", "--target", directory / "site", wheel_path], check=True)
    with zipfile.ZipFile(wheel_path) as wheel:
        unpacked_megabytes = sum(member.file_size for member in wheel.infolist()) / 1e6
    sizes = f"{wheel_path.stat().st_size / 1e6:.1f} MB, or {unpacked_megabytes:.1f} MB unpacked"
    return f"The wheel takes {format_duration(usage.seconds)} to build, and has {sizes}."


def benchmark_first_run() -> None:
    """The first `train` after an install, with an empty cache, against importing pandas and `sklearn.linear_model`"""
    print_header("precompiled", "input", "rosenblatt", "the imports", "ratio", "functions compiled")
    notes = []
    for precompiles in True, False:
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            notes.append(f"Precompiled: {precompiles}. {_install_from_git(directory, precompiles)}")
            for description, file_name in EXAMPLES.items():
                cache_directory = directory / file_name
                environment = ["env", f"PYTHONPATH={directory / 'site'}", f"NUMBA_CACHE_DIR={cache_directory}"]
                arguments = ["train", REPOSITORY_ROOT / "examples" / file_name]
                usage = measure_process([*environment, *ROSENBLATT_COMMAND, *arguments])
                (peer_usage,) = measure_median_usages(build_script_command("import pandas, sklearn.linear_model"))
                compiled_count = len(list(cache_directory.rglob("*.nbc")))
                print_row(
                    precompiles, description, *format_comparison(usage.seconds, peer_usage.seconds), compiled_count
                )
    print("", *notes, sep="\n")
