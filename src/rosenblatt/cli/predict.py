"""The `predict` command."""

import sys
from typing import Annotated, Any

from typer import Option

from rosenblatt import workflow
from rosenblatt.cli import options
from rosenblatt.cli.console import log_message, print_json
from rosenblatt.formatting import format_count


@options.add_options(
    options.READ_OPTIONS,
    options.TAGGING_OPTIONS,
    output=options.make_output_option("Write them here, not to standard output.", "FILE"),
    keep=options.make_columns_option("Carry these columns through."),
    text=options.make_columns_option("For a tagger, the column of raw text in a table."),
    segmenter=Annotated[str | None, Option(metavar="MODEL", help="Split raw text into words with this model first.")],
    dictionary=options.make_string_option("FILE", "For a tagger, words to keep whole, each with an optional label."),
    threshold=options.ThresholdOption,
    top=Annotated[int | None, Option(min=1, metavar="K", help="List each row's K likeliest classes.")],
    min_probability=Annotated[float | None, Option(metavar="P", help="Leave out a prediction that is less likely.")],
    device=options.DeviceOption,
    explain=Annotated[int | None, Option(min=1, max=1000, metavar="N", help="Add each row's N largest reasons.")],
    supporting=Annotated[
        bool | None, Option("--supporting", help="With --explain, list only the reasons for the predicted class.")
    ],
)
def run_predict(
    model: options.ModelArgument, data: options.DataArgument, as_json: options.JsonOption = False, **user_options: Any
) -> None:
    """Write a prediction, a score and the probabilities for each row, as CSV; or, for a tagger, the file tagged."""
    if not as_json:
        user_options.setdefault("output", sys.stdout.buffer)
    result = workflow.predict(model, data, **user_options)
    if as_json:
        print_json(result)
    elif result["output"]:
        log_message(f"Wrote {format_count(result['rows'], 'prediction')} to {result['output']}.")
