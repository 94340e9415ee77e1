"""Options that several commands share. An omitted option is None, so that the workflow's default applies."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal

from typer import Argument, Option

from rosenblatt.cli.console import log_message
from rosenblatt.parameters import INHOMOGENEOUS_COEF0, KernelParameters, ShuffleParameters, SolverParameters

DataArgument = Annotated[
    list[str], Argument(metavar="DATA...", help="One or more data files; - is standard input.", show_default=False)
]
ModelArgument = Annotated[str, Argument(metavar="MODEL", help="A model file.", show_default=False)]
JsonOption = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
SeedOption = Annotated[
    int | None, Option(min=0, help=f"Seeds every random choice (default {ShuffleParameters.random_state}).")
]
ShuffleOption = Annotated[bool | None, Option(help="Visit the rows in a new order in each pass.")]
ScaleOption = Annotated[bool | None, Option(help="Standardise a table's numbers.")]
MemoryOption = Annotated[
    str | None, Option(metavar="SIZE", help="The most memory for rows, such as 500MB (default: half of what is free).")
]
PositiveClassOption = Annotated[
    str | None, Option(metavar="CLASS", help="The class that scores and thresholds speak of.")
]
ThresholdOption = Annotated[
    float | None, Option(metavar="P", help="Give the positive class to rows with at least this probability.")
]
WeightsOverrideOption = Annotated[
    str | None, Option(metavar="COL", help="The column that weights each row (default: the one that training had).")
]
LanguageOption = Annotated[Literal["en", "zh"] | None, Option(help="English or Chinese.")]
PlotOption = Annotated[str | None, Option(metavar="OUT.png", help="Draw a picture here, as .png, .svg or .pdf.")]
DeviceOption = Annotated[
    str | None, Option(metavar="cpu|cuda", help="Where to run a kernel or a tagger's encoder (default cpu).")
]
type Command = Callable[..., None]
type OptionAnnotation = Any
"""An `Annotated` type with a Typer `Option`."""


def add_options(
    *option_groups: dict[str, OptionAnnotation], **command_options: OptionAnnotation
) -> Callable[[Command], Command]:
    """Return a decorator that adds options to a command whose last parameter is `**user_options`.

    That parameter receives the options that the user set and the logging callbacks, to pass to a workflow function.
    `command_options` come first in `--help`, and override the options of the same name in `option_groups`.
    """
    annotations = dict(command_options)
    for group in option_groups:
        annotations |= group
    annotations |= command_options

    def decorate_command(command: Command) -> Command:
        @functools.wraps(command)
        def run_command(**arguments: Any) -> None:
            user_options = {name: value for name, value in arguments.items() if value is not None}
            # The notes already contain everything that a Python caller is warned of.
            command(on_note=log_message, on_warning=lambda message: None, **user_options)

        # Typer reads the options of a command from these two attributes.
        parameters = _build_parameters(command, annotations)
        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run_command

    return decorate_command


def _build_parameters(command: Command, annotations: dict[str, OptionAnnotation]) -> list[inspect.Parameter]:
    """Return the parameters of `command` as keyword-only, with `**user_options` replaced by those in `annotations`."""
    keyword_only = inspect.Parameter.KEYWORD_ONLY
    *declared_parameters, _ = inspect.signature(command).parameters.values()
    parameters = [parameter.replace(kind=keyword_only) for parameter in declared_parameters]
    for name, annotation in annotations.items():
        parameters.append(inspect.Parameter(name, keyword_only, default=None, annotation=annotation))
    return parameters


def make_output_option(help_text: str, metavar: str = "MODEL") -> OptionAnnotation:
    """Return the annotation of `--output` or `-o`."""
    return Annotated[str | None, Option("--output", "-o", metavar=metavar, help=help_text)]


def make_string_option(metavar: str, help_text: str) -> OptionAnnotation:
    """Return the annotation of an option that takes one string."""
    return Annotated[str | None, Option(metavar=metavar, help=help_text)]


def make_columns_option(help_text: str) -> OptionAnnotation:
    """Return the annotation of a repeatable option that takes column names."""
    return Annotated[list[str] | None, Option(metavar="COLS", help=help_text)]


READ_OPTIONS = {
    "label": make_string_option("COL", "The label's name, or position from 1."),
    "multi_label": Annotated[bool | None, Option(help="Whether a row may have several labels, as in a,b.")],
    "header": Annotated[bool | None, Option("--header/--no-header", help="Whether the first row names the columns.")],
    "separator": make_string_option("CHAR", "Between cells: a character, tab or space."),
    "decimal": Annotated[Literal[".", ","] | None, Option(help="The decimal mark.")],
    "date_order": Annotated[Literal["dmy", "mdy"] | None, Option(help="How to read dates such as 01/02/2024.")],
    "labels": make_string_option("FILE", "The labels, if they are apart from the rows."),
    "zero_based": Annotated[bool | None, Option("--zero-based/--one-based", help="How svmlight indices count.")],
    "missing": Annotated[list[str] | None, Option(metavar="WORD", help="A further word for a missing value.")],
    "encoding": make_string_option("NAME", "If not UTF-8, UTF-16, GBK, Big5, Shift JIS, EUC-KR or Windows-1252."),
    "sheet": make_string_option("NAME", "Of a workbook (default: the first table)."),
    "embedding": make_string_option(
        "MODEL", "A pretrained encoder for texts or tokens: a hub name, which is downloaded, or a directory."
    ),
    "memory": MemoryOption,
}
TAGGING_OPTIONS = {
    "task": Annotated[
        Literal["tag", "segment"] | None, Option(help="Tag the tokens of sentences, or cut Chinese text into words.")
    ],
    "tags": make_string_option("COLUMN", "The name of a tagger's tags, such as xpos, or their position from 1."),
}
COLUMN_TYPE_OPTIONS = {
    "numeric": make_columns_option("Use these columns as numbers."),
    "categorical": make_columns_option("Use these as categories."),
    "text": make_columns_option("Use these as free text."),
    "ignore": make_columns_option("Leave these out."),
}
FOLD_OPTIONS = {
    "groups": make_string_option(
        "COL", "Test only on groups, such as patients, that training did not see (default: an id that repeats)."
    ),
    "time": make_string_option(
        "COL", "Test only on rows that are later, by these dates or numbers, than those trained on."
    ),
}
SOLVER_OPTIONS = {
    "algorithm": Annotated[
        Literal["sgd", "batch", "adagrad", "dual"] | None,
        Option(help="Row by row, once a pass, once a pass with AdaGrad's steps, or the dual form."),
    ],
    "epochs": Annotated[int | None, Option(min=1, help="Make this many passes, unless one has no mistake.")],
    "max_updates": Annotated[int | None, Option(min=1, help="Make this many updates, unless no mistake is left.")],
    "order": make_string_option(
        "ROW,ROW,...|random-cycle|random-mistake", "The rows that a pass visits, counted from 1."
    ),
    "predictor": Annotated[
        Literal["auto", "last", "average", "pocket", "vote"] | None, Option(help="Which weights predict.")
    ],
    "eta": Annotated[float | None, Option("--eta", "--eta0", help=f"The step (default {SolverParameters.eta0:g}).")],
    "margin": Annotated[float | None, Option(min=0, help="Update until y(w·x + b) exceeds this.")],
    "intercept": Annotated[bool | None, Option(help="Learn b, or keep the plane through the origin.")],
    "kernel": Annotated[Literal["linear", "poly", "rbf"] | None, Option(help="A curved boundary, in the dual form.")],
    "degree": Annotated[
        int | None, Option(min=1, help=f"Of the polynomial kernel (default {KernelParameters.degree}).")
    ],
    "gamma": Annotated[float | None, Option(help="The kernel's scale (default: from the data).")],
    "coef0": Annotated[
        float | None, Option(help=f"The polynomial kernel's constant (default {INHOMOGENEOUS_COEF0:g}).")
    ],
    "budget": Annotated[int | None, Option(min=1, help="The most support vectors.")],
    "seed": SeedOption,
    "shuffle": ShuffleOption,
    "scale": ScaleOption,
}
