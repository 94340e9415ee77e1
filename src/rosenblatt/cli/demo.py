"""The `demo` command, which trains one small model of each type."""

import itertools
from pathlib import Path
from typing import Any, NamedTuple

from rosenblatt import workflow
from rosenblatt.cli.console import print_json, print_line
from rosenblatt.cli.options import JsonOption
from rosenblatt.core.runtime.limits import count_available_cores
from rosenblatt.formatting import describe_training_outcome

_SAMPLES_DIRECTORY = Path(__file__).parent / "samples"


class DemoSection(NamedTuple):
    """The output of one example, as text and as JSON."""

    heading: str
    lines: list[str]
    json_fields: dict[str, Any]


def run_demo(as_json: JsonOption = False) -> None:
    """Work the book's example, then train on an array of digits, a table, some texts and some sentences."""
    from joblib import Parallel, delayed

    # The first run is nearly all compilation, which uses one core per process, so these run in worker processes.
    worker_examples = {
        "digits": _run_digits_example,
        "table": _run_table_example,
        "texts": _run_text_example,
        "sequences": _run_tagging_example,
    }
    worker_count = min(len(worker_examples), count_available_cores())
    jobs = (delayed(run_example)() for run_example in worker_examples.values())
    worker_sections = Parallel(worker_count, return_as="generator")(jobs)
    sections = itertools.chain([_run_textbook_example()], worker_sections)

    if as_json:
        names = ["book", *worker_examples]
        print_json({name: section.json_fields for name, section in zip(names, sections, strict=True)})
        return
    for section in sections:
        print_line(section.heading)
        for line in section.lines:
            print_line(f"  {line}")
        print_line()
    print_line("Next, on a file of your own: rosenblatt train DATA -o MODEL")


def _run_textbook_example() -> DemoSection:
    from rosenblatt import Perceptron

    model = Perceptron(shuffle=False).fit([[3, 3], [4, 3], [1, 1]], [1, 1, -1])
    coef = model.coef_[0]
    intercept = model.intercept_[0]
    lines = [
        "Li Hang's example: (3, 3) and (4, 3) are positive, (1, 1) is negative.",
        f"w = ({coef[0]:g}, {coef[1]:g}), b = {intercept:g}, after {describe_training_outcome(model._result)}.",
    ]
    json_fields = {"coef": coef, "intercept": intercept, "updates": model.n_updates_}
    return DemoSection("The book: Perceptron, or rosenblatt trace", lines, json_fields)


def _run_digits_example() -> DemoSection:
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    from rosenblatt import Perceptron, PerceptronCV

    X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
    tuned_model = PerceptronCV().fit(X, y)
    tuned_accuracy = tuned_model.score(X_test, y_test)
    classic_accuracy = Perceptron().fit(X, y).score(X_test, y_test)
    lines = [
        f"{len(y):,} handwritten digits (Alpaydin and Kaynak), of 8 x 8 pixels.",
        f"Accuracy on {len(y_test)} others: {tuned_accuracy:.3f}, where the book's rule gets {classic_accuracy:.3f}.",
    ]
    json_fields = {
        "rows": len(y),
        "test_accuracy": tuned_accuracy,
        "book_test_accuracy": classic_accuracy,
        "cv": tuned_model.cv_scores_,
    }
    return DemoSection("The same rule, tuned: PerceptronCV", lines, json_fields)


def _run_table_example() -> DemoSection:
    heading = "A table: AdditivePerceptron, or rosenblatt train"
    return _run_file_example(heading, "customers.csv", "customers", {"age": 78, "pay": 1500, "town": "Oslo"})


def _run_text_example() -> DemoSection:
    heading = "Texts: TextVectorizer with PerceptronCV, or rosenblatt train"
    return _run_file_example(heading, "tickets.csv", "messages to a shop", {"text": "My parcel never arrived"})


def _run_file_example(heading: str, file_name: str, row_description: str, record: dict[str, Any]) -> DemoSection:
    """Train a classifier on a sample file, then predict and explain `record`."""
    from rosenblatt import explain

    training = workflow.train(_SAMPLES_DIRECTORY / file_name, on_warning=lambda message: None)
    model = training.model
    summary = training.to_dict()
    prediction = model.predict(record)[0]
    probability = model.predict_proba(record).max()
    top_feature = next(iter(explain(model, record)[0]))
    lines = [
        f"{summary['rows']} made-up {row_description}. Cross-validated accuracy: {summary['cv']['accuracy']:.3f}.",
        f"{record} gives {prediction}, with probability {probability:.3f}.",
        f"The largest reason: {top_feature}.",
    ]
    json_fields = {
        "rows": summary["rows"],
        "cv": summary["cv"],
        "prediction": prediction,
        "probability": probability,
        "reason": top_feature,
    }
    return DemoSection(heading, lines, json_fields)


def _run_tagging_example() -> DemoSection:
    training = workflow.train(_SAMPLES_DIRECTORY / "trips.conll")
    summary = training.to_dict()
    tokens = ["Maria", "Lopez", "flies", "to", "Bergen", "."]
    tags = training.model.predict([tokens])[0]
    lines = [
        f"{summary['sentences']} made-up sentences. F1 over the names in those held out: {summary['cv']['f1']:.3f}.",
        " ".join(f"{token}/{tag}" for token, tag in zip(tokens, tags, strict=True)),
    ]
    json_fields = {"sentences": summary["sentences"], "cv": summary["cv"], "tokens": tokens, "tags": tags}
    return DemoSection("Sequences: PerceptronTagger, or rosenblatt train --task tag", lines, json_fields)
