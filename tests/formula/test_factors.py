"""A formatted factor parses back to itself."""

import datetime

import pytest

import leastwise as lw
from leastwise.formula.expressions import Name
from leastwise.formula.factors import Category, Power, format_factor


@pytest.mark.parametrize("levels", [[datetime.date(2027, 1, 4), datetime.date(2027, 1, 5)], [False, True]])
def test_format_factor_non_text_category_round_trips(levels):
    table = {"y": [1.0, 2, 4, 3], "the day": levels * 2}
    text = format_factor(Category(Name("the day")), is_text=False)
    assert text == "C(`the day`)"
    assert lw.fit(f"y ~ {text}", table).terms == ["Intercept", f"the day[{str(levels[1]).lower()}]"]


def test_format_factor_text_category_or_number_has_no_call():
    assert format_factor(Category(Name("g"))) == "g"
    assert format_factor(Power(Name("x"), 2), is_text=False) == "x^2"


@pytest.mark.parametrize("reference", ["it's", '12" pipe', "5' 6\"", "`5' 6\"`"])
def test_formula_reference_with_quotes_round_trips(reference):
    table = {"y": [1.0, 2, 4, 3], "g": ["0a", reference] * 2}
    model = lw.fit(f"y ~ C(g, ref=`{reference.replace('`', '``')}`)", table)
    assert lw.fit(model.formula, table).terms == model.terms == ["Intercept", "g[0a]"]
