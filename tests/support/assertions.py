from contextlib import contextmanager

import pytest
from numpy.testing import assert_allclose


@contextmanager
def raises_error(error_type, code, /, *, match=None, **values):
    """Like `pytest.raises`, and also assert the error's `code` and the given entries of its `values`."""
    with pytest.raises(error_type, match=match) as error_info:
        yield error_info
    assert error_info.value.code == code
    assert {name: error_info.value.values[name] for name in values} == values


def assert_same_model(actual, expected, rtol=1e-9):
    assert actual.terms == expected.terms
    assert (actual.rows_used, actual.rows_dropped) == (expected.rows_used, expected.rows_dropped)
    assert_allclose(actual.coef, expected.coef, rtol=rtol)
    assert_allclose(actual.std_err, expected.std_err, rtol=rtol)


def assert_accuracy_promise(model, expected):
    """Assert that `digits` is at least 10 and a lower bound, and that `std_err` matches the `exact.Solution`."""
    assert 10 <= model.digits <= expected.count_correct_digits(model.coef)
    assert_allclose(model.std_err, expected.std_err, rtol=1e-9)
