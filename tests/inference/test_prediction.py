"""Predictions, their intervals, and evaluation on new rows."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import leastwise as lw
from tests.support.assertions import raises_error
from tests.support.datasets import (
    create_incomplete_table,
    create_integer_arrays,
    create_table,
    split_frame,
    write_parts,
)
from tests.support.oracles import build_design_matrix, fit_statsmodels

FORMULA = "y ~ x + x^2 + z + g + x:h"


def test_predict_matches_columns_and_rejects_invalid_rows():
    X, y, _ = create_integer_arrays()
    table = pl.DataFrame({"a": X[:, 0], "g": ["p", "q"] * 150, "y": np.exp(y / 100)})
    model = lw.fit("log(y) ~ a + g", table)
    expected = model.predict(table)
    assert_array_equal(model.predict(pa.table({"G ": table["g"], "other": y, "A": X[:, 0]})), expected)
    assert_allclose(model.predict(table, target_scale="original"), np.exp(expected))
    new_rows = {"a": [None, 1, 1], "g": ["p", None, "z"]}
    assert np.isnan(model.predict(new_rows, unseen="missing")).all()
    assert model.predict(table.clear()).shape == (0,)
    for data, code, expected_message in [
        (new_rows, "unseen_level", "g is 'z' at row 3"),
        ({"a": [np.inf], "g": ["p"]}, "infinite_value", None),
        ({"a": ["x"], "g": ["p"]}, "column_type_mismatch", "holds text"),
    ]:
        with raises_error(lw.DataError, code, match=expected_message):
            model.predict(data)
    array_model = lw.fit(X, y)
    assert array_model.predict(X[0]) == pytest.approx([X[0] @ array_model.slopes + array_model.intercept])
    with raises_error(lw.DataError, "column_count_mismatch", column_count=8, expected_count=9):
        array_model.predict(X[:, 1:])


@pytest.mark.parametrize("options", [{}, {"se": "hc1"}, {"cluster": "k"}], ids=str)
@pytest.mark.parametrize("weights", [None, "w"])
def test_predict_interval_and_evaluate_match_statsmodels(weights, options):
    model, new_rows = lw.fit(FORMULA, create_incomplete_table(), weights=weights, **options), create_table(200, seed=5)
    row_weights, y = np.ones(200) if weights is None else new_rows["w"].to_numpy(), new_rows["y"].to_numpy()
    expected = fit_statsmodels(model, create_incomplete_table(), weights, **options).get_prediction(
        build_design_matrix(new_rows, model.terms), weights=row_weights
    )
    if "cluster" in options:  # statsmodels uses G − 1 degrees of freedom in its tests, but not here
        expected.dist_args = (create_incomplete_table()["k"].n_unique() - 1,)
    for kind in ("confidence", "prediction"):
        bounds = expected.conf_int(obs=kind == "prediction", alpha=0.2)
        assert_allclose(model.predict_interval(new_rows, kind, 0.8).select("lower", "upper"), bounds, rtol=1e-8)
    residuals = y - expected.predicted_mean
    mse = np.average(residuals**2, weights=row_weights)
    result = model.evaluate(pl.concat([new_rows, new_rows[:3].with_columns(y=None)]), level=0.8)
    assert (result["rows_used"], result["rows_dropped"]) == (200, 3)
    assert result["rmse"] == pytest.approx(mse**0.5)
    assert result["mae"] == pytest.approx(np.average(np.abs(residuals), weights=row_weights))
    assert result["r_squared"] == pytest.approx(1 - mse / np.cov(y, aweights=row_weights, bias=True))
    assert result["rows_covered"] == ((bounds[:, 0] <= y) & (y <= bounds[:, 1])).sum()


def test_evaluate_files_and_arrays_match_table(run_cli, tmp_path):
    model, new_rows = lw.fit("y ~ x + z", create_table()), create_table(300, seed=5).sort("y")
    model.save(tmp_path / "m.json")
    expected = pytest.approx(model.evaluate(new_rows))
    assert (
        run_cli("evaluate", tmp_path / "m.json", *write_parts(tmp_path, split_frame(new_rows, 100)), "--json").json
        == expected
    )
    assert model.evaluate(new_rows.select("x", "z").to_numpy(), new_rows["y"].to_numpy()) == expected
