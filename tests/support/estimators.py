"""Helpers for the tests of the scikit-learn estimators."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from leastwise.sklearn import GradientDescentRegressor, LinearRegression

for_each_estimator = pytest.mark.parametrize("estimator_class", [LinearRegression, GradientDescentRegressor])
LAYOUTS = {
    "array": np.asarray,
    "sparse": sparse.csc_array,
    "pandas": lambda X: pd.DataFrame(X).add_prefix("c"),
    "unnamed pandas": pd.DataFrame,
    "nullable pandas": lambda X: pd.DataFrame(X, dtype="Float64").add_prefix("c"),
    "polars": pl.DataFrame,
    "polars with nulls": lambda X: pl.DataFrame(X).fill_nan(None),
}
for_each_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)


def assert_same_estimator(actual, expected, tolerance=1e-9):
    for name in ("coef_", "intercept_"):
        assert_allclose(getattr(actual, name), getattr(expected, name), tolerance, tolerance, strict=True)
