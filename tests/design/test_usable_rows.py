"""Rows that a fit drops."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from tests.support.datasets import create_integer_arrays

X, Y, WEIGHTS = create_integer_arrays()


@pytest.mark.parametrize("repeat_count", [1, 220], ids=["numpy", "numba"])
def test_fit_missing_values_and_zero_weights_equal_deleted_rows(repeat_count):
    x, y, weights = np.tile(X, (repeat_count, 1)), np.tile(Y, repeat_count), np.tile(WEIGHTS, repeat_count)
    x[[3, 4], 1], y[4], weights[[8, 9]], weights[-1], x[8], y[9] = np.nan, np.nan, 0, np.nan, np.inf, 1e300
    model, kept_rows = lw.fit(x, y, weights=weights), np.delete(np.arange(len(y)), [3, 4, 8, 9, -1])
    expected = lw.fit(x[kept_rows], y[kept_rows], weights=weights[kept_rows])
    assert_allclose([model.coef, model.std_err], [expected.coef, expected.std_err], rtol=1e-10)
    assert model.rows_dropped == 5
    assert "Dropped 3 rows with a missing value in x2 (2), y (1) and weights (1) and 2 rows of weight 0." in model.notes
