import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

import leastwise as lw
from leastwise.sklearn import GradientDescentRegressor, LinearRegression
from tests.support.assertions import raises_error
from tests.support.datasets import create_regression_arrays
from tests.support.estimators import assert_same_estimator

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("problem", [(60, 4), (60, 4, "one-hot"), (8, 20)], ids=str)
def test_descent_converges_to_least_squares(problem):
    X, y, weights = create_regression_arrays(*problem)
    estimator = GradientDescentRegressor().partial_fit(X[:5], y[:5], weights[:5])
    estimator.partial_fit(X[5:], y[5:], weights[5:])
    assert_same_estimator(estimator, LinearRegression().fit(X, y, weights), 1e-6)


def test_descent_iterates_match_textbook_descent():
    X, y, _ = create_regression_arrays()
    estimator = GradientDescentRegressor(alpha=0.01, scale="none", max_iter=25, tol=0).fit(X, y)
    design, theta, costs = np.column_stack([np.ones(60), X]), np.zeros(5), [np.mean(y**2) / 2]
    for _ in range(25):
        theta -= 0.01 * design.T @ (design @ theta - y) / 60
        costs.append(np.mean((design @ theta - y) ** 2) / 2)
    assert estimator.n_iter_ == 25
    assert_allclose(estimator.loss_curve_, costs)
    assert_allclose([estimator.intercept_, *estimator.coef_], theta)


def test_descent_early_stop_warns_and_divergence_raises():
    X, y, _ = create_regression_arrays()
    with pytest.warns(ConvergenceWarning, match="max_iter=2") as recorded_warnings:
        estimator = GradientDescentRegressor(max_iter=2).fit(X, np.column_stack([y, -y]))
    assert recorded_warnings[0].filename == __file__
    assert (estimator.n_iter_.tolist(), np.shape(estimator.loss_curve_)) == ([2, 2], (2, 3))
    with raises_error(lw.ConvergenceError, "descent_diverged"):
        GradientDescentRegressor(alpha=5).fit(X, y)


def test_descent_random_start_follows_random_state():
    first, repeated, other = (
        GradientDescentRegressor(start="random", random_state=seed).fit(*create_regression_arrays()).loss_curve_[0]
        for seed in (1, 1, 2)
    )
    assert first == repeated != other
