"""The `evaluate` command."""

from typing import Any

from rosenblatt import workflow
from rosenblatt.cli import console, options


@options.add_options(
    options.READ_OPTIONS,
    options.TAGGING_OPTIONS,
    by=options.make_string_option("COL", "Also give the metrics for each value of this column."),
    costs=options.make_string_option(
        "FP,FN", "Find the threshold of least cost, given the cost of each type of error."
    ),
    report=options.make_string_option("PAGE.html", "Write a report here."),
    lang=options.LanguageOption,
    threshold=options.ThresholdOption,
    weights=options.WeightsOverrideOption,
    device=options.DeviceOption,
)
def run_evaluate(
    model: options.ModelArgument, data: options.DataArgument, as_json: options.JsonOption = False, **user_options: Any
) -> None:
    """Measure a model on labelled rows."""
    from rosenblatt.tasks.registry import select_task_for_model

    evaluation = workflow.evaluate(model, data, **user_options)
    if as_json:
        console.print_json(evaluation)
    else:
        select_task_for_model(model).print_evaluation(evaluation, console)
