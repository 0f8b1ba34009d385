"""A row of totals is dropped or refused, and never read as data."""

import re

import polars as pl
import pytest

from leastwise.data.io import scan
from leastwise.exceptions import DataError
from tests.support.assertions import raises_error
from tests.support.files import get_read_error_message, read_columns


def test_totals_dropped_row_adds_note(write_file):
    assert "line 4 ('Total')" in str(scan(write_file("g,y\na,1\nb,2\nTotal,3\n")).get_notes()[0])


@pytest.mark.parametrize("label", ["Total", "Grand Total:", "合计", "Total 2026"])
def test_totals_confirmed_by_sum_are_dropped(write_file, label):
    paths = [write_file(f"g;y\na;{n},5\nb;2,25\n{label};{n + 2},75\n;\n", f"{n}.csv") for n in range(10)]
    assert read_columns(scan(paths), "y") == {"y": [value for n in range(10) for value in (n + 0.5, 2.25)]}


def test_totals_unconfirmed_by_sum_raise(write_file):
    assert "line 4 ('Total') looks like a row of totals" in get_read_error_message(
        write_file("g,y\na,1\nb,2\nTotal,9\n")
    )
    assert read_columns(scan(write_file("g,y\nTotal,1\nShell,2\nTotal,9\n")), "y") == {"y": [1, 2, 9]}


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("ending", ["", "\n", "\n" + ",\n" * 200])
def test_totals_at_end_of_large_file_raise(write_file, ending):
    assert "line 302 ('Total')" in get_read_error_message(
        write_file("g,y\n" + "a,1\n" * 300 + "Total,300" + ending), "y"
    )


@pytest.mark.parametrize("trailing_rows", ["Average,2\n", "c,4\nd,5\nTotal,9\n"])
def test_totals_above_other_rows_raise(write_file, trailing_rows):
    assert "line 4 ('Total') holds the totals" in get_read_error_message(
        write_file("g,y\na,1\nb,3\nTotal,4\n" + trailing_rows)
    )


@pytest.mark.parametrize(
    ("content", "code", "location"),
    [
        ("shop,x,y\na,1,3\nb,2,1\nc,3,4\nd,4,2\n,10,10\n", "unlabelled_total_row", "line 6"),
        ("x;y\n1,5;3\n2;1\n3;4\n4;2\n3;3\n13,5;13\n", "unlabelled_total_row", "line 7"),
        ("shop,x,y\na,1,3\nb,2,1\nc,3,5\nAverage,2,3\n", "labelled_total_row", "line 5 ('Average')"),
        ("x,y\n1,3\n2,1\nx,y\n3,5\n", "repeated_header", "line 4, column 'x'"),
    ],
)
def test_scan_total_or_repeated_header_row_raises(content, code, location, tmp_path):
    (tmp_path / "t.csv").write_text(content)
    with raises_error(DataError, code, match=re.escape(location)):
        read_columns(scan(tmp_path / "t.csv"))


@pytest.mark.parametrize("x", [[0, 1, 2, 3], [1, 2, 3, 6], [2**power for power in range(20)]])
def test_scan_sequence_ending_with_its_sum_is_data(x, tmp_path):
    pl.DataFrame({"x": x, "y": [2 * value for value in x]}).write_csv(tmp_path / "t.csv")
    assert read_columns(scan(tmp_path / "t.csv"))["x"] == x
