"""Overwrite protection: an output replaces only an empty file, or an earlier output of the same type."""

import shutil
from pathlib import Path

import onnx
import pytest
import xlsxwriter
from matplotlib.figure import Figure
from paths import EXAMPLES_DIRECTORY
from PIL import Image

from rosenblatt import InputError, workflow
from rosenblatt.persistence.checkpoint import CheckpointFile

# Maps an output file name to the command that writes it. The stem of the name is the output type.
COMMANDS = {
    "model.1": "train book.csv -o",
    "model.2": "update start book.csv -o",
    "model.3": "compare book.csv -o",
    "predictions.csv": "predict start book.csv -o",
    "graph.onnx": "export start -o",
    "report.html": "train book.csv --report",
    "plot.png": "separable book.csv --plot",
    "plot.svg": "compare book.csv --plot",
    "plot.pdf": "separable book.csv --plot",
    "animation.gif": "trace book.csv --limit 1 --animate",
    "animation.html": "trace book.csv --limit 1 --animate",
}

pytestmark = pytest.mark.usefixtures("input_files")


@pytest.fixture
def input_files(run_cli):
    """Create the data file `book.csv` and the model file `start` in the working directory."""
    shutil.copy(EXAMPLES_DIRECTORY / "book.csv", "book.csv")
    run_cli("train book.csv -o start")


def write_third_party_files():
    """Write files of several formats as other programs would."""
    Path("other.csv").write_text("prediction,scores,name\n1,2,3\n")
    Path("other.html").write_text("<!DOCTYPE html>\n<title>Notes on rosenblatt</title>")
    xlsxwriter.Workbook("other.xlsx").close()
    graph = onnx.helper.make_graph([], "other", [], [])
    onnx.save(onnx.helper.make_model(graph, producer_name="other"), "other.onnx")
    Image.new("P", (2, 2)).save("other.gif")
    for extension in ("png", "svg", "pdf"):
        Figure().savefig(f"other.{extension}")


def test_output_overwrites_only_same_type(run_cli):
    write_third_party_files()
    for output_name, command in COMMANDS.items():
        Path(output_name).touch()
        # The first run overwrites the empty file, and the second run overwrites the output of the first.
        assert run_cli(command, output_name).status == 0, output_name
        assert run_cli(command, output_name).status == 0, output_name

    contents = {path.name: path.read_bytes() for path in Path().glob("*.*") if path.name != "book.csv"}
    Path("book.csv").write_text("This is not a table, so the output check must precede any reading.")
    commands = COMMANDS | {"checkpoint.1": "train book.csv --checkpoint"}
    for output_name, command in commands.items():
        output_path = Path(output_name)
        for source_name, content in contents.items():
            if Path(source_name).stem == output_path.stem:
                continue
            output_path.write_bytes(content)
            assert "is not replaced" in run_cli(command, output_name).error, (output_name, source_name)
            assert output_path.read_bytes() == content


def test_checkpoint_does_not_overwrite_sidecar_file(run_cli):
    Path("point.scaled").write_text("user data")
    assert "point.scaled exists" in run_cli("train book.csv --checkpoint point").error


def test_model_does_not_overwrite_checkpoint(run_cli, monkeypatch):
    Path("point").touch()
    # A run that completes would delete its checkpoint.
    monkeypatch.setattr(CheckpointFile, "remove", lambda self: None)
    assert run_cli("train book.csv --algorithm sgd --checkpoint point").status == 0
    assert "is not a model" in run_cli("train book.csv -o point").error


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train absent.csv --report r.pdf", "written as .html"),
        ("train absent.csv --report r.DOCX", "written as .html"),
        ("train absent.csv -o m.onnx", "export makes ONNX"),
        ("predict start absent.csv -o p.xlsx", "written as .csv"),
        ("predict start absent.csv -o p.csv.gz", "written as .csv"),
        ("separable absent.csv --plot p.gif", "written as .png"),
        ("trace absent.csv --animate a.mp4", "written as .gif"),
    ],
)
def test_wrong_extension_is_rejected_before_reading(run_cli, command, message):
    output_path = Path(command.split()[-1])
    assert message in run_cli(command).error
    assert not output_path.exists()


def test_file_created_during_training_is_not_overwritten():
    report_path = Path("r.html")
    with pytest.raises(InputError, match="is not replaced"):
        workflow.train("book.csv", report="r.html", on_note=lambda line: report_path.write_text("user data"))
    assert report_path.read_text() == "user data"
