"""Fixtures that all the tests share."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings
from paths import REPOSITORY_ROOT

from rosenblatt.cli import main

settings.register_profile("quick", deadline=None, derandomize=True, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def public_data():
    """Return the directory of the public data sets, which the repository does not include."""
    directory = Path(os.environ.get("ROSENBLATT_DATA", REPOSITORY_ROOT.parent / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip("needs the public data sets: set ROSENBLATT_DATA to their directory")
    return directory


@pytest.fixture(scope="session")
def onnxruntime():
    return pytest.importorskip("onnxruntime", reason="needs onnxruntime, which has no build for Python 3.15")


@dataclass
class CommandResult:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        """The parsed output of a command that succeeded."""
        assert self.status == 0, self.stderr
        return json.loads(self.stdout)

    @property
    def error(self):
        """The message of a command that rejected its input."""
        assert self.status == 2
        return self.stderr.splitlines()[-1]


@pytest.fixture
def run_cli(capsys, tmp_path, monkeypatch):
    """Return a function that runs the command line in this process, in an empty directory.

    It splits each string argument at whitespace, and passes any other argument, such as a path, whole.
    """
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        words = []
        for argument in arguments:
            words += argument.split() if isinstance(argument, str) else [str(argument)]
        with pytest.raises(SystemExit) as exit_info:
            main(words)
        return CommandResult(exit_info.value.code, *capsys.readouterr())

    return run_command
