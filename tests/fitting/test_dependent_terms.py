"""Singular X'X, and multicollinearity."""

import re

import numpy as np
import polars as pl
import pytest
from flint import fmpq_mat
from numpy.testing import assert_allclose

import leastwise as lw
from tests.support import exact
from tests.support.assertions import raises_error
from tests.support.datasets import create_integer_arrays

X, Y, _ = create_integer_arrays()


def create_dependent_table():
    table = pl.DataFrame(X[:, :3], schema=["a", "b", "c"]).with_columns(y=Y, k=4.25, on=pl.col("c") > 50)
    return table.with_columns(mix=2.5 * pl.col("a") - pl.col("b") + 7)


def test_fit_dependent_terms_drops_later_term_and_states_relation():
    table = create_dependent_table()
    model = lw.fit("y ~ a + k + b + mix + on + on^2 + on^3 + mix:c + c", table)
    assert model.dropped_terms == {
        "k": "k is constant",
        "mix": "mix = 7 + 2.5 * a - b",
        "on^2": "on^2 = on",
        "on^3": "on^3 = on",
    }
    expected = lw.fit("y ~ a + b + on + c + mix:c", table)
    is_kept = ~np.isnan(model.coef)
    assert_allclose([model.coef[is_kept], model.std_err[is_kept]], [expected.coef, expected.std_err], rtol=1e-10)
    assert_allclose(model.predict(table), expected.predict(table), atol=1e-10)
    with raises_error(lw.SingularError, "dependent_terms", match=r"mix = 7 \+ 2.5 \* a - b"):
        lw.fit("y ~ a + b + mix", table, singular="error")


def test_fit_square_of_dropped_term_matches_reduced_model():
    table = create_dependent_table()
    model, expected = lw.fit("y ~ a + b + mix + mix^2", table), lw.fit("y ~ a + b + I((mix + 0)^2)", table)
    is_kept = ~np.isnan(model.coef)
    assert_allclose([model.coef[is_kept], model.std_err[is_kept]], [expected.coef, expected.std_err], rtol=1e-10)


def test_predict_row_violating_relation_is_not_estimable():
    table = create_dependent_table()
    model = lw.fit("y ~ a + b + mix + k", table)
    inputs = pl.DataFrame({"a": [1e9 + 0.1, 1, 1], "b": [0.3, 1, 1], "k": [4.25, 4.25, 4.26]})
    new_rows = inputs.with_columns(mix=2.5 * pl.col("a") - pl.col("b") + 7 + pl.Series([0.0, 0.1, 0]))
    with raises_error(lw.DataError, "not_estimable", match=r"row 2 .* mix = 7"):
        model.predict(new_rows)
    assert np.isnan(model.predict(new_rows, unseen="missing")).tolist() == [False, True, True]


@pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")
@pytest.mark.parametrize("row_count", [3, 300])
@pytest.mark.parametrize("scale", [1, 2**30])
def test_pinv_matches_exact_minimum_norm_solution(row_count, scale):
    x = np.column_stack([X[:, 0] * scale, X[:, 1], X[:, 0] + X[:, 1], np.full(300, 5), X[:, 2]])[:row_count]
    model = lw.fit(x, Y[:row_count], singular="pinv")
    # In exact arithmetic, a vanishing ridge gives the pseudo-inverse.
    gram = exact.compute_gram([np.ones(row_count), *x.T, Y[:row_count]])
    penalty = fmpq_mat([[exact.to_rational(1e-60 * (i == j)) for i in range(7)] for j in range(7)])
    assert_allclose(model.coef, exact.Solution(gram + penalty, row_count).coef, rtol=1e-9)
    assert np.isfinite(model.std_err).tolist() == [False] * 5 + [row_count > 3]
    assert_allclose(model.predict(x + 1), (x + 1) @ model.slopes + model.intercept, rtol=1e-6)


def test_fit_more_terms_than_rows_warns_before_coefficients():
    with pytest.warns(lw.LeastwiseWarning, match="4 rows can't determine 10 coefficients.*ridge"):
        model = lw.fit(X[:4], Y[:4])
    assert str(model).index("MORE TERMS THAN ROWS") < str(model).index("Intercept")


def test_notes_multicollinearity_names_terms():
    rng = np.random.default_rng(1)
    x = np.column_stack([X[:, :2], X[:, 0] + rng.normal(size=300)])
    (note,) = lw.fit(x, Y).notes
    assert re.findall(r"x\d", note) in (["x1", "x3"], ["x3", "x1"])


def test_notes_square_far_from_zero_is_not_multicollinearity():
    model = lw.fit("y ~ x + x^2", {"x": X[:, 0] + 2000, "y": Y})
    assert model.vif[1] > 1000
    assert not model.notes
