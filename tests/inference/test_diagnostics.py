"""Leverage, influence and specification tests."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from statsmodels.stats.diagnostic import het_breuschpagan

import leastwise as lw
from leastwise.inference.residual_summary import SAMPLE_SIZE, summarize_residuals
from leastwise.inputs import RoleArrays, create_source_for_model
from leastwise.models import get_results
from tests.support.datasets import create_incomplete_table, create_table, read_houses
from tests.support.oracles import fit_statsmodels


@pytest.mark.parametrize("weights", [None, "w"])
def test_diagnose_matches_statsmodels(weights):
    frame = create_incomplete_table(150)
    model = lw.fit("y ~ x + x^2 + z + g + x:h", frame, weights=weights)
    actual, expected = model.diagnose(frame), fit_statsmodels(model, frame, weights).get_influence()
    assert actual["row"].to_list() == list(range(1, 151))
    actual = actual.drop_nulls("residual")
    assert_allclose(actual["leverage"], expected.hat_matrix_diag, rtol=1e-9)
    assert_allclose(actual["studentised"], expected.resid_studentized_external, rtol=1e-8)
    assert_allclose(actual["cooks_distance"], expected.cooks_distance[0], rtol=1e-8)


def test_diagnose_perfect_fit_has_no_studentised_residuals():
    frame = create_table(30).with_columns(y=pl.col("k") * 3 + 1)
    assert lw.fit("y ~ k + x", frame).diagnose(frame)["studentised"].is_null().all()


def summarize_model_residuals(model, data, y=None, weights=None):
    (result,) = get_results(model)
    return summarize_residuals(
        result, create_source_for_model(result.spec, data, result.spec.fit_request, RoleArrays(y, weights))
    )


@pytest.mark.parametrize("has_intercept", [True, False])
@pytest.mark.parametrize("is_weighted", [True, False])
def test_residual_summary_tests_and_influential_rows_match_statsmodels(has_intercept, is_weighted):
    rng, row_count = np.random.default_rng(1), 100_000  # several blocks
    X, weights = rng.normal(2, 1, (row_count, 8)), rng.uniform(0.5, 2, row_count) if is_weighted else None
    y = X.sum(axis=1) + 0.01 * X[:, 0] ** 2 + rng.normal(size=row_count) * (1 + 0.01 * X[:, 1])
    y[::1000] = np.nan
    summary = summarize_model_residuals(lw.fit(X, y, weights=weights, intercept=has_intercept), X, y, weights)

    is_used = np.isfinite(y)
    sqrt_weights = np.sqrt(weights[is_used]) if is_weighted else np.ones(is_used.sum())
    design = (sm.add_constant(X) if has_intercept else X)[is_used] * sqrt_weights[:, None]
    reference = sm.OLS(y[is_used] * sqrt_weights, design).fit()
    powers = (reference.fittedvalues / sqrt_weights)[:, None] ** [2, 3] * sqrt_weights[:, None]
    f_statistic, p_value, df = (
        sm.OLS(y[is_used] * sqrt_weights, np.column_stack([design, powers])).fit().compare_f_test(reference)
    )
    assert summary.influence.nonlinearity == pytest.approx((f_statistic, df, p_value), rel=1e-6)
    lm_statistic, p_value, *_ = het_breuschpagan(reference.resid, sm.add_constant(design), robust=True)
    assert (
        summary.influence.heteroskedasticity.statistic,
        summary.influence.heteroskedasticity.p_value,
    ) == pytest.approx((lm_statistic, p_value), rel=1e-6)
    cooks_distances = reference.get_influence().cooks_distance[0]
    assert summary.influence.top_rows["row"].to_list() == list(
        np.flatnonzero(is_used)[np.argsort(-cooks_distances)[:10]] + 1
    )
    assert SAMPLE_SIZE <= len(summary.sample) < SAMPLE_SIZE + 50
    assert summary.get_random_sample()["row"].mean() == pytest.approx(row_count / 2, rel=0.05)


def test_reset_test_powers_in_span_of_terms_is_skipped():
    houses = read_houses()
    assert summarize_model_residuals(lw.fit("price ~ district", houses), houses).influence.nonlinearity is None
