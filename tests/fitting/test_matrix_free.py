"""Problems with too many features for moments."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import leastwise as lw
from leastwise.fitting import matrix_free
from tests.support.assertions import raises_error
from tests.support.datasets import create_mostly_zero_arrays, create_unscaled_arrays
from tests.support.oracles import run_textbook_descent


def force_matrix_free(monkeypatch):
    monkeypatch.setattr(matrix_free, "MAX_MOMENT_FEATURES", 0)


@pytest.mark.parametrize("convert", [np.array, np.asfortranarray, sparse.csr_array, pl.DataFrame])
@pytest.mark.parametrize("options", [{}, {"ridge": 40}, {"solver": "descent"}], ids=str)
def test_matrix_free_solution_matches_normal_equation(monkeypatch, convert, options):
    x, y, weights = create_mostly_zero_arrays()
    expected = lw.fit(x, y, weights=weights, ridge=options.get("ridge"))
    force_matrix_free(monkeypatch)
    model = lw.fit(convert(x), y, weights=weights, **options)
    assert (model.rank, model.rows_dropped, model.solver) == (None, 3, options.get("solver", "cg"))
    deviations = np.nanstd(x, axis=0)
    assert_allclose(model.slopes * deviations, expected.slopes * deviations, atol=2e-8)
    assert_allclose(model.predict(convert(x)), expected.predict(x), atol=1e-6)
    assert (model.cost, model.r_squared) == pytest.approx((expected.cost, expected.r_squared), rel=1e-7)


@pytest.mark.parametrize(("scale", "has_intercept"), [("range", True), ("none", True), ("std", False)])
@pytest.mark.parametrize("input_type", ["sparse", "float32", "float64"])
def test_matrix_free_iterates_match_textbook_descent(monkeypatch, scale, has_intercept, input_type):
    x = sparse.random_array((301, 11), density=0.3, rng=np.random.default_rng(2), dtype=np.float32)
    y = x @ np.arange(11) + create_unscaled_arrays()[1].repeat(2)[:301] / 1e5
    force_matrix_free(monkeypatch)
    model = lw.fit(
        x if input_type == "sparse" else x.toarray().astype(input_type),
        y,
        intercept=has_intercept,
        solver="descent",
        alpha=0.1,
        scale=scale,
        max_iter=30,
        tol=0,
    )
    theta, costs, _ = run_textbook_descent(x.toarray().astype(float), y, 0.1, 30, scale, has_intercept)
    assert_allclose(model.descent.theta_scaled, theta, rtol=1e-10)
    assert_allclose(model.descent.costs, costs, rtol=1e-10)


def test_auto_solver_over_10000_features_is_matrix_free_with_note():
    rng = np.random.default_rng(3)
    x, slopes = sparse.random_array((60_000, 10_001), density=6e-4, rng=rng, format="csr"), rng.normal(size=10_001)
    model = lw.fit(x, x @ slopes + 5)
    assert_allclose(model.slopes, slopes, atol=1e-7)
    assert "10,001 features are too many for X'X, so this was solved by conjugate gradients" in model.notes[0]
    assert np.isnan(model.std_err).all()
    with raises_error(lw.ModelError, "too_wide_for_moments"):
        model.update(x, x @ slopes)
