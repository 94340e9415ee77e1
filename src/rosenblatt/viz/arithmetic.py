"""The arithmetic of one update, as the lines of text beside a frame of an HTML animation."""

from typing import Any

import numpy as np

from rosenblatt.core.data.matrix import to_dense_array
from rosenblatt.core.models.kernel_model import DualModel
from rosenblatt.core.models.linear import LinearModel
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.tracing import TraceStep
from rosenblatt.formatting import format_numeric, truncate_text
from rosenblatt.viz.trace_record import TraceRecord

_MAX_SUM_TERMS = 6
_MAX_GRAM_ROWS = 8
_MAX_CLASS_LINES = 4
_SUBSCRIPT_DIGITS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


def explain_update(trace: TraceRecord, update_number: int) -> dict[str, Any]:
    """Return the `lines` of text and, for the dual form, the `gram` matrix. Update 0 is the initial state."""
    if update_number == 0:
        model = trace.initial_model
        row_index = None
        lines = _describe_initial_state(trace)
    else:
        model = trace.get_model_after(update_number - 1)
        row_index = trace[update_number - 1].row
        lines = _describe_update(trace, update_number, model)
    gram = _describe_gram(trace, model, row_index) if isinstance(model, DualModel) else None
    return {"lines": lines, "gram": gram}


def describe_weights(trace: TraceRecord, update_count: int) -> list[str]:
    """Return a line for each of α, w and b that the model has after `update_count` updates."""
    if not update_count:
        return _describe_initial_state(trace)[1:]
    step = trace[update_count - 1]
    values = {"α": step.alpha, "w": step.coef, "b": step.intercept}
    return [f"{name} = {_format_quantity(trace, name, value)}" for name, value in values.items() if value is not None]


def describe_kernel(trace: TraceRecord) -> str:
    """Return the kernel's formula, or an empty string for the primal form."""
    if not isinstance(trace.initial_model, DualModel):
        return ""
    kernel = trace.initial_model.kernel
    if callable(kernel.kind):
        return trace.translator("K is the function that was given")
    if kernel.kind == "precomputed":
        return trace.translator("K is the matrix that was given")
    formulas = {
        "linear": "x·z",
        "poly": f"({kernel.gamma:.4g} x·z + {_format_operand(kernel.coef0)})^{kernel.degree}",
        "rbf": f"exp(−{kernel.gamma:.4g} ‖x − z‖²)",
    }
    return f"K(x, z) = {formulas[kernel.kind]}"


def _format_operand(value: Any, digits: int = 6) -> str:
    """Return a number or a vector as text, in parentheses if it is a negative number."""
    text = format_numeric(value, digits)
    return f"({text})" if text.startswith("-") else text


def _format_subscript(row_index: int) -> str:
    return str(row_index + 1).translate(_SUBSCRIPT_DIGITS)


def _format_quantity(trace: TraceRecord, name: str, value: Any) -> str:
    return format_numeric(trace.zero_rounding_error(name, value))


def _format_class_suffix(trace: TraceRecord, class_index: int) -> str:
    return ", " + trace.translator("for class {}", truncate_text(trace.dataset.classes[class_index]))


def _describe_initial_state(trace: TraceRecord) -> list[str]:
    model = trace.initial_model
    if isinstance(model, DualModel):
        weights = f"α = {format_numeric(np.zeros(len(trace.dataset.labels)))}"
    else:
        weights = f"w = {format_numeric(np.squeeze(model.coef))}"
    intercept = f"b = {format_numeric(np.squeeze(model.intercept))}, η = {trace.result.config.eta0:g}"
    return [trace.translator("Start"), weights, intercept]


def _describe_update(trace: TraceRecord, update_number: int, previous_model: LinearModel | DualModel) -> list[str]:
    step = trace[update_number - 1]
    lines = [trace.translator("Update {:,}, in pass {:,}", update_number, step.n_pass)]
    lines += _describe_mistake(trace, step, previous_model)
    if isinstance(previous_model, DualModel):
        lines += _describe_alpha_change(trace, step, previous_model)
    else:
        lines.append(_describe_weight_change(trace, step, "w", previous_model.coef, step.coef))
    lines.append(_describe_weight_change(trace, step, "b", previous_model.intercept, step.intercept))
    if isinstance(previous_model, DualModel) and step.coef is not None:
        lines.append(f"w = Σ αⱼyⱼxⱼ = {_format_quantity(trace, 'w', step.coef)}")
    if pocket := step.pocket:
        weights = f"b = {_format_quantity(trace, 'b', pocket.intercept)}"
        if pocket.coef is not None:
            weights = f"w = {_format_quantity(trace, 'w', pocket.coef)}, {weights}"
        lines.append(
            trace.translator("Errors: {:g}. In the pocket: {:g}, with {}", step.errors, pocket.errors, weights)
        )
    return lines


def _describe_mistake(trace: TraceRecord, step: TraceStep, previous_model: LinearModel | DualModel) -> list[str]:
    """Return the lines that show why the step's row was a mistake."""
    translate = trace.translator
    dataset = trace.dataset
    if step.row is None:
        return [translate("Mistakes in this pass: {:,}", step.mistakes)]
    x = to_dense_array(dataset.X[step.row : step.row + 1])[0]
    label = int(dataset.labels[step.row])
    class_name = truncate_text(dataset.classes[label])
    lines = [translate("Row {:,}: x = {}, class {}", step.row + 1, format_numeric(x), class_name)]
    if dataset.output_count == 1:
        lines[0] += f", y = {2 * label - 1:+}"
        margin_formula = "y(w·x + b)"
        output_index = 0
    else:
        margin_formula = translate("The lead of its class")
        output_index = label
    if isinstance(previous_model, DualModel):
        lines.append(_describe_kernel_sum(trace, previous_model, step.row, output_index))
        margin_formula = margin_formula.replace("w·x", f"Σ αⱼyⱼK(xⱼ, x{_format_subscript(step.row)})")
    equation = f"{margin_formula} = {_format_quantity(trace, 'margin', step.margin)}"
    return [*lines, translate("{} ≤ {:g}, a mistake", equation, trace.result.config.margin)]


def _describe_kernel_sum(trace: TraceRecord, model: DualModel, row_index: int, output_index: int) -> str:
    """Return a row's score as a sum over the support vectors, with its largest terms written out."""
    nonzero_indices = np.flatnonzero(model.dual_weights.coef[output_index])
    coef = model.dual_weights.coef[output_index, nonzero_indices]
    intercept = trace.zero_rounding_error("b", model.intercept)[output_index]
    kernel_values = np.empty(0)
    if len(coef):
        kernel_values = trace.compute_gram_block(np.array([row_index]), model.support_indices[nonzero_indices])[0]
    products = coef * kernel_values
    shown_indices = np.sort(np.argsort(-abs(products), kind="stable")[:_MAX_SUM_TERMS])

    terms = []
    for index in shown_indices:
        alpha = format_numeric(abs(coef[index]), 4)
        terms.append(f"{alpha}×{_format_operand(np.sign(coef[index]))}×{_format_operand(kernel_values[index], 4)}")
    if omitted_count := len(coef) - len(shown_indices):
        omitted_sum = _format_operand(np.delete(products, shown_indices).sum(), 4)
        terms.append(f"{omitted_sum} [{trace.translator('{:,} more terms', omitted_count)}]")

    total = _format_quantity(trace, "margin", coef @ kernel_values + intercept)
    formula = f"Σ αⱼyⱼK(xⱼ, x{_format_subscript(row_index)}) + b"
    line = f"{formula} = {' + '.join(terms) or 0} + {_format_operand(intercept)} = {total}"
    if len(model.intercept) > 1:
        line += _format_class_suffix(trace, output_index)
    return line


def _describe_alpha_change(trace: TraceRecord, step: TraceStep, previous_model: DualModel) -> list[str]:
    assert step.row is not None
    assert step.alpha is not None
    name = "α" + _format_subscript(step.row)
    old_alpha = previous_model.compute_alpha()[..., step.row]
    new_alpha = step.alpha[..., step.row]
    if step.alpha.ndim == 1:
        formula = f"{name} + η = " if np.isclose(new_alpha - old_alpha, trace.result.config.eta0) else ""
        addition = _format_addition(old_alpha, new_alpha - old_alpha, new_alpha)
        return [f"{name} ← {formula}{addition}", f"α = {format_numeric(step.alpha)}"]
    lines = []
    for class_index in np.flatnonzero(new_alpha != old_alpha)[:_MAX_CLASS_LINES]:
        old_value = old_alpha[class_index]
        new_value = new_alpha[class_index]
        addition = _format_addition(old_value, new_value - old_value, new_value)
        lines.append(f"{name} ← {addition}{_format_class_suffix(trace, class_index)}")
    return lines


def _format_addition(old_value: Any, change: Any, new_value: Any) -> str:
    return f"{format_numeric(old_value)} + {_format_operand(change)} = {format_numeric(new_value)}"


def _describe_weight_change(trace: TraceRecord, step: TraceStep, name: str, old_value: Array, new_value: Any) -> str:
    """Return the update of "w" or "b", with the book's formula where the update follows it."""
    old_value = np.reshape(old_value, np.shape(new_value))
    operands = (trace.zero_rounding_error(name, value) for value in (old_value, new_value - old_value, new_value))
    addition = _format_addition(*operands)
    if not _follows_book_formula(trace, name):
        return f"{name} ← {addition}"
    gradient = "yx" if name == "w" else "y"
    if step.row is None:
        gradient = f" Σ {gradient}"
    return f"{name} ← {name} + η{gradient} = {addition}"


def _follows_book_formula(trace: TraceRecord, name: str) -> bool:
    config = trace.result.config
    has_plain_updates = config.step == "constant" and not config.has_penalty
    has_plain_data = trace.dataset.output_count == 1 and not len(trace.dataset.weights)
    return has_plain_updates and has_plain_data and (name == "w" or config.fit_intercept)


def _describe_gram(trace: TraceRecord, model: DualModel, row_index: int | None) -> dict[str, Any]:
    """Return all of a small Gram matrix. Of a large one, return the current row and the rows with the largest α."""
    row_count = len(trace.dataset.labels)
    shown_count = min(row_count, _MAX_GRAM_ROWS)
    shown_rows = np.arange(shown_count)
    note = ""
    if shown_count < row_count:
        note = trace.translator("{:,} of {:,} rows", shown_count, row_count)
        if row_index is not None:
            alphas = abs(model.dual_weights.coef).max(axis=0)
            top_rows = model.support_indices[np.argsort(-alphas, kind="stable")][:shown_count]
            rows_by_priority = dict.fromkeys([row_index, *top_rows.tolist(), *shown_rows.tolist()])
            shown_rows = np.sort(list(rows_by_priority)[:shown_count])
    block = trace.compute_gram_block(shown_rows, shown_rows)
    return {
        "names": ["x" + _format_subscript(index) for index in shown_rows.tolist()],
        "values": [[format_numeric(value, 3) for value in row] for row in block],
        "in_use": (shown_rows == row_index).tolist(),
        "note": note,
    }
