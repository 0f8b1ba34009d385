"""A fit has 10 correct digits against exact arithmetic, and `digits` is a lower bound."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import leastwise as lw
from tests.support import exact
from tests.support.assertions import assert_accuracy_promise, raises_error
from tests.support.datasets import create_conditioned_matrix

pytestmark = pytest.mark.filterwarnings("error::leastwise.LeastwiseWarning")


@pytest.mark.parametrize("condition_number", [1, 1e2, 1e4, 1e8])
def test_fit_million_rows_sorted_or_shuffled_is_accurate(condition_number):
    rng = np.random.default_rng(int(condition_number))
    X = np.rint((create_conditioned_matrix(rng, 10**6, 5, condition_number) + np.array([0, 3, 100, 0, -7])) * 2**44)
    y = np.rint(X @ rng.normal(size=5) + rng.normal(size=len(X)) * 2**40)
    expected = exact.Solution(exact.compute_integer_gram(np.column_stack([np.ones(len(X)), X, y])), len(X))
    order = np.argsort(X[:, 1])
    assert_accuracy_promise(lw.fit(X, y), expected)
    assert_accuracy_promise(lw.fit(X[order], y[order]), expected)


def test_fit_sorted_file_far_from_sample_is_accurate(tmp_path):
    rng, t = np.random.default_rng(1), np.arange(10.0**6)
    x = np.rint(np.exp(t / 60_000) * 100 + rng.normal(size=len(t)) * 50)
    y = np.rint(3 * t - 2 * x + 1e-6 * t * t + rng.normal(size=len(t)) * 100)
    pl.DataFrame({"t": t, "x": x, "y": y}).write_parquet(tmp_path / "sorted.parquet")
    expected = exact.Solution(exact.compute_integer_gram(np.column_stack([np.ones(len(t)), t, t * t, x, y])), len(t))
    assert_accuracy_promise(lw.fit("y ~ t + t^2 + x", tmp_path / "sorted.parquet"), expected)


@settings(max_examples=120)
@given(
    st.integers(0, 2**32),
    st.sampled_from([12, 300, 700]),
    st.integers(1, 6),
    st.floats(0, 8),
    st.booleans(),
    st.booleans(),
)
def test_digits_any_problem_is_lower_bound(seed, row_count, column_count, log_condition, has_intercept, is_weighted):
    rng = np.random.default_rng(seed)
    X = create_conditioned_matrix(rng, row_count, column_count, 10**log_condition) + has_intercept * rng.choice(
        [0, 1, 100], column_count
    )
    if seed % 3 == 0:  # few distinct values, so that the rounding errors have the same sign
        X[:, 0] = rng.choice([0.1, 0.7], row_count) + (np.arange(row_count) == 0)
    X *= 10.0 ** rng.integers(-8, 8, column_count)
    y = X / X.std(axis=0) @ rng.normal(size=column_count) + 10 ** rng.uniform(-7, 1) * rng.normal(size=row_count)
    weights = 10 ** rng.uniform(-3, 3, row_count) if is_weighted else None
    gram = exact.compute_gram([*[np.ones(row_count)] * has_intercept, *X.T, y], weights)
    assert_accuracy_promise(
        lw.fit(X, y, weights=weights, intercept=has_intercept), exact.Solution(gram, row_count, has_intercept)
    )


@pytest.mark.parametrize(
    ("right_side", "powers"),
    [
        ("t + t^2", [0, 1, 2]),
        ("t^2 + t", [0, 2, 1]),
        ("poly(t, 4)", [0, 1, 2, 3, 4]),
        ("t^2", [0, 2]),
        ("t + t^2 + t^4", [0, 1, 2, 4]),
        ("0 + t + t^2", [1, 2]),
    ],
)
@pytest.mark.parametrize("row_count", [60, 1000])
def test_fit_powers_of_unix_time_are_accurate(right_side, powers, row_count):
    rng = np.random.default_rng(2)
    span = 600 if len(powers) != 4 else 10**7
    t = 1_800_000_000 + rng.integers(0, span, row_count)
    y = np.sin(4 * (t - t.min()) / span) + 0.01 * rng.normal(size=row_count)
    columns = [[int(value) ** power for value in t] for power in powers]
    expected, model = (
        exact.Solution(exact.compute_gram([*columns, y]), row_count, 0 in powers),
        lw.fit(f"y ~ {right_side}", {"t": t, "y": y}),
    )
    assert_accuracy_promise(model, expected)
    fitted = [
        float(sum(b * column[row] for b, column in zip(expected.rational_coef, columns, strict=True)))
        for row in range(9)
    ]
    assert_allclose(model.predict({"t": t[:9]}), fitted, rtol=0, atol=1e-7 if 0 not in powers else 1e-11)


@pytest.mark.parametrize("right_side", ["g * poly(t, 2)", "g + g:poly(t, 2)", "0 + g + g:poly(t, 2)"])
def test_fit_polynomial_in_unix_time_per_level_matches_numpy(right_side):
    rng = np.random.default_rng(3)
    table = pl.DataFrame(
        {"t": 1_800_000_000 + rng.integers(0, 600, 90), "g": list("abc") * 30, "y": rng.normal(size=90)}
    )
    model = lw.fit(f"y ~ {right_side}", table)
    assert model.rank == 9
    for _, part in table.group_by("g"):
        polynomial = np.polynomial.Polynomial.fit(part["t"].to_numpy() - 1_800_000_000, part["y"], 2)
        assert_allclose(model.predict(part), polynomial(part["t"].to_numpy() - 1_800_000_000), atol=1e-11)


@pytest.mark.parametrize("noise", [0, 1, 2**10, 2**24, 2**30])
def test_fit_and_merge_near_perfect_fit_are_accurate(noise):
    rng = np.random.default_rng(9)
    X = rng.integers(0, 2**40, (300_000, 3)).astype(float)
    y = X @ [3, -2, 1] + 7 + rng.integers(-noise, noise + 1, len(X))
    expected = exact.Solution(exact.compute_integer_gram(np.column_stack([np.ones(len(X)), X, y])), len(X))
    for model in (lw.fit(X, y), lw.merge([lw.fit(X[half::2], y[half::2]) for half in range(2)])):
        assert 10 <= model.digits <= expected.count_correct_digits(model.coef)
        # Residuals below 1e-10 of the target have few correct digits, even from extended sums.
        assert_allclose(model.slopes, expected.coef[1:], rtol=1e-12)
        assert_allclose(model.std_err[1:], expected.std_err[1:], rtol=1e-9, atol=1e-17)


@pytest.mark.parametrize("seed", range(25))
def test_fit_weighted_slopes_per_level_far_from_zero_are_accurate(seed):
    rng = np.random.default_rng(seed)
    x, y, weights, g = (
        2000 + rng.normal(size=300).round(2),
        2000 + rng.normal(size=300),
        rng.uniform(0.1, 3, 300),
        np.arange(300) % 2,
    )
    model = lw.fit("y ~ x:C(g)", {"x": x, "y": y, "g": g}, weights=weights)
    assert_accuracy_promise(
        model, exact.Solution(exact.compute_gram([np.ones(300), x * (1 - g), x * g, y], weights), 300)
    )


def test_fit_levels_of_different_magnitude_is_accurate_or_raises():
    rng, g = np.random.default_rng(12), np.array(list("abc") * 100)
    table = pl.DataFrame(
        {
            "g": g,
            "x": rng.normal(size=300) * np.where(g == "a", 1e6, 0.01) + (g == "a") * 1e7,
            "y": rng.normal(size=300),
        }
    )
    model, small_level = lw.fit("y ~ 0 + g + g:poly(x, 2)", table), table.filter(g="b")
    assert_allclose(model.predict(small_level), lw.fit("y ~ poly(x, 2)", small_level).predict(small_level), atol=1e-10)
    distant_levels = table.with_columns(x=rng.normal(size=300) + np.select([g == "a", g == "b"], [1e9, 5e9], 3e9))
    with raises_error(lw.DataError, "level_exhausts_precision", match="each level separately with by="):
        lw.fit("y ~ 0 + g + g:poly(x, 2)", distant_levels)
