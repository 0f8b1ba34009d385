"""Parsing cells as numbers, dates, labels and missing values."""

import math

import pytest

from leastwise.data.io import scan
from leastwise.data.source import ColumnRequest
from leastwise.exceptions import DataError
from tests.support.assertions import raises_error
from tests.support.files import format_column, get_read_error_message, read_columns, read_request


def read_labels(path, **options):
    return read_request(scan(path, **options), ColumnRequest(labels=("x",)))["x"]


def test_na_values_default_depends_on_column_kind(write_file):
    na_values = ["", "NA", "n/a", "NaN", "NULL", "?", "-", "#N/A", " na "]
    assert read_columns(scan(write_file(format_column([1, *na_values]))))["x"] == [1] + [None] * 9
    assert read_columns(scan(write_file(format_column(["None", *na_values]))))["x"] == [
        "None",
        None,
        None,
        *na_values[2:-1],
        "na",
    ]


def test_na_option_number_matches_by_value(write_file):
    path = write_file(format_column(["-200", "-200,0", "lost", "2,5"], ";"))
    assert read_columns(scan(path, na=[-200, "lost"]))["x"] == [None, None, None, 2.5]
    assert read_labels(path, na="-200.00") == [None, None, "lost", "2.5"]


def test_parse_infinity_is_number(write_file):
    assert read_columns(scan(write_file(format_column(["inf", "-Inf", "NA"]))))["x"] == [math.inf, -math.inf, None]


@pytest.mark.parametrize(
    ("content", "option", "expected_by_format"),
    [
        (format_column(["1,234", "5"]), "decimal", {".": 1234, ",": 1.234}),
        (format_column(["1.234", "5"], ";"), "decimal", {".": 1.234, ",": 1234}),
        (format_column(["1/2/2024"]), "date_format", {"%d/%m/%Y": 19754, "%m/%d/%Y": 19724}),
        (format_column(["1/2/24"]), "date_format", {"%d/%m/%y": 19754, "%m/%d/%Y": 19724}),
    ],
)
def test_parse_ambiguous_cell_requires_option(content, option, expected_by_format, write_file):
    path = write_file(content)
    message = get_read_error_message(path)
    assert "line 2, column 'x'" in message
    assert f"{option}=" in message
    assert set(read_columns(scan(path), "y")["y"]) == {1}
    for value, expected in expected_by_format.items():
        assert read_columns(scan(path, **{option: value}))["x"][0] == expected


@pytest.mark.parametrize("content", ["x,y\n1.234,1\n", "x;y\n1.234;0.5\n"])
def test_parse_point_without_contrary_evidence_is_decimal_mark(content, write_file):
    assert read_columns(scan(write_file(content)))["x"] == [1.234]


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize(
    ("sample_cell", "late_cell", "first_value", "last_value"),
    [
        ("1,234", "2,5", 1.234, 2.5),
        ("1,234", "1,234.5", 1234, 1234.5),
        ("1/2/2024", "1/13/2024", 19724, 19735),
        ("1", "1.4", 1, 1.4),
        ("1", "N/A", 1, None),
        ("", "2024-01-02", None, 19724),
    ],
)
def test_parse_late_cell_determines_format(sample_cell, late_cell, first_value, last_value, write_file):
    assert read_columns(scan(write_file(format_column([sample_cell] * 300 + [late_cell]))))["x"] == [
        first_value
    ] * 300 + [last_value]


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize(
    ("sample_cell", "late_cell"),
    [("1", "pending"), ("", "pending"), ("1", "1,234"), ("1", "1,5"), ("1.5", "1,5"), ("true", "2")],
)
def test_parse_late_invalid_cell_fails_only_its_column(sample_cell, late_cell, write_file):
    path = write_file(format_column([sample_cell] * 300 + [late_cell, sample_cell]))
    assert f"{path}, line 302, column 'x': {late_cell!r}" in get_read_error_message(path)
    assert len(read_columns(scan(path), "y")["y"]) == 302


@pytest.mark.parametrize(
    ("cells", "expected_levels"),
    [
        (["1.0", "1", "+1", "2.50", "1e3", "-0.0", "?", "other"], ["1", "1", "1", "2.5", "1000", "0", None, "other"]),
        (["2,50", "1,0", "1.000,0"], ["2.5", "1", "1000"]),
        (["007", "7", "1234567890123456789", "1234567890123456788"], None),
        (["TRUE", "false"], ["true", "false"]),
        (["2027/1/4", "04.01.2027"], ["2027-01-04"] * 2),
        (["F", "F"], None),
    ],
)
def test_labels_equal_values_are_one_level(cells, expected_levels, write_file):
    assert read_labels(write_file(format_column(cells))) == (expected_levels or cells)


def test_block_one_column_gives_numbers_labels_and_verbatim(write_file):
    (block,) = scan(write_file("x,y\n 01.50 ,1\nNA,2\n")).iter_blocks(ColumnRequest(("x",), ("x",), ("x",)))
    assert (block.get_numbers("x")[0], block.get_labels("x")[0]) == (1.5, "1.5")
    assert block.get_verbatim("x").to_list() == [" 01.50 ", "NA"]


def test_request_numbers_overrides_inferred_kind(write_file):
    assert read_request(scan(write_file("x,y\n,1\n")), ColumnRequest(("x",))) == {"x": [None]}
    assert read_request(scan(write_file("x,y\nF,1\n")), ColumnRequest(("x",))) == {"x": [0]}
    with raises_error(DataError, "invalid_cell", match="line 2, column 'x': 'big' isn't a number"):
        read_request(scan(write_file("x,y\nbig,1\n")), ColumnRequest(("x",)))
