"""The `update` command."""

from typing import Annotated, Any

from typer import Option

from rosenblatt import workflow
from rosenblatt.cli import console, options
from rosenblatt.formatting import format_update_metrics


@options.add_options(
    options.READ_OPTIONS,
    options.TAGGING_OPTIONS,
    weights=options.WeightsOverrideOption,
    force=Annotated[
        bool | None,
        Option(
            "--force", help="Save the new model even if it is clearly worse, or if most of a tagger's tags are new."
        ),
    ],
)
def run_update(
    model: options.ModelArgument,
    data: options.DataArgument,
    output: Annotated[str, Option("--output", "-o", metavar="NEW", help="Save the new model here.")],
    as_json: options.JsonOption = False,
    **user_options: Any,
) -> None:
    """Train a model on with new rows, taking in any new classes and categories."""
    from rosenblatt.tasks.registry import select_task_for_model

    summary = workflow.update_file(model, data, output=output, **user_options)
    console.log_message(f"Saved the model to {output}.")
    if as_json:
        console.print_json(summary)
        return
    select_task_for_model(model).print_update(summary, console)
    if summary["held_out"]:
        for line in format_update_metrics(summary["held_out"], "\n").splitlines():
            console.print_line(line)
    else:
        console.print_line("The rows are too few to test on.")
