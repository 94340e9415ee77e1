"""The `compare` command."""

from typing import Annotated, Any, Literal

from typer import Option

from rosenblatt import workflow
from rosenblatt.cli import options
from rosenblatt.cli.console import print_json, print_line, print_table
from rosenblatt.formatting import format_metric, format_numeric

_SIGNIFICANT_DIGITS = 4


@options.add_options(
    options.READ_OPTIONS,
    options.COLUMN_TYPE_OPTIONS,
    options.FOLD_OPTIONS,
    output=options.make_output_option("Save the winner here."),
    plot=options.PlotOption,
    by=Annotated[Literal["accuracy", "auc", "f1"] | None, Option(help="What to choose by (default accuracy).")],
    positive=options.PositiveClassOption,
    seed=options.SeedOption,
    scale=options.ScaleOption,
)
def run_compare(data: options.DataArgument, as_json: options.JsonOption = False, **user_options: Any) -> None:
    """Run the algorithms side by side, and choose one on validation rows. Up to 20 rows are not split."""
    comparison = workflow.compare(data, **user_options)
    if as_json:
        print_json(comparison)
    elif comparison["split"]:
        _print_split_comparison(comparison)
    else:
        _print_unsplit_comparison(comparison)


def _print_unsplit_comparison(comparison: dict[str, Any]) -> None:
    """Print each algorithm's weights and training loss."""
    numeric_keys = ("epochs", "updates", "coef", "intercept", "mistakes", "loss")
    rows = []
    for result in comparison["results"]:
        numbers = [format_numeric(result[key], _SIGNIFICANT_DIGITS) for key in numeric_keys]
        rows.append([result["algorithm"], *numbers, result["stop_reason"]])
    print_line(f"With only {comparison['rows']} rows, none is held out. Each algorithm takes them all, in order.")
    print_table(["algorithm", "passes", "updates", "w", "b", "mistakes", "loss", "ended by"], rows)


def _print_split_comparison(comparison: dict[str, Any]) -> None:
    """Print each algorithm's validation metrics, and the test metrics of the winner."""
    sizes = comparison["split"]
    print_line(
        f"Rows: {sizes['train']:,} for training, {sizes['validation']:,} for validation, "
        f"{sizes['test']:,} for the test."
    )
    rows = []
    for result in comparison["results"]:
        costs = [f"{result['epochs']:,}", f"{result['updates']:,}", f"{result['seconds']:.3f}"]
        metrics = [f"{result[key]:.4f}" for key in ("validation_accuracy", "validation_auc", "validation_f1")]
        rows.append([result["algorithm"], *costs, *metrics])
    print_table(["algorithm", "passes", "updates", "seconds", "validation accuracy", "AUC", "F1"], rows)
    print_line(f"The winner on validation is {comparison['winner']}, by {comparison['by']}.")
    print_line(
        f"On the test rows its accuracy is {format_metric(comparison, 'test_accuracy')}, "
        f"AUC {comparison['test_auc']:.4f} and F1 {comparison['test_f1']:.4f}."
    )
