"""The `train` command."""

from typing import Annotated, Any, Literal

from typer import Option

from rosenblatt import workflow
from rosenblatt.cli import console, options
from rosenblatt.parameters import PrimalParameters


@options.add_options(
    options.SOLVER_OPTIONS,
    options.READ_OPTIONS,
    options.COLUMN_TYPE_OPTIONS,
    options.FOLD_OPTIONS,
    options.TAGGING_OPTIONS,
    output=options.make_output_option("Save the model here."),
    test=options.make_string_option("FILE", "Measure the model on this file too."),
    test_labels=options.make_string_option("FILE", "The labels of the test file, if they are apart from its rows."),
    report=options.make_string_option("PAGE.html", "Write a report here."),
    kernel=Annotated[
        Literal["additive", "linear", "poly", "rbf"] | None,
        Option(help="Curves and pairs (the default for a table), a plane, or a kernel in the dual form."),
    ],
    monotonic=options.make_string_option(
        "COL=1,COL=-1", "Let the positive class's odds only increase (1) or only decrease (-1) with these columns."
    ),
    interactions=options.make_string_option("N|A:B,C:D", "The maximum number of interactions, or their columns."),
    embedding_prompt=options.make_string_option("TEXT", "The prefix of each text for --embedding, such as 'query: '."),
    embedding_layer=Annotated[
        int | None,
        Option(min=0, metavar="N", help="For a tagger, the layers of --embedding to run (default: half). 0 is static."),
    ],
    dictionary=options.make_string_option("FILE", "For a tagger, words or labelled phrases to use as features."),
    lang=options.LanguageOption,
    positive=options.PositiveClassOption,
    threshold=options.ThresholdOption,
    class_weight=options.make_string_option("balanced|CLASS=W,...", "Weight the classes."),
    weights=options.make_string_option("COL", "The column that weights each row."),
    penalty=Annotated[Literal["l1", "l2", "elasticnet"] | None, Option(help="Shrink the weights at every row.")],
    alpha=Annotated[float | None, Option(min=0, help=f"The penalty's strength (default {PrimalParameters.alpha}).")],
    l1_ratio=Annotated[
        float | None, Option(help=f"The share of L1 in elasticnet (default {PrimalParameters.l1_ratio}).")
    ],
    device=options.DeviceOption,
    checkpoint=options.make_string_option("FILE", "Save each pass here, and resume from it."),
    cluster=options.make_string_option("ADDRESS|local", "Train on a Dask cluster."),
)
def run_train(data: options.DataArgument, as_json: options.JsonOption = False, **user_options: Any) -> None:
    """Train a model on DATA, with its step and margin chosen and its probabilities calibrated by cross-validation.

    --algorithm, --epochs, --max-updates, --order, --margin, --eta, --predictor, --budget, --penalty or --no-shuffle
    runs the book's rule.
    """
    training = workflow.train(data, **user_options)
    if as_json:
        console.print_json(training.to_dict())
    else:
        training.print_summary(console)
