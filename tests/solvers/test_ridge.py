"""Ridge equals scikit-learn's StandardScaler followed by Ridge."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from tests.support.assertions import assert_same_model, raises_error
from tests.support.datasets import create_table, split_frame
from tests.support.models import fit_incrementally
from tests.support.oracles import build_design_matrix, fit_scaled_ridge


@pytest.mark.parametrize("row_count", [60, 2000])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ poly(x, z, 3)", "y ~ x^2 + x:z", "y ~ x * g + h"])
def test_ridge_matches_scikit_learn(formula, weights, row_count):
    frame = create_table(row_count)
    model = lw.fit(formula, frame, ridge=2.5, weights=weights)
    X, y = build_design_matrix(frame, model.terms), frame["y"].to_numpy()
    expected = fit_scaled_ridge(X[:, 1:], y, 2.5, weights and frame[weights].to_numpy())
    assert_allclose(model.coef, expected, rtol=1e-8)
    assert_allclose(model.predict(frame), X @ expected, rtol=1e-8)
    assert model.cost == pytest.approx(np.average((y - X @ expected) ** 2, weights=weights and frame[weights]) / 2)
    assert np.isnan(model.p_value).all()


def test_ridge_more_terms_than_rows_matches_scikit_learn():
    rng = np.random.default_rng(0)
    X, y = rng.normal(5, 3, (15, 40)), rng.normal(size=15)
    assert_allclose(lw.fit(X, y, ridge=0.5).coef, fit_scaled_ridge(X, y, 0.5), rtol=1e-8)


def test_ridge_keeps_dependent_terms_and_zeroes_constant():
    frame = create_table().with_columns(total=pl.col("x") + pl.col("z"), constant=0.1)
    model = lw.fit("y ~ x + z + total + constant", frame, ridge=1)
    assert not model.dropped_terms
    expected = fit_scaled_ridge(build_design_matrix(frame, model.terms[1:4]), frame["y"].to_numpy(), 1)
    assert_allclose(model.coef, [*expected, 0.0], rtol=1e-9)


def test_ridge_update_matches_refit():
    options = {"ridge": 7, "weights": "w"}
    assert_same_model(
        fit_incrementally("y ~ x * g", split_frame(create_table(), 100), **options),
        lw.fit("y ~ x * g", create_table(), **options),
    )


def test_ridge_operation_needing_standard_errors_raises():
    model = lw.fit("y ~ x", create_table(), ridge=1)
    for method, code in [
        (model.predict_interval, "no_standard_errors"),
        (model.diagnose, "diagnostics_need_ordinary_fit"),
    ]:
        with raises_error(lw.ModelError, code, match="ridge="):
            method(create_table())
    assert model.evaluate(create_table())["coverage"] is None
