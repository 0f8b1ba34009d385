"""One table of tests over every solver."""

import io
import sys

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import leastwise as lw
from tests.support.datasets import create_unscaled_arrays

X, Y = create_unscaled_arrays()
TABLE = pl.DataFrame(X, schema=["x1", "x2", "x3"]).with_columns(y=Y)


@pytest.fixture(params=["arrays", "sparse", "polars", "pandas", "arrow", "csv", "parquet", "stdin", "dask"])
def fit_arguments(request, tmp_path, monkeypatch):
    if request.param in ("csv", "parquet"):
        getattr(TABLE, f"write_{request.param}")(path := tmp_path / f"table.{request.param}")
        return "y", path
    if request.param == "stdin":
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(TABLE.write_csv().encode()))))
        return "y", "-"
    if request.param == "dask":
        import dask.array

        return dask.array.from_array(X, (70, 2)), Y
    tables = {"polars": TABLE, "pandas": TABLE.to_pandas(), "arrow": TABLE.to_arrow()}
    return (
        ("y", tables[request.param])
        if request.param in tables
        else (sparse.csr_array(X) if request.param == "sparse" else X, Y)
    )


@pytest.mark.parametrize("solver", ["auto", "normal", "descent", "cg"])
def test_solver_any_source_matches_lstsq(fit_arguments, solver):
    model = lw.fit(*fit_arguments, solver=solver)
    assert_allclose(model.coef, np.linalg.lstsq(np.column_stack([np.ones(200), X]), Y)[0], rtol=1e-7)
    assert model.solver == solver.replace("auto", "normal")
    assert model.digits >= 8


@pytest.mark.parametrize("solver", ["descent", "cg"])
@pytest.mark.parametrize("separation", [1e-1, 1e-3, 1e-5])
def test_default_stop_correlated_features_reaches_8_digits(solver, separation):
    x = np.column_stack([X[:, 1], X[:, 1] + separation * 100 * X[:, 2]])
    model, expected = lw.fit(x, Y, solver=solver), lw.fit(x, Y)
    error = np.abs(model.slopes - expected.slopes).max() / np.abs(expected.slopes).max()
    assert 8 <= model.digits <= -np.log10(max(error, 1e-16))


@pytest.mark.parametrize("solver", ["descent", "cg"])
def test_default_stop_large_target_mean_does_not_stop_early(solver):
    x = X[:, 1:] * [1, 100]
    y = 1.7e9 + x.sum(axis=1) + Y / 1e5
    assert_allclose(lw.fit(x, y, solver=solver).predict(x), lw.fit(x, y).predict(x), rtol=0, atol=3e-4)
