"""Every source, backend, precision and covariance against exact rational arithmetic.

The backend and precision are forced here. test_precision_thresholds.py tests how they are chosen.
"""

import itertools
from typing import NamedTuple

import dask
import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import leastwise as lw
from leastwise.fitting import plan, precision
from tests.support import exact
from tests.support.spies import FitTrace

pytestmark = pytest.mark.filterwarnings("error::leastwise.LeastwiseWarning")

ROW_COUNT = 601  # several of the Numba kernels' chunks, and an incomplete one
FORMULA = "y ~ x1 + x2 + x3 + x4"
ARRAY_CONVERTERS = {"c_array": np.ascontiguousarray, "fortran_array": np.asfortranarray, "sparse": sparse.csr_array}
SOURCES = [*ARRAY_CONVERTERS, "polars", "pandas", "csv", "parquet", "dask"]
COVARIANCES = ["classical", "hc1", "hc3", "clustered"]
IMPOSSIBLE_CELLS = {
    ("sparse", "numba", "float64"): "the sparse kernel can't shift its columns, so it always sums in extended precision"
}
CELLS = [
    cell
    for cell in itertools.product(SOURCES, ["numpy", "numba"], ["float64", "extended"])
    if cell not in IMPOSSIBLE_CELLS
]


class Problem(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    clusters: np.ndarray
    solution: exact.Solution
    std_errs: dict[str, np.ndarray]  # for each covariance


@pytest.fixture(scope="module")
def problem():
    """Return integer-valued, correlated features with many zeros, and heteroskedastic, clustered errors."""
    rng = np.random.default_rng(0)
    X = rng.integers(-1000, 3000, (ROW_COUNT, 4)) * (rng.random((ROW_COUNT, 4)) < 0.6)
    X[:, 1] += 2 * X[:, 0]
    clusters = rng.integers(0, 40, ROW_COUNT)
    errors = rng.normal(size=ROW_COUNT) * (100 + np.abs(X[:, 2])) + 500 * rng.normal(size=40)[clusters]
    X, y = X.astype(float), np.rint(7000 + X @ [3, -2, 5, 1] + errors)
    solution = exact.solve_integer_problem(X, y)
    robust_std_errs = {kind: exact.compute_robust_std_err(X, y, kind, clusters) for kind in COVARIANCES[1:]}
    return Problem(X, y, clusters, solution, {"classical": solution.std_err} | robust_std_errs)


def fit_source(problem, source, covariance, directory):
    options = {} if covariance == "clustered" else {"se": covariance}
    if source in ARRAY_CONVERTERS:
        options = options or {"cluster": problem.clusters}
        return lw.fit(ARRAY_CONVERTERS[source](problem.X), problem.y, **options)
    data = pl.DataFrame(problem.X, ["x1", "x2", "x3", "x4"]).with_columns(y=problem.y, cluster=problem.clusters)
    if source in ("csv", "parquet"):
        getattr(data, f"write_{source}")(path := directory / f"data.{source}")
        data = path
    elif source == "pandas":
        data = data.to_pandas()
    elif source == "dask":
        data = dd.from_pandas(data.to_pandas(), npartitions=3)
    with dask.config.set(scheduler="synchronous"):  # so that the spies see the calls
        return lw.fit(FORMULA, data, **(options or {"cluster": "cluster"}))


def force_plan(monkeypatch, backend, sum_precision):
    monkeypatch.setattr(plan, "choose_backend", lambda *_: backend)
    monkeypatch.setattr(precision, "_needs_extended_sums", lambda _: sum_precision == "extended")


@pytest.mark.parametrize("covariance", COVARIANCES)
@pytest.mark.parametrize(("source", "backend", "sum_precision"), CELLS)
def test_fit_forced_plan_matches_exact_arithmetic(
    source, backend, sum_precision, covariance, problem, tmp_path, monkeypatch
):
    force_plan(monkeypatch, backend, sum_precision)
    trace = FitTrace(monkeypatch)
    model = fit_source(problem, source, covariance, tmp_path)

    # HC1 and HC3 accumulate again, weighted by the squared residuals. Cluster scores need no backend.
    robust_passes = [f"{backend} {sum_precision} pass"] * covariance.startswith("hc")
    assert trace.get_steps(ROW_COUNT) == [f"{backend} {sum_precision} pass", f"{sum_precision} solve", *robust_passes]
    correct_digits = problem.solution.count_correct_digits(model.coef)
    assert 10 <= model.digits <= correct_digits
    # The extended tolerance is a few roundings of the result. Robust errors come from float64 residuals.
    tolerance = 1e-15 if sum_precision == "extended" else 1e-10
    assert_allclose(model.coef, problem.solution.coef, rtol=tolerance)
    assert_allclose(model.std_err, problem.std_errs[covariance], rtol=tolerance if covariance == "classical" else 1e-10)


@pytest.mark.parametrize(("source", "backend", "sum_precision"), IMPOSSIBLE_CELLS)
def test_fit_impossible_cell_runs_in_extended_precision(source, backend, sum_precision, problem, tmp_path, monkeypatch):
    force_plan(monkeypatch, backend, sum_precision)
    trace = FitTrace(monkeypatch)
    fit_source(problem, source, "classical", tmp_path)
    assert trace.get_steps(ROW_COUNT) == [f"{backend} extended pass", "extended solve"]
