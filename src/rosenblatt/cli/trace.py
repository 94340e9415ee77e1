"""The `trace` command."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from rosenblatt import workflow
from rosenblatt.cli import options
from rosenblatt.cli.console import log_message, print_json, print_line
from rosenblatt.parameters import DEFAULT_CLI_TRACE_LIMIT

if TYPE_CHECKING:
    from rosenblatt.core.training.tracing import TraceStep
    from rosenblatt.viz.tracing import Trace

FormatOption = Annotated[Literal["table", "csv", "markdown", "latex"], Option("--format", help="Of the table.")]


@options.add_options(
    options.SOLVER_OPTIONS,
    options.READ_OPTIONS,
    options.COLUMN_TYPE_OPTIONS,
    animate=options.make_string_option("OUT.gif|OUT.html", "Draw the updates here."),
    w0=options.make_string_option("W,W,...", "The weights to start from (default zero)."),
    b0=Annotated[float | None, Option(help="The intercept to start from (default zero).")],
    positive=options.PositiveClassOption,
    lang=options.LanguageOption,
    limit=Annotated[int | None, Option(min=1, help=f"The most updates to show (default {DEFAULT_CLI_TRACE_LIMIT}).")],
)
def run_trace(
    data: options.DataArgument,
    output_format: FormatOption = "table",
    as_json: options.JsonOption = False,
    **user_options: Any,
) -> None:
    """Show each update: its row, its margin, and the weights after it. Rows are not shuffled or scaled unless asked."""
    trace = workflow.trace(data, **user_options)
    if as_json:
        print_json(_trace_to_dict(trace))
    elif output_format == "table":
        for line in str(trace).splitlines():
            print_line(line)
    else:
        formatters = {"csv": trace.to_csv, "markdown": trace.to_markdown, "latex": trace.to_latex}
        print(formatters[output_format](), end="", flush=True)
        log_message(trace.summary)


def _trace_to_dict(trace: Trace) -> dict[str, Any]:
    return {
        "epochs": len(trace.result.history),
        "updates": trace.result.n_updates,
        "converged": trace.result.has_converged,
        "steps": [_step_to_dict(step) for step in trace],
    }


def _step_to_dict(step: TraceStep) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "row": step.row,
        "margin": step.margin,
        "coef": step.coef,
        "intercept": step.intercept,
        "alpha": step.alpha,
    }
    if step.pocket:
        fields["errors"] = step.errors
        fields["pocket"] = {"coef": step.pocket.coef, "intercept": step.pocket.intercept, "errors": step.pocket.errors}
    return fields
