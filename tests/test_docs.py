"""The examples in the manual and the docstrings run, and give the documented output."""

import doctest
import importlib
import re
import shutil

import matplotlib
import pytest
from paths import REPOSITORY_ROOT

PAGES = [*REPOSITORY_ROOT.glob("README*.md"), *REPOSITORY_ROOT.glob("docs/*.md")]
matplotlib.use("agg")


def count_doctest_failures(text, page, namespace):
    """Return the number of failed examples in `text`, and add the names that they define to `namespace`."""
    examples = doctest.DocTestParser().get_doctest(text, namespace, page.name, str(page), 0)
    result = doctest.DocTestRunner().run(examples, clear_globs=False)
    namespace |= examples.globs
    return result.failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_examples_and_links(run_cli, request, page):
    shutil.copytree(REPOSITORY_ROOT / "examples", "examples")
    text = page.read_text("utf-8")
    for command in re.findall(r"^\$ rosenblatt (.*)", text, re.MULTILINE):
        result = run_cli(command)
        assert result.status == 0, result.stderr
    for target in re.findall(r"\]\(([^)#]+)", text):
        assert (page.parent / target).exists()
    # The examples before the first that needs onnxruntime run even where it is absent.
    first_part, *onnx_parts = re.split(r"(?m)^(?=>>> import .*onnxruntime)", text, maxsplit=1)
    namespace = {"__name__": "__main__"}
    assert count_doctest_failures(first_part, page, namespace) == 0
    for part in onnx_parts:
        request.getfixturevalue("onnxruntime")
        assert count_doctest_failures(part, page, namespace) == 0


@pytest.mark.parametrize(
    "module",
    [
        "estimators.perceptron",
        "estimators.batch",
        "estimators.dual",
        "estimators.cv",
        "estimators.encoder",
        "estimators.additive",
        "estimators.tagger",
        "estimators.vectorizer",
        "workflow.sentences",
        "errors",
        "workflow.tables",
        "workflow.persistence",
        "workflow.onnx_export",
        "workflow.explanation",
        "workflow.updating",
        "dask.estimator",
        "geometry.separability",
        "viz.tracing",
    ],
)
def test_docstring_examples(run_cli, module):
    shutil.copytree(REPOSITORY_ROOT / "examples", "examples")
    result = doctest.testmod(importlib.import_module(f"rosenblatt.{module}"))
    assert result.failed == 0
    assert result.attempted > 0


def test_tutorial_translations_have_same_examples():
    english, chinese = (
        re.findall(r"```.*?```", (REPOSITORY_ROOT / "docs" / name).read_text("utf-8"), re.S)
        for name in ("tutorial.md", "tutorial.zh.md")
    )
    assert english
    assert english == chinese
