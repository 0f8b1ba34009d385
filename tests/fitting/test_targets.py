"""Several targets from one pass equal a fit of each."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from tests.support.assertions import assert_same_model
from tests.support.datasets import create_table, insert_missing_values, split_frame
from tests.support.models import fit_incrementally

FORMULA = "cbind(y, log(z)) ~ poly(x, 2) + g"


@pytest.mark.parametrize(
    "options", [{}, {"weights": "w"}, {"se": "hc3"}, {"cluster": "k"}, {"ridge": 2}, {"by": "h"}], ids=str
)
def test_fit_each_target_matches_separate_fit(options):
    frame = create_table()
    models = lw.fit(FORMULA, frame, **options)
    assert list(models) == ["y", "log(z)"]
    for index, name in enumerate(models):
        expected = lw.fit(f"{name} ~ poly(x, 2) + g", frame, **options)
        assert_same_model(models[name], expected)
        assert_allclose(models.predict(frame)[:, index], expected.predict(frame), rtol=1e-9)


def test_fit_missing_value_in_one_target_drops_row_from_all():
    frame = insert_missing_values(create_table(), z=10)
    assert_allclose(lw.fit(FORMULA, frame)["y"].coef, lw.fit("y ~ poly(x, 2) + g", frame.drop_nulls()).coef)


def test_update_two_dimensional_y_matches_lstsq():
    X, Y = create_table().select("x", "z").to_numpy(), create_table().select("y", "y2").to_numpy()
    models = lw.fit(X[:150], Y[:150]).update(X[150:], Y[150:])
    assert_allclose(models.coef.T, np.linalg.lstsq(np.column_stack([np.ones(len(X)), X]), Y)[0], rtol=1e-10)


def test_update_and_merge_targets_in_any_order_match_single_fit():
    first, second = split_frame(create_table(), 180)
    expected = lw.fit(FORMULA, create_table())
    assert_same_model(fit_incrementally(FORMULA, [first, second]), expected)
    assert_same_model(lw.merge([lw.fit(FORMULA, first), lw.fit("cbind(log(z), y) ~ poly(x, 2) + g", second)]), expected)
    assert_same_model(lw.fit(FORMULA, first)["log(z)"].update(second), expected["log(z)"])
