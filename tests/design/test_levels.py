"""The levels of a category."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import leastwise as lw
from tests.support.assertions import raises_error


def test_levels_sort_by_declared_order_value_or_code_point():
    def fit_levels(column):
        return [term[2:-1] for term in lw.fit("y ~ 0 + C(g)", {"g": column, "y": [1.0, 2, 3, None]}).terms]

    assert fit_levels([10, 9, -1, 77]) == ["-1", "9", "10"]
    assert fit_levels([10.0, 9.5, -0.0, 77]) == ["0", "9.5", "10"]
    assert fit_levels(["b", "B", "10", "unused"]) == ["10", "B", "b"]
    declared, values = ["lo", "mid", "hi", "x"], ["hi", "lo", "mid", "x"]
    assert fit_levels(pl.Series(values, dtype=pl.Enum(declared))) == declared[:3]
    assert fit_levels(pd.Series(pd.Categorical(values, declared))) == declared[:3]


def test_category_too_many_levels_raises():
    with raises_error(lw.DataError, "too_many_levels", limit=20_000):
        lw.fit("y ~ C(id)", {"id": np.arange(30_000), "y": np.ones(30_000)})


@pytest.mark.parametrize(
    ("levels", "has_note"),
    [
        ([f"{power} hp" for power in range(90, 110)], True),
        (["1", "7", "8", "n.a."], True),
        (["1st", "2nd", "3rd"], False),
        (["007", "008", "009"], False),
    ],
)
def test_category_numeric_looking_levels_add_note(levels, has_note, tmp_path):
    cells = levels + levels[-1:] * 60
    pl.DataFrame({"x": cells, "y": np.arange(len(cells)) % 7}).write_parquet(tmp_path / "t.parquet")
    assert any("look like numbers" in note for note in lw.fit("y ~ C(x)", tmp_path / "t.parquet").notes) == has_note
