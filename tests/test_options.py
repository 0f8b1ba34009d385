"""Validation of the fit options."""

import numpy as np
import pytest

import leastwise as lw
from tests.support.assertions import raises_error
from tests.support.datasets import create_unscaled_arrays

X, Y = create_unscaled_arrays()


@pytest.mark.parametrize(
    ("options", "code"),
    [
        *(({"solver": "descent", "alpha": alpha}, "invalid_option_value") for alpha in (0, -1, np.nan, np.inf, "fast")),
        ({"alpha": 0.1}, "option_not_for_solver"),
        ({"solver": "normal", "max_iter": 5}, "option_not_for_solver"),
        ({"solver": "cg", "scale": "range"}, "option_not_for_solver"),
        ({"solver": "descent", "seed": 1}, "seed_without_random_start"),
        ({"solver": "descent", "tol": 0}, "no_stopping_rule"),
        ({"solver": "descent", "start": [1, 2]}, "start_length"),
        ({"solver": lw.GradientDescent(), "alpha": 0.1}, "option_outside_solver"),
        ({"ridge": 1, "se": "hc1"}, "conflicting_options"),
    ],
    ids=str,
)
def test_fit_invalid_or_inapplicable_option_raises(options, code):
    with raises_error(lw.OptionError, code):
        lw.fit(X, Y, **options)
