"""The `export` command."""

from typing import Annotated, Any

from typer import Option

from rosenblatt import workflow
from rosenblatt.cli import options
from rosenblatt.cli.console import log_message, print_json
from rosenblatt.formatting import format_count, format_list


def run_export(
    model: options.ModelArgument,
    output: Annotated[str, Option("--output", "-o", metavar="OUT.onnx", help="The file to write.")],
    terms: Annotated[bool, Option("--terms", help="Write an additive model's terms as CSV instead.")] = False,
    as_json: options.JsonOption = False,
) -> None:
    """Write a model as ONNX, or its terms as a table."""
    from rosenblatt import to_onnx

    if terms:
        summary = workflow.export_terms(model, output)
        log_message(f"Wrote {format_count(summary['terms'], 'term')} to {output}.")
    else:
        summary = to_onnx(model, output)
        log_message(f"Wrote {output}. {_describe_onnx_inputs(summary)}")
    if as_json:
        print_json(summary)


def _describe_onnx_inputs(summary: dict[str, Any]) -> str:
    if summary["inputs"] == ["X"]:
        return f"Its input X has {summary['features']:,} float64 columns, starting {format_list(summary['columns'])}."
    return f"It takes one input a column: {format_list(summary['inputs'])}."
