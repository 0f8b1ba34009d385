"""Help, and the errors for wrong usage."""

import io
import re
import shlex
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import leastwise as lw
from tests.support.datasets import create_table

pytestmark = pytest.mark.usefixtures("working_directory")
COMMAND_NAMES = [
    "fit",
    "show",
    "predict",
    "ladder",
    "select",
    "evaluate",
    "diagnose",
    "report",
    "plot",
    "update",
    "merge",
    "export",
    "completion",
]


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def test_help_lists_every_command(run_cli):
    assert re.findall(r"^ {4}(\w+)", run_cli("--help").stdout, re.MULTILINE) == COMMAND_NAMES


@pytest.mark.parametrize("name", COMMAND_NAMES)
def test_help_example_runs(run_cli, name):
    houses = pl.read_csv("houses.csv")
    for path in ("houses.csv", "new.csv", "holdout.csv"):
        houses.with_columns(id=pl.row_index()).write_csv(path)
    Path("days").mkdir()
    houses.write_parquet("days/1.parquet")
    lw.fit("price ~ area", houses[:100]).save("east.json")
    lw.fit("price ~ area", houses[100:]).save("west.json")
    outcome = run_cli(name, "--help")
    words = shlex.split(outcome.stdout.split("example:")[1].split(">")[0])
    assert outcome.exit_code == 0
    assert words[:2] == ["leastwise", name]
    example_outcome = run_cli(*words[1:])
    assert example_outcome.exit_code == 0, example_outcome.stderr


@pytest.mark.parametrize(
    ("command", "exit_code", "expected_message"),
    [
        ("fit price", 2, "required: DATA"),
        ("fit prize houses.csv", 1, "Did you mean 'price'"),
        ("fit price nowhere.csv", 1, "nowhere.csv"),
        ("fit price houses.csv --solver descent --alpha 9 -o m.json --plot a.png", 1, "diverges"),
        ("fit price houses.csv -o m.json --plot a.png", 2, "Add --solver descent"),
        ("fit price houses.csv -o m.json --solver descent --plot a.gif", 2, ".png or .svg"),
        ("fit price houses.csv -o m.json --report r.pdf", 2, ".html"),
        ("fit price houses.csv -o m.json --report none/r.html", 1, "Create its directory"),
        ("fit price houses.csv -o m.json --report r.html --by district", 2, "takes one model"),
        ("fit 'cbind(price, age) ~ area' houses.csv -o m.json --report r.html", 2, "takes one model"),
        ("fit price houses.csv -o r.html --report r.html", 2, "would overwrite"),
        ("fit price houses.csv -o -", 2, "can't be standard output"),
        ("fit price houses.csv -o ./houses.csv", 2, "would overwrite"),
        ("predict model.json new-houses.csv -o new-houses.csv", 2, "would overwrite"),
        ("predict model.json new-houses.csv -o model.json", 2, "would overwrite"),
        ("predict model.json new-houses.csv --keep di", 1, "no column 'di'"),
        ("fit price houses.csv --by district --by age", 2, "--by takes one column"),
        ("fit price ~ area + age houses.csv", 2, "formula in quotes"),
        ("fit houses.csv 'price ~ area'", 2, "formula comes first"),
        ("ladder price houses.csv --plot ladder", 2, ".png or .svg"),
        ("plot qq model.json -o a.png", 2, "needs the rows"),
        ("plot cost model.json houses.csv -o a.png", 2, "only the model"),
        ("plot cost model.json --feature age -o a.png", 2, "--feature applies"),
        ("plot contours model.json -o -", 2, ".png or .svg"),
        ("report model.json new-houses.csv -o r.html", 1, "no column 'price'"),
    ],
)
def test_command_error_goes_to_stderr_and_changes_no_file(
    run_cli, working_directory, command, exit_code, expected_message
):
    original_files = read_files(working_directory)
    outcome = run_cli(*shlex.split(command))
    assert (outcome.exit_code, outcome.stdout) == (exit_code, "")
    assert expected_message in outcome.stderr
    assert read_files(working_directory) == original_files


def test_standard_input_allows_only_one_pass(run_cli, monkeypatch):
    def run_with_stdin(*arguments):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("houses.csv").read_bytes())))
        return run_cli(*arguments)

    assert "only once" in run_with_stdin("fit", "price", "-", "-o", "m.json", "--report", "r.html").stderr
    assert not Path("m.json").exists()
    assert run_with_stdin("fit", "price", "-", "--solver", "descent", "--plot", "-", "--json").json["rows_used"] == 200
    assert run_with_stdin("report", "model.json", "-", "-o", "r.html").exit_code == 0
    assert "standard input, line" in Path("r.html").read_text("utf-8")


@pytest.mark.parametrize("option", ["fit --se hc1", "fit --cluster k", "fit --missing impute", "select --se hc3"])
def test_standard_input_two_pass_option_fails_before_reading(option):
    command, *flags = option.split()
    text = create_table(20_000).write_csv() + "a last line that is never reached\n"
    process = subprocess.run(
        [sys.executable, "-m", "leastwise", command, "y ~ x", "-", *flags], input=text, text=True, capture_output=True
    )
    assert process.returncode == 1
    assert "can be read only once" in process.stderr
