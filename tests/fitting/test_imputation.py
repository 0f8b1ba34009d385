"""Imputation equals a fit of a table whose missing values were filled beforehand."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from tests.support.assertions import raises_error
from tests.support.datasets import create_table, insert_missing_values, split_frame, write_parts


def fill_missing_values(frame, training_rows):
    return frame.with_columns(
        pl.col("x").fill_null(training_rows["x"].mean()),
        pl.col("z").fill_null(training_rows["z"].mean()),
        pl.col("g").fill_null("(missing)"),
        x_missing=pl.col("x").is_null(),
    )


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"se": "hc3"}, {"cluster": "k"}], ids=str)
def test_impute_matches_prefilled_table(tmp_path, options):
    frame = insert_missing_values(create_table(), x=7, g=9, y=40, k=33).with_columns(pl.col("w") * (pl.col("z") < 8))
    used_rows = frame.drop_nulls(["y", "k"] if "cluster" in options else "y")
    used_rows = used_rows.filter(pl.col("w") > 0) if "weights" in options else used_rows
    expected = lw.fit("y ~ x + x^2 + log(z) + g + x_missing", fill_missing_values(used_rows, used_rows), **options)
    new_rows = insert_missing_values(create_table(30, seed=3), x=4, g=5, z=6)
    for data in (frame, write_parts(tmp_path, split_frame(frame, 100))):
        model = lw.fit("y ~ x + x^2 + log(z) + g", data, missing="impute", **options)
        assert (model.terms[-1], model.rows_used) == ("missing(x)", len(used_rows))
        assert_allclose(model.coef, expected.coef, rtol=1e-9)
        assert_allclose(model.std_err, expected.std_err, rtol=1e-9)
        assert_allclose(model.predict(new_rows), expected.predict(fill_missing_values(new_rows, used_rows)), rtol=1e-9)


def test_impute_array_with_nan_matches_prefilled_table():
    frame = insert_missing_values(create_table(), x=7)
    X = frame.select("x", "z").to_numpy()
    model, expected = (
        lw.fit(X, frame["y"], missing="impute"),
        lw.fit("y ~ x + z + x_missing", fill_missing_values(frame, frame)),
    )
    assert_allclose(model.coef, expected.coef, rtol=1e-9)
    assert_allclose(model.predict(X), expected.predict(fill_missing_values(frame, frame)), rtol=1e-9)


def test_impute_constant_column_stays_constant():
    model = lw.fit("y ~ x + z", insert_missing_values(create_table(3000).with_columns(x=0.1), x=7), missing="impute")
    assert model.dropped_terms == {"x": "x is constant"}


def test_predict_missing_category_unseen_in_training_is_nan():
    model = lw.fit("y ~ x + g", create_table(), missing="impute")
    assert np.isnan(model.predict(insert_missing_values(create_table(3), g=3))).tolist() == [False, True, False]


def test_impute_all_missing_column_raises():
    with raises_error(lw.DataError, "nothing_to_impute", match="'x'"):
        lw.fit("y ~ x + z", create_table().with_columns(x=pl.lit(None, pl.Float64)), missing="impute")
