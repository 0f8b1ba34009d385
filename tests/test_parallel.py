"""Results are bitwise independent of threading."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import leastwise as lw
from tests.support.datasets import create_conditioned_matrix, create_integer_arrays

pytestmark = pytest.mark.filterwarnings("error::leastwise.LeastwiseWarning")


@pytest.mark.parametrize(
    ("row_count", "column_count", "condition_number"),
    [(300_000, 6, 1), (300_000, 6, 1e7), (6000, 300, 1), (3000, 80, 1e7)],
)
def test_fit_any_thread_count_is_bitwise_identical(row_count, column_count, condition_number):
    rng = np.random.default_rng(6)
    X = create_conditioned_matrix(rng, row_count, column_count, condition_number)
    y = X.sum(axis=1) + rng.normal(size=row_count)

    def fit_to_bytes(thread_count):
        with threadpool_limits(thread_count):
            model = lw.fit(X, y, se="hc1")
            return [array.tobytes() for array in (model.coef, model.std_err, model.predict(X))]

    assert fit_to_bytes(1) == fit_to_bytes(2) == fit_to_bytes(5)


def test_fit_concurrent_threads_are_bitwise_identical():
    X, Y, _ = create_integer_arrays()
    x, y = np.tile(X, (220, 1)), np.tile(Y, 220)
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: lw.fit(x, y).coef.tobytes(), range(8)))) == 1
