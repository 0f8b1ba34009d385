from pathlib import Path

import pytest

from leastwise.text import get_display_width

pytestmark = pytest.mark.usefixtures("working_directory")
DESCENT_ARGUMENTS = ("fit", "price", "houses.csv", "--solver", "descent")


@pytest.mark.parametrize("command", [DESCENT_ARGUMENTS, ("ladder", "price", "houses.csv")])
def test_terminal_plot_fits_80_columns_and_keeps_json_valid(run_cli, command):
    text_outcome, json_outcome = run_cli(*command, "--plot", "-"), run_cli(*command, "--plot", "-", "--json")
    assert "cost J" in text_outcome.stdout
    assert "\x1b" not in text_outcome.stdout
    assert max(map(get_display_width, text_outcome.stdout.splitlines())) <= 80
    assert json_outcome.json.keys() == run_cli(*command, "--json").json.keys()
    assert "cost J" in json_outcome.stderr


def test_fit_plot_and_report_options_write_files(run_cli):
    outcome = run_cli(*DESCENT_ARGUMENTS, "--plot", "cost.PNG", "--report", "r.html", "--json")
    assert (outcome.json["solver"], outcome.stderr) == ("descent", "")
    assert Path("cost.PNG").read_bytes().startswith(b"\x89PNG")
    assert "Findings" in Path("r.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("cost model.json", "Cost over"),
        ("contours model.json --terms Intercept district[hills]", "scaled θ of district[hills]"),
        ("coefficients model.json", "district[harbour]"),
        ("fit model.json houses.csv --feature age", ">age<"),
        ("residuals model.json houses.csv", "Residuals against"),
        ("qq model.json houses.csv", "Q-Q"),
        ("influence model.json houses.csv", "leverage"),
        ("actual model.json houses.csv", "actual price"),
    ],
)
def test_plot_each_kind_writes_svg(run_cli, arguments, expected_text):
    assert run_cli("plot", *arguments.split(), "-o", "a.svg") == (0, "", "")
    assert expected_text in Path("a.svg").read_text("utf-8")
