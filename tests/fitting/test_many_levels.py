"""Categories with hundreds of levels."""

import numpy as np
import polars as pl
import pytest
from flint import fmpq_mat
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise import limits
from leastwise.fitting import precision
from leastwise.solvers.solution import Status
from tests.support import exact
from tests.support.assertions import raises_error
from tests.support.datasets import create_collinear_table_with_many_levels

pytestmark = pytest.mark.filterwarnings("error::leastwise.LeastwiseWarning")


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ g + x + h", "y ~ 0 + g + x", "y ~ x + g + x:h"])
def test_fit_600_levels_matches_dense_solve(formula):
    rng = np.random.default_rng(0)
    g, h, x = np.arange(2400) % 600, rng.integers(0, 4, 2400), rng.standard_normal(2400)
    table = pl.DataFrame({"g": [f"{level:03}" for level in g], "h": h.astype(str), "x": x + g % 5})
    table = table.with_columns(y=pl.col("x") + g % 7 + h + rng.standard_normal(2400))
    model = lw.fit(formula, table)

    def build_column(term):
        name, _, level = term.removesuffix("]").partition("[")
        return (table[name] == level if level else table[name]).to_numpy() if name != "Intercept" else np.ones(2400)

    X = np.column_stack([np.prod([build_column(part) for part in term.split(":")], axis=0) for term in model.terms])
    expected, (rss,), *_ = np.linalg.lstsq(X, table["y"].to_numpy())
    assert model.coef == pytest.approx(expected, abs=1e-10)
    assert_allclose(model.cov, np.linalg.inv(X.T @ X) * rss / model.df_residual, rtol=0, atol=1e-10)
    is_level = np.char.startswith(model.terms, "g[")
    restricted_rss = np.linalg.lstsq(X[:, ~is_level], table["y"].to_numpy())[1][0]
    term_test = model.term_tests().filter(term="g").row(0, named=True)
    assert term_test["f_statistic"] == pytest.approx(
        (restricted_rss - rss) / is_level.sum() / (rss / model.df_residual), rel=1e-10
    )


def test_term_test_many_levels_beside_dropped_interacting_term_matches_lstsq():
    rng, g = np.random.default_rng(0), np.arange(2400) % 300
    x, z = rng.normal(50, 1, 2400), rng.normal(size=300)[g]
    y = x * z + rng.normal(size=2400)
    model = lw.fit("y ~ g + x*z", {"g": g.astype(str), "x": x, "z": z, "y": y})
    restricted_rss, full_rss = (
        np.linalg.lstsq(np.column_stack([leading_columns, x, x * z]), y)[1][0]
        for leading_columns in (np.ones(2400), np.eye(300)[g])
    )
    assert model.term_tests()["f_statistic"][0] == pytest.approx(
        (restricted_rss - full_rss) / 299 / (full_rss / 2098), rel=1e-7
    )


@pytest.mark.parametrize("seed", range(2))
def test_refinement_collinear_pair_is_accurate_without_extended_solve(seed, monkeypatch):
    table, results = create_collinear_table_with_many_levels(seed), []
    refine = precision.refine_solutions
    monkeypatch.setattr(
        precision, "refine_solutions", lambda *arguments: results.append(refine(*arguments)) or results[-1]
    )
    model = lw.fit("y ~ x + z + g", table)
    assert results[-1].status == Status.OK
    indicators = np.array(table["g"])[:, None] == np.unique(table["g"])[1:]
    columns = np.column_stack([np.ones(3000), table["x"], table["z"], indicators, table["y"]]).astype(np.int64)
    expected = exact.Solution(fmpq_mat((columns.T @ columns).tolist()), 3000)
    assert 10 <= model.digits <= expected.count_correct_digits(model.coef)
    assert model.std_err == pytest.approx(expected.std_err, rel=1e-9)


def test_extended_solve_over_memory_limit_raises(monkeypatch):
    table = create_collinear_table_with_many_levels(0)
    monkeypatch.setattr(limits, "get_memory_limit", lambda: 20 * 8 * 262**2)
    with raises_error(lw.LeastwiseError, "insufficient_memory", match=r"262 terms, which are dependent.*fewer levels"):
        lw.fit("y ~ x + z + g", table | {"z": np.arange(3000) % 260})
