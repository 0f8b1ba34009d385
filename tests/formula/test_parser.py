"""Column names in a formula, and the errors for invalid formulas."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import leastwise as lw
from tests.support.assertions import raises_error
from tests.support.datasets import create_formula_table

TABLE = create_formula_table()


@pytest.mark.parametrize(
    ("formula", "code", "expected_message"),
    [
        ("y + a ~ b", "ambiguous_target", "cbind(y, a) for a model of each, or I(y + a)"),
        ("y ~ (a + b)^2", "ambiguous_power", "I((a + b)^2) for the power, a*b for interactions, or poly(a, b, 2)"),
        ("y ~ a +", "formula_syntax", "ends unexpectedly"),
        ("y ~ a $ b", "formula_syntax", "unexpected '$' at character 7"),
        ("y ~ aa", "unknown_column", "Did you mean 'a'?"),
        ("y ~ np.log(a)", "unknown_function", "Did you mean log()?"),
        ("y ~ __import__('os')", "unknown_function", "__import__"),
        ("y ~ a / b", "ambiguous_division", "I(a / b)"),
        ("y ~ y + a", "target_among_terms", None),
        ("y ~ 0", "empty_model", None),
        ("g ~ a", "text_in_arithmetic", "'g'"),
        ("y ~ g^2", "text_in_arithmetic", "'g'"),
        ("y ~ C(g, ref='z')", "unknown_reference", "Choose the reference from p, q and r"),
        ("y ~ poly(a, 2.5)", "invalid_polynomial", None),
        ("y ~ log(a - a)", "outside_domain", "log(a - a) has no finite value at row 1"),
        ("y ~ I(1 / (1 / (a - a)))", "outside_domain", None),
        ("y ~ " + "(" * 5000 + "a" + ")" * 5000, "formula_too_deep", "more than 100"),
    ],
    ids=lambda text: str(text)[:30],
)
def test_fit_invalid_formula_raises(formula, code, expected_message):
    with raises_error(lw.LeastwiseError, code, match=expected_message and re.escape(expected_message)):
        lw.fit(formula, TABLE)


def test_formula_non_ascii_and_quoted_names_resolve():
    table = TABLE.rename({"y": "价格", "a": "面积（㎡）", "b": "2020年", "g": "a `b` c"})
    model = lw.fit("价格 ~ 面积（㎡） + 2020年 + `a ``b`` c`", table)
    assert model.terms[1:4] == ["面积（㎡）", "2020年", "a `b` c[q]"]


TOKENS = [
    "a",
    "b",
    "g",
    "h",
    "y",
    ".",
    "0",
    "1",
    "2",
    "0.5",
    "1e999",
    "+",
    "+",
    "-",
    "*",
    ":",
    "/",
    "^",
    "(",
    ")",
    ",",
    "~",
]
CALL_TOKENS = ["I(", "C(", "log(", "poly(", "cbind(", "ref=", "'p'", "`", "\x1b", "长"]
TERMS = st.recursive(
    st.sampled_from(TOKENS[:10]),
    lambda part: st.one_of(
        st.tuples(part, st.sampled_from("++-*:/^"), part).map("".join),
        st.tuples(
            st.sampled_from(["(", "I(", "C(", "log(", "poly(", "-("]), st.lists(part, min_size=1, max_size=2)
        ).map(lambda call: f"{call[0]}{','.join(call[1])})"),
    ),
    max_leaves=6,
)


@pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")
@settings(max_examples=600)
@given(
    st.one_of(
        TERMS.map("y ~ {}".format),
        TERMS.map("{} ~ a".format),
        st.lists(st.sampled_from(TOKENS + CALL_TOKENS), max_size=9).map(" ".join),
    )
)
def test_fit_arbitrary_formula_succeeds_or_raises_leastwise_error(formula):
    try:
        model = lw.fit(formula, TABLE)
    except lw.LeastwiseError:
        return
    assert np.isfinite(model.predict(TABLE)).all()
    assert len(lw.fit(model.formula, TABLE).terms) == len(model.terms)
