"""The model objects."""

import pickle

import pytest

import leastwise as lw
from tests.support.datasets import create_integer_arrays

X, Y, _ = create_integer_arrays()


def test_model_is_immutable_and_pickles():
    model = lw.fit(X, Y)
    with pytest.raises(ValueError, match="read-only"):
        model.coef[0] = 1
    with pytest.raises(AttributeError, match="immutable"):
        model.coef = 1
    assert model.cov.shape == (10, 10)
    assert pickle.loads(pickle.dumps(model)).to_dict() == model.to_dict()
