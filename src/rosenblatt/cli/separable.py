"""The `separable` command."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from rosenblatt import workflow
from rosenblatt.cli import options
from rosenblatt.cli.console import print_json, print_line
from rosenblatt.formatting import format_list, format_numeric

if TYPE_CHECKING:
    from rosenblatt.core.runtime.jit import Array

_MAX_LISTED_ROWS = 60
_MAX_LISTED_WEIGHTS = 10


@options.add_options(
    options.READ_OPTIONS, options.COLUMN_TYPE_OPTIONS, plot=options.PlotOption, positive=options.PositiveClassOption
)
def run_separable(
    data: options.DataArgument,
    max_margin: Annotated[bool, Option("--max-margin", help="Find the widest plane.")] = False,
    as_json: options.JsonOption = False,
    **user_options: Any,
) -> None:
    """Decide whether a plane separates the classes, with a proof either way."""
    result = workflow.separable(data, max_margin=max_margin, **user_options)
    if as_json:
        print_json(result)
        return
    if "by_class" in result:
        _print_joint_result(result)
        for class_result in result["by_class"]:
            _print_binary_result(class_result, "the rest", max_margin)
    else:
        negative_class = next(label for label in result["classes"] if label != result["class"])
        _print_binary_result(result, negative_class, max_margin)
    print_line("Rows count from 1, and leave out the header and blank lines.")


def _format_verdict(result: dict[str, Any]) -> str:
    return "separable" if result["separable"] else "not separable"


def _sort_by_hull_weight(result: dict[str, Any], key: str) -> Array:
    """Return the array `result[key]`, which has one item per hull row, by decreasing hull weight."""
    order = (-result["hull_weights"]).argsort(kind="stable")
    return result[key][order]


def _print_joint_result(result: dict[str, Any]) -> None:
    """Print whether one multiclass linear model separates all the classes, and the certificate."""
    print_line(f"The {len(result['classes']):,} classes together: {_format_verdict(result)}.")
    if result["separable"]:
        print_line(
            f"  With one plane a class, every row scores highest on its own, by a margin of {result['margin']:.6g}."
        )
        print_line("  --json gives the planes.")
    else:
        _print_joint_overlap(result)
    print_line()


def _print_joint_overlap(result: dict[str, Any]) -> None:
    """Print the certificate that no multiclass linear model separates the classes."""
    classes = format_list(list(dict.fromkeys(result["hull_classes"].tolist())))
    if result["hull_point"] is None:
        print_line(f"  Under any planes for {classes}, a weighted sum of these rows' leads is 0, so not all can lead.")
    else:
        point = format_numeric(result["hull_point"])
        print_line(f"  The point {point} lies in the convex hulls of two classes: {classes}.")
    row_numbers = _sort_by_hull_weight(result, "hull_rows").tolist()
    print_line(f"  Rows: {format_list(list(dict.fromkeys(row_numbers)), _MAX_LISTED_ROWS)}")


def _print_binary_result(result: dict[str, Any], negative_class: object, is_max_margin: bool) -> None:
    """Print whether `result["class"]` is separable from `negative_class`, and the certificate."""
    print_line(f"{result['class']} against {negative_class}: {_format_verdict(result)}.")
    if result["separable"]:
        _print_hyperplane(result, is_max_margin)
    else:
        _print_hull_overlap(result, negative_class)


def _print_hyperplane(result: dict[str, Any], is_max_margin: bool) -> None:
    subject = "The widest plane" if is_max_margin else "This plane"
    weights = format_list([f"{weight:.6g}" for weight in result["coef"].tolist()], _MAX_LISTED_WEIGHTS)
    print_line(f"  {subject} has margin {result['margin']:.6g}.")
    print_line(f"  w = ({weights}), b = {result['intercept']:.6g}")
    print_line(f"  Nearest rows: {format_list(result['support_rows'].tolist(), _MAX_LISTED_ROWS)}")
    print_line(f"  The radius is {result['radius']:.6g}, so Novikoff's bound is {result['mistake_bound']:.6g} updates.")


def _print_hull_overlap(result: dict[str, Any], negative_class: object) -> None:
    """Print a point in the convex hulls of both classes, and the rows whose convex combination it is."""
    point = format_numeric(result["hull_point"])
    margin_bound = result["margin_ruled_out"]
    print_line(f"  The point {point} lies in both convex hulls, which rules out any margin above {margin_bound:.1e}.")
    print_line("  It is a weighted mean of each of these sets. If a plane should exist, one of their rows is wrong.")
    row_numbers = _sort_by_hull_weight(result, "hull_rows")
    is_positive = _sort_by_hull_weight(result, "in_class")
    print_line(f"  Rows of {result['class']}: {format_list(row_numbers[is_positive].tolist(), _MAX_LISTED_ROWS)}")
    print_line(f"  Rows of {negative_class}: {format_list(row_numbers[~is_positive].tolist(), _MAX_LISTED_ROWS)}")
