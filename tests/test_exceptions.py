"""Errors carry a code and values, and survive transfer between processes."""

import pickle

import pytest

import leastwise as lw
from leastwise.messages import use_interface
from tests.support.assertions import raises_error

ERROR_TYPES = [lw.LeastwiseError, *lw.LeastwiseError.__subclasses__()]


@pytest.mark.parametrize("error_type", ERROR_TYPES, ids=lambda error_type: error_type.__name__)
def test_error_pickles_with_code_values_and_markup(error_type):
    error = error_type("some_code", "{column!r} is invalid. Use [[missing=drop]].", column="{x} [[y]]")
    restored = pickle.loads(pickle.dumps(error))
    assert (type(restored), restored.code, restored.values) == (error_type, "some_code", {"column": "{x} [[y]]"})
    assert str(restored) == "'{x} [[y]]' is invalid. Use missing=\"drop\"."
    with use_interface("command"):
        assert str(restored) == "'{x} [[y]]' is invalid. Use --missing drop."


def test_error_text_escapes_control_characters_except_newlines():
    error = lw.DataError("some_code", "{column}\nSecond line.", column="a\x1b[2J")
    assert str(error) == "a\\x1b[2J\nSecond line."
    assert error.values == {"column": "a\x1b[2J"}


def test_fit_error_keeps_column_name_with_markup_as_text():
    name = "{0} [[ridge]]"
    with raises_error(lw.DataError, "infinite_value", column=name) as error_info:
        lw.fit("y", {"y": [1.0, 2, 3], name: [1, float("inf"), 2]})
    assert repr(name) in str(pickle.loads(pickle.dumps(error_info.value)))
