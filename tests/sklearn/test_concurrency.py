"""The estimators inside scikit-learn's tools, threads and other processes."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import PolynomialFeatures
from threadpoolctl import threadpool_info, threadpool_limits

from leastwise import parallel
from leastwise.sklearn import LinearRegression
from tests.support.estimators import for_each_estimator


@pytest.fixture(scope="module")
def large_arrays():
    """Return X and y with enough rows for several blocks, and so for several threads."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600_000, 8))
    return X, X @ np.arange(8) + rng.normal(size=len(X))


def get_blas_thread_counts():
    return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]


@for_each_estimator
def test_grid_search_in_worker_processes_matches_scikit_learn(estimator_class):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    y = 4 + X[:, 0] * X[:, 1] + rng.normal(size=200) / 2
    actual, expected = (
        GridSearchCV(
            Pipeline([("powers", PolynomialFeatures()), ("fit", final_step)]),
            {"powers__degree": [1, 2, 3], "fit__fit_intercept": [True, False]},
            n_jobs=n_jobs,
            error_score="raise",
        ).fit(X, y)
        for final_step, n_jobs in ((estimator_class(), 2), (linear_model.LinearRegression(), None))
    )
    assert_allclose(actual.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"], atol=1e-7)
    assert actual.best_params_["powers__degree"] == 2


@for_each_estimator
def test_copy_of_fitted_estimator_is_independent(estimator_class, large_arrays):
    X, y = (part[:300] for part in large_arrays)
    estimator = estimator_class(n_jobs=1).fit(X[:200], y[:200])
    summary = str(estimator.model_)
    _ = estimator.model_.cov, estimator.model_.table(), getattr(estimator, "singular_", None)
    for estimator_copy in (pickle.loads(pickle.dumps(estimator)), copy.deepcopy(estimator)):
        assert str(estimator_copy.model_) == summary
        assert_allclose(
            estimator_copy.partial_fit(X[200:], y[200:]).coef_, estimator_class().fit(X, y).coef_, atol=1e-9
        )
    assert estimator.model_.rows_used == 200
    assert vars(clone(estimator)) == vars(estimator_class(n_jobs=1))


@for_each_estimator
def test_concurrent_fits_are_bitwise_identical_and_restore_blas_threads(estimator_class, large_arrays):
    X, y = large_arrays
    shared, original_counts = estimator_class().fit(X, y), get_blas_thread_counts()
    predicted = shared.predict(X)

    def fit_and_compare(index):
        assert_array_equal(estimator_class(n_jobs=[None, 1, -1][index % 3]).fit(X, y).coef_, shared.coef_)
        assert_array_equal(shared.predict(X), predicted)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(fit_and_compare, range(12)))
    assert get_blas_thread_counts() == original_counts


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@for_each_estimator
def test_fit_in_forked_child_matches_parent(estimator_class, large_arrays):
    expected = estimator_class().fit(*large_arrays).predict(large_arrays[0])
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_array_equal(estimator_class().fit(*large_arrays).predict(large_arrays[0]), expected),
        daemon=True,
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.skipif(parallel.get_thread_count() < 2, reason="needs two cores")
@pytest.mark.parametrize(
    ("n_jobs", "limit", "expected"),
    [(None, 2, {2}), (-1, 2, {2}), (1, 2, set()), (-2, 2, set()), (None, 1, set()), (8, 1, set())],
)
def test_n_jobs_and_threadpool_limit_bound_pool_size(n_jobs, limit, expected, large_arrays, monkeypatch):
    pool_sizes = set()

    def create_pool(size, **options):
        pool_sizes.add(size)
        return ThreadPoolExecutor(size, **options)

    monkeypatch.setattr(parallel, "ThreadPoolExecutor", create_pool)
    with threadpool_limits(limit):
        LinearRegression(n_jobs=n_jobs).fit(*large_arrays).partial_fit(*large_arrays).predict(large_arrays[0])
        assert set(get_blas_thread_counts()) == {limit}
    assert pool_sizes == expected
