"""Integers beyond 2**53 keep their low bits."""

import io
import math
import sys

import pandas as pd
import polars as pl
import pytest

from leastwise.data.io import scan
from leastwise.data.memory import MemorySource
from leastwise.data.source import ColumnRequest
from tests.support.files import format_column, get_read_error_message

TIMESTAMP = 1_800_000_000_000_000_001
LARGE_INTEGERS = [TIMESTAMP, -TIMESTAMP - 128, 2**53 + 1, 2**63 - 1, -(2**63), 7]


def read_exact_values(source, name="x"):
    """Return column `name` as each block's float64 values plus their remainders, with None for a missing value."""
    values = []
    for block in source.iter_blocks(ColumnRequest((name,), block_rows=16)):
        remainders = block.get_remainders(name)
        for row, number in enumerate(block.get_numbers(name).astype(float).tolist()):
            if math.isnan(number):
                values.append(None)
            else:
                values.append(number if remainders is None else int(number) + int(remainders[row]))
    return values


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("suffix", ["csv", "ndjson", "parquet"])
@pytest.mark.parametrize(
    "values",
    [
        LARGE_INTEGERS,
        [*LARGE_INTEGERS, None] * 50,
        [0] * 300 + LARGE_INTEGERS,
        [0] * 300 + [-(2**53) - 1],
        [None] * 300 + LARGE_INTEGERS,
    ],
    ids=["sample only", "many chunks", "after small values", "negative after small values", "after missing values"],
)
def test_large_integers_in_file_are_exact(values, suffix, tmp_path, monkeypatch):
    getattr(pl.DataFrame({"x": values, "y": 1.5}), f"write_{suffix}")(path := tmp_path / f"t.{suffix}")
    assert read_exact_values(scan(path)) == values
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    assert read_exact_values(scan("-")) == values


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("preceding_rows", [2, 300])
@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("NA", None),
        ("N/A", None),
        ("NaN", None),
        ("-999", None),
        ("5.0", 5),
        ("1.8e18", 18 * 10**17),
        (f" {TIMESTAMP} ", TIMESTAMP),
        (f"{TIMESTAMP:,}", TIMESTAMP),
    ],
)
def test_large_integers_beside_other_formats_are_exact(cell, expected, preceding_rows, write_file):
    source = scan(write_file(format_column([TIMESTAMP] * preceding_rows + [cell, TIMESTAMP])), na=-999)
    assert read_exact_values(source) == [TIMESTAMP] * preceding_rows + [expected, TIMESTAMP]


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("cell", ["2.5", "inf", "1e30", str(2**63)])
def test_large_integers_before_non_int64_cell_fall_back_to_float(cell, write_file):
    source = scan(write_file(format_column([TIMESTAMP] * 300 + [cell])))
    values = read_exact_values(source)
    assert (values[0], values[-1]) == (TIMESTAMP, float(cell))
    assert list(map(float, values[:-1])) == [float(TIMESTAMP)] * 300


@pytest.mark.usefixtures("small_chunks")
def test_large_integers_before_invalid_cell_raise(write_file):
    assert "line 302, column 'x': 'pending'" in get_read_error_message(
        write_file(format_column([TIMESTAMP] * 300 + ["pending"]))
    )


@pytest.mark.parametrize("name", ["x", "^a$"])
@pytest.mark.parametrize(
    "create_column",
    [list, pl.Series, lambda values: pd.Series(values, dtype="Int64"), lambda values: pd.Series(values, dtype=object)],
    ids=["list", "polars", "pandas nullable", "pandas object"],
)
def test_large_integers_in_memory_with_nulls_are_exact(create_column, name):
    values = [*LARGE_INTEGERS, None] * 10
    assert read_exact_values(MemorySource.from_table({name: create_column(values)}), name) == values


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("cell", [2**53 - 1, "1.8e18"])
def test_small_integers_and_large_floats_stay_float64(cell, write_file):
    blocks = scan(write_file(format_column([cell] * 300))).iter_blocks(ColumnRequest(("x",)))
    assert {block.columns["x"].dtype for block in blocks} == {pl.Float64()}
