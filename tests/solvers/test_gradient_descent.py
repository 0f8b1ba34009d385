import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import leastwise as lw
from tests.support.assertions import raises_error
from tests.support.datasets import create_unscaled_arrays
from tests.support.oracles import run_textbook_descent

X, Y = create_unscaled_arrays()


@given(
    st.integers(0, 2**32),
    st.sampled_from(["std", "sample-std", "range", "none"]),
    st.booleans(),
    st.booleans(),
    st.integers(0, 250),
)
def test_descent_iterates_match_textbook_descent(seed, scale, has_intercept, is_weighted, iteration_count):
    rng = np.random.default_rng(seed)
    a, b, g = rng.normal(size=40), rng.uniform(1, 2, 40), np.arange(40) % 2
    table = {"a": a, "b": b, "g": np.where(g, "q", "p"), "y": rng.normal(size=40) + a}
    levels = [g] if has_intercept else [1 - g, g]
    columns = np.column_stack([a**2, a, np.sqrt(b), *levels, a * g])
    weights, start = rng.uniform(0.5, 2, 40) if is_weighted else None, rng.normal(size=6)
    formula = f"y ~ {int(has_intercept)} + a^2 + a + sqrt(b) + g + a:g"
    alpha = 0.9 * lw.ladder(formula, table, weights=weights, scale=scale, max_iter=0).max_stable_alpha
    solver = lw.GradientDescent(alpha=alpha, scale=scale, max_iter=iteration_count, tol=0, start=start)
    model = lw.fit(formula, table, weights=weights, solver=solver)
    theta, costs, fitted = run_textbook_descent(
        columns, table["y"], alpha, iteration_count, scale, has_intercept, weights, start
    )
    assert_allclose(model.descent.theta_scaled, theta, atol=1e-10)
    assert_allclose(model.descent.costs, costs, rtol=1e-10)
    assert_allclose([model.predict(table), columns @ model.slopes + model.intercept], [fitted] * 2, atol=1e-9)
    assert model.cost == pytest.approx(costs[-1], rel=1e-10)


def test_descent_closed_form_iterates_match_textbook_descent():
    x = np.column_stack([X[:, 1], X[:, 1] + X[:, 2]])
    theta, costs, _ = run_textbook_descent(x, Y, 0.9, 25_001)
    descent = lw.fit(x, Y, solver="descent", alpha=0.9, max_iter=25_001, tol=0).descent
    assert_allclose(descent.theta_scaled, theta, rtol=1e-9)
    assert_allclose(descent.costs, np.array(costs)[descent.steps], rtol=1e-9)
    assert descent.steps[-1] == descent.iterations == 25_001
    assert len(descent.costs) <= 10_001
    decreases = -np.diff(costs)
    for iteration in (700, 10_050, 20_000):
        stopped = lw.fit(x, Y, solver="descent", alpha=0.9, min_decrease=decreases[iteration - 2 : iteration].mean())
        assert stopped.descent.iterations == iteration


def test_default_stop_is_independent_of_units():
    assert len({lw.fit(X * unit, Y * unit**2, solver="descent").descent.iterations for unit in (1e-6, 1, 1e6)}) == 1


def test_min_decrease_stop_reports_distance_from_solution():
    model, expected = lw.fit(X, Y / 1e6, solver="descent", alpha=0.01, min_decrease=1e-3), lw.fit(X, Y / 1e6)
    costs = model.descent.costs
    assert costs[-2] - costs[-1] < 1e-3 <= costs[-3] - costs[-2]
    distance = float(re.search(r"([\d.]+)% from the exact", " ".join(model.notes))[1])
    assert distance == pytest.approx(
        100 * np.abs(model.standardised - expected.standardised)[1:].max() / np.abs(expected.standardised[1:]).max(),
        rel=0.02,
    )


def test_descent_divergence_error_suggests_stable_alpha():
    with raises_error(lw.ConvergenceError, "descent_diverged") as error_info:
        lw.fit(X, Y, solver="descent", alpha=3, min_decrease=1e-3)
    model = lw.fit(X, Y, solver="descent", alpha=float(re.search(r"alpha=([\d.]+)", str(error_info.value))[1]))
    assert model.descent.converged
    assert model.descent.max_stable_alpha == pytest.approx(2 / np.linalg.eigvalsh(np.corrcoef(X.T))[-1])


def test_descent_small_alpha_or_unscaled_features_are_reported():
    assert any("progress is slow" in note for note in lw.fit(X, Y, solver="descent", alpha=1e-3).notes)
    notes = " ".join(lw.fit(X, Y, solver="descent", scale="none", max_iter=5).notes)
    assert re.findall(r"x\d(?= \()", notes) == ["x1", "x2", "x3"]
    with raises_error(lw.ConvergenceError, "descent_not_converged", match=r"scale=.std"):
        lw.fit(X * [1e4, 1, 1e-4], Y, solver="descent", scale="none")


def test_descent_random_start_is_seeded():
    def get_start(seed):
        return lw.fit(X, Y, solver="descent", start="random", seed=seed, max_iter=0).descent.theta_scaled

    assert get_start(1) == get_start(1) != get_start(2)
