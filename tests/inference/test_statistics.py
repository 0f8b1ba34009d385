"""Summary statistics of a fit."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import leastwise as lw
from tests.support.datasets import create_integer_arrays, create_table
from tests.support.oracles import build_design_matrix


@pytest.mark.parametrize("has_intercept", [True, False])
def test_summary_statistics_match_statsmodels(has_intercept):
    X, y, weights = create_integer_arrays()
    reference = sm.WLS(y, sm.add_constant(X) if has_intercept else X, weights).fit()
    model = lw.fit(X, y, weights=weights, intercept=has_intercept)
    actual = model.to_dict()
    expected = {
        "r_squared": reference.rsquared,
        "adj_r_squared": reference.rsquared_adj,
        "f_statistic": reference.fvalue,
        "residual_sd": reference.scale**0.5,
        "log_likelihood": reference.llf,
        "aic": reference.aic + 2,  # R counts the variance as a parameter
        "cost": reference.ssr / weights.sum() / 2,
    }
    assert {key: actual[key] for key in expected} == pytest.approx(expected, rel=1e-10)
    assert_allclose(model.p_value, reference.pvalues, rtol=1e-7)
    assert_allclose(model.conf_int(0.9), reference.conf_int(0.1), rtol=1e-9)
    assert_allclose(model.cov, reference.cov_params(), rtol=1e-8)
    theta = np.random.default_rng(1).normal(size=len(model.terms))
    assert model.cost_at(theta) == pytest.approx(
        np.average((reference.model.exog @ theta - y) ** 2, weights=weights) / 2, rel=1e-13
    )


def test_p_value_zero_coefficient_perfect_fit(tmp_path):
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 5000, (2, 200))
    pl.DataFrame({"irrelevant": rng.random(200), "a": a, "b": b, "y": a + b}).write_csv(tmp_path / "t.csv")
    model = lw.fit("y", tmp_path / "t.csv")
    assert model.coef.tolist() == [0, 0, 1, 1]
    assert np.isnan(model.p_value).tolist() == [True, True, False, False]


def test_standardised_coefficients_match_statsmodels():
    model = lw.fit("y ~ x + x^2 + z + g + x:h", create_table())
    X, y = build_design_matrix(create_table(), model.terms[1:]), create_table()["y"].to_numpy()
    expected = sm.OLS((y - y.mean()) / y.std(), (X - X.mean(axis=0)) / X.std(axis=0)).fit().params
    assert_allclose(model.standardised[1:], expected, rtol=1e-9)
