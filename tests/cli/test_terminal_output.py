"""Users' column names in the terminal."""

import polars as pl
import pytest

from leastwise.text import get_display_width

pytestmark = pytest.mark.usefixtures("working_directory")


def test_output_control_characters_are_escaped(run_cli):
    pl.read_csv("houses.csv").rename({"area": "a\x1b[2Jb"}).write_csv("control.csv")
    for outcome in (run_cli("fit", "price", "control.csv"), run_cli("fit", "prize", "control.csv")):
        assert "a\\x1b[2Jb" in outcome.stdout + outcome.stderr
        assert "\x1b" not in outcome.stdout + outcome.stderr


def test_summary_chinese_names_align_within_80_columns(run_cli):
    names = {"area": "建筑面积", "age": "房屋自建成以来的年数" * 3, "district": "区域", "price": "价格"}
    pl.read_csv("houses.csv").rename(names).write_csv("chinese.csv")
    lines = run_cli("fit", "价格", "chinese.csv").stdout.splitlines()
    assert max(map(get_display_width, lines)) <= 80
    rows = [line for line in lines if line.startswith(("term", "Intercept", "建筑面积", "bedrooms"))]
    assert len(rows) == 4
    assert len(set(map(get_display_width, rows))) == 1
