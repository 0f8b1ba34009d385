"""Evaluating arithmetic and functions."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import leastwise as lw
from leastwise.data.block import Block
from leastwise.formula.expressions import evaluate_expression
from leastwise.formula.parser import parse_formula
from leastwise.formula.terms import parse_targets
from tests.support.datasets import create_formula_table

TABLE = create_formula_table()
A, B = TABLE["a"].to_numpy(), TABLE["b"].to_numpy()


@pytest.mark.parametrize(
    ("term", "values"),
    [
        *(
            (f"{name}(a)", getattr(np, name)(A))
            for name in ["sqrt", "log", "log2", "log10", "log1p", "exp", "sin", "cos"]
        ),
        ("abs(a - 2)", np.abs(A - 2)),
        ("I(a - b - 1)", A - B - 1),
        ("I(a - (b - 1))", A - B + 1),
        ("I(-a^2 + 2^-b)", -(A**2) + 2**-B),
        ("I(a / b * 2)", A / B * 2),
        ("I((a + b)^2)", (A + B) ** 2),
        ("a^40", A**40),
    ],
)
def test_expression_arithmetic_matches_numpy(term, values):
    model = lw.fit(f"log(y) ~ {term}", TABLE)
    assert model.terms[1] == term
    assert_allclose(model.coef, lw.fit(values, np.log(TABLE["y"].to_numpy())).coef, rtol=1e-10)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(end - start)", [2, 298, np.nan]),
        ("I(start - 1800000000000000000)", [1, 129, 1001]),
        ("I(1800000000000000000 - end)", [-3, -427, np.nan]),
        ("I(-1800000000000000000 + end)", [3, 427, np.nan]),
        ("I(abs(start - end) / 2 + x)", [1.5, 150.5, np.nan]),
    ],
)
def test_evaluate_expression_large_integer_difference_is_exact(term, expected):
    origin = 1_800_000_000_000_000_000
    columns = {
        "start": origin + np.array([1, 129, 1001]),
        "end": pl.Series([origin + 3, origin + 427, None]),
        "x": np.array([0.5, 1.5, 2.5]),
    }
    block = Block(3, columns, str)
    (expression,) = parse_targets(parse_formula(f"{term} ~ 1").children[0], str)
    values = evaluate_expression(expression, block.get_numbers, block.get_numbers, get_remainders=block.get_remainders)
    assert_array_equal(values, expected)
