"""Expanding a formula into terms."""

import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import leastwise as lw
from tests.support.assertions import raises_error
from tests.support.datasets import create_formula_table

TABLE = create_formula_table()


@pytest.mark.parametrize(
    ("right_side", "terms"),
    [
        ("a:b + b + a", "Intercept b a a:b"),
        ("b + a:b", "Intercept b b:a"),
        (". - h", "Intercept a b g[q] g[r]"),
        ("a*b - a - 1", "b a:b"),
        ("-1 + g + h", "g[p] g[q] g[r] h[v]"),
        ("a:g", "Intercept a:g[p] a:g[q] a:g[r]"),
        ("a*g", "Intercept a g[q] g[r] a:g[q] a:g[r]"),
        ("g + g:h", "Intercept g[q] g[r] g[p]:h[v] g[q]:h[v] g[r]:h[v]"),
        ("0 + g:h", "g[p]:h[u] g[q]:h[u] g[r]:h[u] g[p]:h[v] g[q]:h[v] g[r]:h[v]"),
        ("(a + b):h", "Intercept a:h[u] a:h[v] b:h[u] b:h[v]"),
        ("C(g, ref='q') * h", "Intercept g[p] g[r] h[v] g[p]:h[v] g[r]:h[v]"),
        ("a + a**2 + I(a^2) + I(a**3)", "Intercept a a^2 a^3"),
        ("poly(a, b, 2)", "Intercept a b a^2 b^2 a:b"),
        ("poly(., degree=2) - g - h", "Intercept a b a^2 b^2 a:b"),
        ("a^-1 + a^0.5 + log(`A`)^2", "Intercept a^-1 a^0.5 log(a)^2"),
        ("1", "Intercept"),
    ],
)
def test_terms_names_and_order_match_r(right_side, terms):
    model = lw.fit(f"y ~ {right_side}", TABLE)
    assert model.terms == terms.split()


@pytest.mark.parametrize(
    "right_side", ["a*b*g", "a:g", "g + g:h", "0 + g + a:g", "0 + a + g*h", "g*h + a:g + b:h", "a:b", "a:g:h + b"]
)
def test_fit_formula_matches_statsmodels(right_side):
    expected = smf.ols(f"y ~ {right_side}", TABLE.to_pandas()).fit()
    names_by_factors = {frozenset(name.replace("[T.", "[").split(":")): name for name in expected.params.index}
    model = lw.fit(f"y ~ {right_side}", TABLE)
    order = [names_by_factors[frozenset(term.split(":"))] for term in model.terms]
    assert_allclose([model.coef, model.std_err], [expected.params[order], expected.bse[order]], rtol=1e-9)
    assert_allclose(model.predict(TABLE), expected.fittedvalues, rtol=1e-11)


def test_poly_too_many_terms_raises_before_fitting():
    table = pl.DataFrame(np.zeros((3, 101)))
    with raises_error(lw.DataError, "insufficient_memory", match=r"1,705,904,746 terms.*EB of memory.*lower degree"):
        lw.fit("column_0 ~ poly(., 6)", table)
