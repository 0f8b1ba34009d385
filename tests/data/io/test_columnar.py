"""Reading Parquet in slices."""

import numpy as np
import polars as pl
import pytest

from leastwise.data.io import scan
from leastwise.data.source import FLOAT32_EPSILON, ColumnRequest
from tests.support.files import read_columns


def test_parquet_small_slices_keep_values_and_locations(tmp_path, monkeypatch):
    monkeypatch.setattr("leastwise.data.io.columnar.SLICE_CELLS", 1000)
    path = tmp_path / "t.parquet"
    pl.DataFrame({"x": np.arange(5000, dtype=np.float32), "g": ["a", "?"] * 2500}).write_parquet(path)
    source = scan(path, na=["?", 3])
    assert read_columns(source) == {"x": [0, 1, 2, None, *range(4, 5000)], "g": ["a", None] * 2500}
    second_block = list(source.iter_blocks(ColumnRequest(("x",))))[1]
    assert second_block.locate_row(0) == f"{path}, row {int(second_block.get_numbers('x')[0]) + 1}"
    assert source.columns["x"].epsilon == FLOAT32_EPSILON
    assert sum(block.row_count for block in source.iter_blocks(ColumnRequest())) == 5000


@pytest.mark.parametrize("row_group_size", [7, 5000])
def test_parquet_any_row_group_size_yields_every_row_once(row_group_size, tmp_path, monkeypatch):
    monkeypatch.setattr("leastwise.data.io.columnar.SLICE_CELLS", 200)
    pl.DataFrame({"x": np.arange(3001)}).write_parquet(tmp_path / "t.parquet", row_group_size=row_group_size)
    assert read_columns(scan(tmp_path / "t.parquet")) == {"x": list(range(3001))}
