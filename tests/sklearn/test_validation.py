"""The errors for invalid input, parameters and state."""

import subprocess
import sys

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

from leastwise.sklearn import LinearRegression
from tests.support.datasets import create_regression_arrays
from tests.support.estimators import for_each_layout

pytestmark = pytest.mark.filterwarnings("error")


@for_each_layout
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("weight", [1, 0])
def test_non_finite_value_raises(layout, value, weight):
    X, y, weights = create_regression_arrays()
    weights[7], invalid_X, value_name = weight, X.copy(), "NaN" if np.isnan(value) else "infinity"
    invalid_X[7, 2] = value
    fitted = LinearRegression().fit(layout(X), y)
    for call in (LinearRegression().fit, fitted.partial_fit, lambda X, *_: fitted.predict(X)):
        with pytest.raises(ValueError, match=f"X contains {value_name}"):
            call(layout(invalid_X), y, weights)
    y[7] = value
    with pytest.raises(ValueError, match=f"y contains {value_name}"):
        LinearRegression().fit(layout(X), y, weights)


@pytest.mark.parametrize(
    ("weights", "expected_message"),
    [([1, -1, 1], "negative"), ([1, np.nan, 1], "NaN"), ([1, 1], "3 rows"), (0, "zero"), ([[1]] * 3, "one column")],
)
def test_fit_invalid_weights_raise(weights, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        LinearRegression().fit([[1], [2], [4]], [1, 2, 3], weights)


@pytest.mark.parametrize(
    "parameters", [{"fit_intercept": "no"}, {"positive": None}, {"tol": -1}, {"n_jobs": 1.5}], ids=str
)
def test_fit_invalid_parameter_raises(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        LinearRegression(**parameters).fit(*create_regression_arrays())


def test_attribute_before_fit_raises():
    with pytest.raises(NotFittedError):
        _ = LinearRegression().singular_


def test_import_without_scikit_learn_raises_missing_extra():
    script = (
        "import sys, leastwise; assert 'sklearn' not in sys.modules; "
        "sys.modules['sklearn'] = None; import leastwise.sklearn"
    )
    stderr = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "MissingExtraError: leastwise.sklearn needs the 'sklearn' extra" in stderr
