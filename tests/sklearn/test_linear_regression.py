import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model

import leastwise as lw
from leastwise.fitting import matrix_free
from leastwise.sklearn import LinearRegression
from tests.support.assertions import raises_error
from tests.support.datasets import create_regression_arrays
from tests.support.estimators import LAYOUTS, assert_same_estimator, for_each_estimator

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    "problem", [(60, 4), (60, 4, "one-hot"), (60, 4, "repeated"), (8, 20), (5, 5), (2, 1)], ids=str
)
def test_fit_matches_scikit_learn(problem, fit_intercept, is_weighted):
    X, y, weights = create_regression_arrays(*problem)
    weights = weights if is_weighted else None
    expected = linear_model.LinearRegression(fit_intercept=fit_intercept).fit(X, y, weights)
    new_rows = np.random.default_rng(1).normal(size=X.shape)  # violates the columns' linear relations
    for layout in (np.asarray, sparse.coo_matrix):
        actual = LinearRegression(fit_intercept=fit_intercept).fit(layout(X), y, weights)
        assert_same_estimator(actual, expected)
        assert actual.rank_ == expected.rank_
        assert_allclose(actual.singular_, expected.singular_, atol=1e-10)
        assert_allclose(actual.predict(layout(new_rows)), expected.predict(new_rows), atol=1e-8)


def test_fit_one_row_gives_only_intercept():
    estimator = LinearRegression().fit([[1, 2]], [3])
    assert (estimator.coef_.tolist(), estimator.intercept_, estimator.rank_, estimator.singular_.tolist()) == (
        [0, 0],
        3,
        0,
        [0],
    )


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("target_count", [1, 3])
def test_fit_several_targets_match_scikit_learn(target_count, fit_intercept, positive):
    X, y, weights = create_regression_arrays()
    Y = np.column_stack([y - 3 * X[:, 1], -y, y * X[:, 0]])[:, :target_count]
    actual, expected = (
        estimator_class(fit_intercept=fit_intercept, positive=positive).fit(X, Y, weights)
        for estimator_class in (LinearRegression, linear_model.LinearRegression)
    )
    assert_same_estimator(actual, expected)
    assert_allclose(actual.predict(X), expected.predict(X), atol=1e-9, strict=True)
    assert (actual.coef_ == 0).any() == positive


@pytest.mark.parametrize("problem", [(60, 4, "one-hot"), (60, 4, "repeated"), (8, 20)], ids=str)
def test_positive_singular_input_predicts_as_scikit_learn(problem):
    X, y, _ = create_regression_arrays(*problem)
    estimator = LinearRegression(positive=True).fit(X, y)
    assert (estimator.coef_ >= 0).all()
    assert_allclose(estimator.predict(X), linear_model.LinearRegression(positive=True).fit(X, y).predict(X), 1e-8)


def test_fit_small_scale_columns_are_kept_at_any_tolerance():
    X, y, _ = create_regression_arrays()
    units = np.array([1e9, 1, 1e-3, 1e-9])
    actual = LinearRegression(tol=0.5).fit(X * units, y)
    expected = LinearRegression().fit(X, y)
    assert_allclose(actual.coef_ * units, expected.coef_, 1e-11)
    assert actual.rank_ == 4
    assert_allclose(actual.singular_.prod(), expected.singular_.prod() * units.prod(), 1e-9)


def test_fit_uncorrelated_target_emits_no_warning():
    X, y, _ = create_regression_arrays(600)
    noise = y - LinearRegression().fit(X, y).predict(X)
    assert_allclose(LinearRegression().fit(X, noise).coef_, 0, atol=1e-13)
    assert_allclose(LinearRegression().fit(X, np.full(600, 0.1)).coef_, 0, atol=1e-13)


@pytest.mark.parametrize("layout", ["array", "pandas", "unnamed pandas", "polars"])
def test_fit_large_input_is_neither_copied_nor_modified(layout):
    values, y, _ = create_regression_arrays(100_000, 20)
    values = values.astype(np.float32)
    values[:, 3] = 0  # its coefficient is 0, which mustn't hide a NaN
    X, estimator = LAYOUTS[layout](values.copy()), LinearRegression(copy_X=False)
    estimator.fit(X, y).predict(X)  # loads the kernels
    tracemalloc.start()
    predicted = estimator.fit(X, y).predict(X)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < values.nbytes / 2
    assert_array_equal(X, values)
    assert_allclose(predicted, values @ estimator.coef_ + estimator.intercept_, atol=1e-11)
    estimator.intercept_ += 1
    assert_allclose(estimator.predict(X), predicted + 1, atol=1e-11)
    for values[-1, 3], value_name in ((np.nan, "NaN"), (np.inf, "infinity")):
        with pytest.raises(ValueError, match=f"X contains {value_name}"):
            LinearRegression().fit(X, y).predict(LAYOUTS[layout](values))


def test_predict_uses_assigned_coefficients():
    estimator = LinearRegression()
    estimator.coef_, estimator.intercept_ = np.array([2.0, 3.0]), 1.0
    assert estimator.predict([[1, 10]]).tolist() == [33]


@pytest.mark.parametrize("frame_class", [pd.DataFrame, pl.DataFrame])
def test_model_attribute_has_frame_column_names(frame_class):
    X, y, weights = create_regression_arrays()
    columns = {"floor area": X[:, 0], "y": X[:, 1] > 2, "weights": (9 * X[:, 2]).astype(np.int8)}
    frame = frame_class(columns)
    estimator = LinearRegression().fit(frame[:30], y[:30]).partial_fit(frame[30:], y[30:], weights[30:])
    weights[:30] = 1
    expected = lw.fit(np.column_stack(list(columns.values())), y, weights=weights)
    assert estimator.model_.terms == ["Intercept", *columns] == ["Intercept", *estimator.feature_names_in_]
    assert_allclose(estimator.model_.std_err, expected.std_err, 1e-11)
    assert_allclose(estimator.model_.predict(frame), estimator.predict(frame))
    assert LinearRegression().fit(frame, frame_class({"price": y})["price"]).model_.formula.startswith("price ~")
    assert not hasattr(estimator.fit(X, y), "feature_names_in_")


@for_each_estimator
def test_fit_too_wide_for_moments_is_solved_matrix_free(estimator_class, monkeypatch):
    monkeypatch.setattr(matrix_free, "MAX_MOMENT_FEATURES", 1000)
    rng = np.random.default_rng(0)
    X, coef = sparse.random_array((20_000, 1100), density=0.01, rng=rng), rng.normal(size=1100)
    estimator = estimator_class().fit(X, X @ coef + 3)
    assert_allclose(estimator.coef_, coef, atol=1e-7)
    assert not hasattr(estimator, "rank_")
    with raises_error(lw.ModelError, "too_wide_for_moments"):
        estimator.partial_fit(X, X @ coef)
