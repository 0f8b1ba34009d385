"""Shifting and scaling make a fit independent of units and offsets."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import leastwise as lw
from tests.support.datasets import create_integer_arrays

pytestmark = pytest.mark.filterwarnings("error::leastwise.LeastwiseWarning")


@given(st.integers(0, 2**32), st.integers(-150, 150), st.sampled_from([0, 1000, 10**9]), st.booleans())
def test_fit_units_and_offsets_keep_predictions_and_rank(seed, exponent, offset, is_dependent):
    rng = np.random.default_rng(seed)
    X = rng.integers(-500, 500, (400, 4)).astype(float)
    if is_dependent:
        X[:, 2] = X[:, 0] - 3 * X[:, 1]
    y, transformed = X @ rng.normal(size=4) + rng.normal(size=400), X.copy()
    transformed[:, seed % 4] = (transformed[:, seed % 4] + offset) * 10.0**exponent
    expected, actual = lw.fit(X, y), lw.fit(transformed, y)
    assert list(actual.dropped_terms) == list(expected.dropped_terms) == ["x3"] * is_dependent
    assert_allclose(actual.predict(transformed), expected.predict(X), atol=1e-9 + offset * 1e-14)


@pytest.mark.parametrize("factor", [1e-200, 1e200])
def test_fit_squares_outside_float64_range_match_unscaled_fit(factor):
    rng = np.random.default_rng(4)
    X, y = rng.normal(size=(5000, 2)), rng.normal(size=5000)
    X[:, 1] = np.arange(5000) == 1  # nonzero only in a row outside the sample
    expected, actual = lw.fit(X, y), lw.fit(X * factor, y * factor)
    assert_allclose(actual.slopes, expected.slopes, rtol=1e-10)
    assert_allclose(actual.std_err[1:], expected.std_err[1:], rtol=1e-10)
    assert actual.r_squared == pytest.approx(expected.r_squared)


@pytest.mark.parametrize("factor", [1e-150, 7, 1e150])
def test_fit_scaled_weights_give_same_model(factor):
    X, y, weights = create_integer_arrays()
    expected, actual = lw.fit(X, y, weights=weights), lw.fit(X, y, weights=weights * factor)
    assert_allclose([actual.coef, actual.std_err], [expected.coef, expected.std_err], rtol=1e-11)
