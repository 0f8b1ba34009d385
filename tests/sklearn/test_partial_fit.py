import numpy as np
import pytest
from numpy.testing import assert_allclose

from leastwise.sklearn import LinearRegression
from tests.support.datasets import create_regression_arrays
from tests.support.estimators import assert_same_estimator, for_each_layout

pytestmark = pytest.mark.filterwarnings("error")


@for_each_layout
@pytest.mark.parametrize("weighted_batches", [(), (0,), (2,), (0, 1, 2, 3)], ids=str)
def test_partial_fit_matches_single_fit(layout, weighted_batches):
    X, y, weights = create_regression_arrays(dependence="one-hot")
    Y, estimator = np.column_stack([y, y**2]), LinearRegression()
    for index, rows in enumerate([slice(0, 1), slice(1, 3), slice(3, 40), slice(40, 60)]):
        if index not in weighted_batches:
            weights[rows] = 1
        estimator.partial_fit(layout(X[rows]), Y[rows], weights[rows] if index in weighted_batches else None)
        seen_rows = slice(rows.stop)
        assert_same_estimator(estimator, LinearRegression().fit(X[seen_rows], Y[seen_rows], weights[seen_rows]), 1e-11)


def test_partial_fit_ill_conditioned_later_batch_keeps_accuracy():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 2))
    X[2000:] = X[2000:] * 1e-3 + 1e7 * rng.normal(size=(2000, 1))
    y = X @ [3, -2] + rng.normal(size=4000)
    estimator = LinearRegression().partial_fit(X[:2000], y[:2000]).partial_fit(X[2000:], y[2000:])
    assert_allclose(estimator.coef_, LinearRegression().fit(X, y).coef_, 1e-12)
    assert estimator.model_.digits >= 12


def test_partial_fit_rejected_or_zero_weight_batch_changes_nothing():
    X, y, _ = create_regression_arrays()
    estimator = LinearRegression().partial_fit(X, y)
    with pytest.raises(ValueError, match="target"):
        estimator.partial_fit(X, np.column_stack([y, y]))
    with pytest.raises(ValueError, match="fit_intercept"):
        estimator.set_params(fit_intercept=False).partial_fit(X, y)
    estimator.set_params(fit_intercept=True).partial_fit(X, -y, 0)
    assert_same_estimator(estimator, LinearRegression().fit(X, y))
