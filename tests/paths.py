"""The directories that tests read."""

from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[1]
EXAMPLES_DIRECTORY = REPOSITORY_ROOT / "examples"
FIXTURES_DIRECTORY = REPOSITORY_ROOT / "tests" / "fixtures"
