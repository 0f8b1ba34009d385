"""Every printed number against exact arithmetic, on seeded problems with offsets, outliers and weights."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import leastwise as lw
from tests.accuracy.oracle import ExactFit

FORMULAS = [
    "y ~ x + z",
    "y ~ 0 + x + z",
    "y ~ g",
    "y ~ 0 + g",
    "y ~ g + x",
    "y ~ 0 + g + t",
    "y ~ 0 + t + g + t^2",
    "y ~ g * x",
    "y ~ g * t + z",
    "y ~ t + t^2 + t^3",
    "y ~ t^2 + t^3",
    "y ~ 0 + t + t^2 + t^3",
    "y ~ x + x^2 + g",
    "y ~ 0 + x + z + x:z",
]
COVARIANCES = ["classical", "hc0", "hc1", "hc2", "hc3", "cluster"]


def generate_case(seed):
    rng = np.random.default_rng(seed)
    row_count = int(rng.choice([40, 120, 300]))
    table = {
        "x": rng.normal(size=row_count) + rng.choice([0, 1e3, 1e7]),
        "z": rng.uniform(1, 9, row_count) * rng.choice([1e-9, 1, 1e9]),
        "t": 1.8e9 + rng.uniform(0, rng.choice([600, 1e5, 1e8]), row_count),
        "g": rng.permutation(np.resize(list("abc"), row_count)),
        "k": rng.permutation(np.arange(row_count) % 17),
    }
    noise = rng.normal(size=row_count) * rng.uniform(0.5, 2, row_count) * rng.choice([1e-5, 1, 1])
    table["y"] = (
        rng.choice([0, 100, 1.8e9]) + (table["g"] == "b") + (table["x"] - table["x"][0]) * rng.choice([0, 1]) + noise
    )
    if rng.random() < 0.5:
        table["w"] = rng.lognormal(0, rng.choice([0.5, 3]), row_count)
    if (outlier := rng.choice(["none", "none", "y", "y", "x"])) != "none":
        table[outlier][rng.integers(row_count)] += rng.choice([1e4, 1e6, 999_999_999] if outlier == "y" else [1e3, 1e6])
    return FORMULAS[seed % len(FORMULAS)], table, COVARIANCES[rng.integers(len(COVARIANCES))]


def check_case(seed):
    formula, table, covariance = generate_case(seed)
    options = {"cluster": "k"} if covariance == "cluster" else {"se": covariance}
    model = lw.fit(formula, table, weights="w" if "w" in table else None, **options)
    exact, printed = ExactFit(model.terms, table, covariance), model.to_dict()
    assert not model.dropped_terms
    assert_allclose(model.std_err, exact.std_err, rtol=1e-9)
    assert_allclose(model.residual_sd, exact.residual_sd, rtol=1e-9)
    assert (np.abs(model.coef - exact.coef) <= 1e-10 * np.abs(exact.coef) + 1e-8 * exact.std_err).all()
    critical_value = stats.t.ppf(0.975, exact.df)
    assert_allclose(
        np.diff(model.conf_int())[:, 0], 2 * critical_value * exact.std_err, 1e-8, 1e-15 * np.abs(exact.coef).max()
    )

    slopes = range(model.terms[0] == "Intercept", len(model.terms))
    assert_allclose(printed["f_statistic"], exact.compute_f(slopes), rtol=1e-7)
    for term, test in printed["term_tests"].items():
        columns = [index for index, name in enumerate(model.terms) if re.sub(r"\[.*?\]", "", name) == term]
        assert_allclose(test["f_statistic"], exact.compute_f(columns), rtol=1e-7, atol=1e-10)

    intervals = model.predict_interval({name: column[:6] for name, column in table.items()}, "confidence")
    predictions, std_errs = np.array([exact.predict_with_std_err(row) for row in range(6)]).T
    rounding = 1e-13 * np.abs(table["y"]).max()  # a prediction is a float64 sum
    assert_allclose(intervals["prediction"], predictions, rtol=1e-10, atol=rounding + 1e-8 * std_errs.min())
    assert_allclose(intervals["upper"] - intervals["lower"], 2 * critical_value * std_errs, rtol=1e-8, atol=rounding)


@pytest.mark.parametrize("seed", range(140))
def test_inference_matches_exact_arithmetic(seed):
    check_case(seed)
