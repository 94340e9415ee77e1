"""`trace`, and its table of updates."""

import csv
import html
import io
from functools import partial
from typing import Any

import numpy as np

from rosenblatt.core.training.tracing import MAX_TRACE_STEPS, TraceRecorder, TraceStep
from rosenblatt.errors import InputError
from rosenblatt.formatting import format_numeric, format_table_lines
from rosenblatt.io.output import StrPath
from rosenblatt.preprocessing.positive_class import resolve_positive_index
from rosenblatt.viz.language import Translator
from rosenblatt.viz.trace_record import TraceRecord

_MAX_NOTEBOOK_STEPS = 200
_MAX_PRINTED_GRAM_ROWS = 12
_LATEX_SYMBOLS = {"w": "$w$", "b": "$b$", "α": r"$\alpha$"}


def trace(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    order: Any = None,
    coef_init: Any = None,
    intercept_init: Any = None,
    positive: Any = None,
    limit: int = MAX_TRACE_STEPS,
    lang: str = "en",
) -> Trace:
    """Fit a clone of the estimator, and return its updates in order.

    Parameters
    ----------
    estimator : Perceptron, BatchPerceptron or DualPerceptron
        The algorithm to run. Its columns are never standardised.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows.
    y : array-like of shape (n_samples,)
        The labels.
    order : list of int, "random-cycle" or "random-mistake", optional
        The rows of each epoch, counted from 0, in place of the estimator's `order`.
    coef_init : array-like, optional
        The weights to start from.
    intercept_init : array-like, optional
        The intercepts to start from.
    positive : optional
        Which of two classes has y = +1. By default it is the one that affirms, such as yes or 正, or else the later.
    limit : int, default=100000
        The maximum number of updates to record. Fewer are kept if they would take more than about 100 MB.
    lang : {"en", "zh"}, default="en"
        The language of the tables and the animation.

    Returns
    -------
    Trace
        A sequence of steps, which prints as a table and has `to_csv`, `to_markdown`, `to_latex` and `animate`.

    Examples
    --------
    >>> from rosenblatt import Perceptron, trace
    >>> steps = trace(Perceptron(shuffle=False), [[3, 3], [4, 3], [1, 1]], [1, 1, -1])
    >>> [step.row for step in steps], steps[-1].coef, steps[-1].intercept
    ([0, 2, 2, 2, 0, 2, 2], array([1., 1.]), -3.0)
    """
    from sklearn.base import clone

    from rosenblatt.estimators.batch import BatchPerceptron
    from rosenblatt.estimators.dual import DualPerceptron
    from rosenblatt.estimators.perceptron import Perceptron

    if not isinstance(estimator, (Perceptron, BatchPerceptron, DualPerceptron)):
        raise TypeError(
            f"trace takes a Perceptron, BatchPerceptron or DualPerceptron, not a {type(estimator).__name__}."
        )
    if isinstance(estimator, DualPerceptron) and not (coef_init is None and intercept_init is None):
        raise InputError("The dual form starts from α = 0, so it takes neither coef_init nor intercept_init.")
    if order is not None and isinstance(estimator, BatchPerceptron):
        raise InputError(f"Batch descent uses all the rows at once, so it has no order; got order={order!r}.")
    estimator = clone(estimator)
    if order is not None:
        estimator.set_params(order=order)
    translator = Translator(lang)
    recorder = TraceRecorder(limit, partial(resolve_positive_index, positive))
    estimator._fit_with_recorder(X, y, recorder, coef_init, intercept_init)
    steps = Trace(recorder, estimator._result, getattr(estimator, "feature_names_in_", None), translator)
    steps.estimator = estimator
    return steps


class Trace(TraceRecord):
    """A sequence of `TraceStep`s that can be printed and animated. In its tables rows count from 1, as in the book."""

    estimator: Any
    """The fitted clone."""

    def format_table(self, max_step_count: int | None = None) -> list[list[str]]:
        """Return the header and a row for each step, as text. Long vectors are truncated."""
        records = [_get_table_values(number, step) for number, step in enumerate(self[:max_step_count], 1)]
        column_names = records[0] if records else ["update"]
        rows = [[self._format_cell(name, value) for name, value in record.items()] for record in records]
        return [[self.translator(name) for name in column_names], *rows]

    def _format_cell(self, column_name: str, value: Any) -> str:
        return format_numeric(self.zero_rounding_error(column_name.removeprefix("pocket "), value))

    def _format_gram(self) -> list[list[str]]:
        """Return the cells of the Gram matrix, or an empty list if there is none or it is too large to print."""
        if len(self.dataset.labels) > _MAX_PRINTED_GRAM_ROWS:
            return []
        gram = self.gram
        if gram is None:
            return []
        return [[format_numeric(value) for value in row] for row in gram]

    def _join_lines(self, lines: list[str]) -> str:
        """Return the lines as text, followed by the summary if the trace is truncated."""
        if self.is_cut:
            lines = [*lines, "", self.summary]
        return "\n".join(lines) + "\n"

    def __str__(self) -> str:
        lines = []
        if gram := self._format_gram():
            lines = [self.translator("Gram matrix"), *format_table_lines([["", *row] for row in gram]), ""]
        return "\n".join([*lines, *format_table_lines(self.format_table()), "", self.summary])

    def __repr__(self) -> str:
        return str(self) if len(self) <= _MAX_NOTEBOOK_STEPS else f"<Trace: {self.summary}>"

    def to_csv(self) -> str:
        """Return the table as CSV, with a column for each scalar at full precision."""
        buffer = io.StringIO()
        writer = csv.writer(buffer, lineterminator="\n")
        for number, step in enumerate(self, 1):
            cells = _flatten_for_csv(_get_table_values(number, step))
            if number == 1:
                writer.writerow(cells.keys())
            writer.writerow(cells.values())
        return buffer.getvalue()

    def to_markdown(self) -> str:
        """Return the table as Markdown, after the Gram matrix if that is small."""
        header, *rows = self.format_table()
        lines = []
        if gram := self._format_gram():
            gram_rows = ", ".join(f"[{', '.join(row)}]" for row in gram)
            lines = [f"G = [{gram_rows}]", ""]
        alignments = ["---:"] * len(header)
        lines += ["| " + " | ".join(row) + " |" for row in (header, alignments, *rows)]
        return self._join_lines(lines)

    def to_latex(self) -> str:
        """Return the table as a LaTeX tabular, after the Gram matrix if that is small."""
        header, *rows = self.format_table()
        lines = []
        if gram := self._format_gram():
            gram_rows = r" \\ ".join(" & ".join(row) for row in gram)
            lines.append(rf"\[ G = \left[\begin{{array}}{{{'r' * len(gram)}}} {gram_rows} \end{{array}}\right] \]")
        lines.append(rf"\begin{{tabular}}{{{'r' * len(header)}}}")
        lines.append(" & ".join(_LATEX_SYMBOLS.get(name, name) for name in header) + r" \\")
        lines.append(r"\hline")
        lines += [" & ".join(f"${cell}$".replace("…", r"\dots") for cell in row) + r" \\" for row in rows]
        lines.append(r"\end{tabular}")
        return self._join_lines(lines)

    def _repr_html_(self) -> str:
        caption = self.summary
        if len(self) > _MAX_NOTEBOOK_STEPS:
            caption += " " + self.translator("The first {} are listed.", _MAX_NOTEBOOK_STEPS)
        gram_table = _format_html_table(self._format_gram(), self.translator("Gram matrix"))
        return gram_table + _format_html_table(self.format_table(_MAX_NOTEBOOK_STEPS), caption)

    def animate(self, path: StrPath, name: str | None = None) -> None:
        """Write the updates as a GIF or, if `path` ends in .html, as an offline page with a slider.

        `name` is the data's name in the page's title.
        """
        from rosenblatt.viz.animation import write_animation

        write_animation(self, path, name)


def _get_table_values(number: int, step: TraceStep) -> dict[str, Any]:
    """Return the values of one row of the table, by English column name."""
    values: dict[str, Any] = {"update": number, "pass": step.n_pass}
    if step.row is None:
        values["mistakes"] = step.mistakes
    else:
        values |= {"row": step.row + 1, "margin": step.margin}
    values |= {"w": step.coef, "b": step.intercept, "α": step.alpha, "errors": step.errors}
    if pocket := step.pocket:
        values |= {"pocket w": pocket.coef, "pocket b": pocket.intercept, "pocket errors": pocket.errors}
    return {name: value for name, value in values.items() if value is not None}


def _flatten_for_csv(values: dict[str, Any]) -> dict[str, str]:
    """Return a cell for each scalar, under a name such as w1, w2 or, with many classes, w1_2."""
    cells = {}
    for name, value in values.items():
        prefix = name.replace("α", "alpha").replace(" ", "_")
        # Adding 0 turns -0.0 into 0.0.
        for indices, scalar in np.ndenumerate(np.asarray(value) + 0):
            suffix = "_".join(str(index + 1) for index in indices)
            cells[prefix + suffix] = repr(scalar.item()).removesuffix(".0")
    return cells


def _format_html_table(rows: list[list[str]], caption: str) -> str:
    if not rows:
        return ""
    row_cells = ("".join(f"<td>{html.escape(cell)}</td>" for cell in row) for row in rows)
    body = "".join(f"<tr>{cells}</tr>" for cells in row_cells)
    return f"<table><caption>{html.escape(caption)}</caption>{body}</table>"
