"""Binding a formula to the columns of a table."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
from numpy.testing import assert_allclose

import leastwise as lw
from tests.support.datasets import create_formula_table

TABLE = create_formula_table()


def test_fit_dates_and_booleans_convert_to_numbers():
    days = np.arange(20_000, 20_120)
    flags = TABLE["a"].to_numpy() > 2
    expected = lw.fit(np.column_stack([days + 0.5, flags]), TABLE["y"]).coef
    noon_times = [datetime.datetime(1970, 1, 1, 12) + datetime.timedelta(int(day)) for day in days]
    for column in (
        noon_times,
        pd.Series(noon_times),
        np.array(noon_times, dtype="M8[s]"),
        pd.Series(noon_times).dt.tz_localize("UTC"),
    ):
        assert_allclose(lw.fit("y", {"y": TABLE["y"], "t": column, "on": flags}).coef, expected, rtol=1e-9)


def test_dot_excludes_ids_and_weights_with_note():
    model = lw.fit("y", TABLE.select("y", "a", "b", id=pl.format("k{}", pl.row_index())), weights="b")
    assert model.terms == ["Intercept", "a"]
    assert "'.' excludes b (the weights) and id (text that is nearly all distinct)." in model.notes
