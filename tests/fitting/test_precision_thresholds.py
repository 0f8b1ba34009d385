"""The path that a fit takes on each side of each threshold in fitting/plan.py and fitting/precision.py.

Nothing is forced, and every fit is compared with exact arithmetic. The sizes are literals, so that moving a
threshold fails a test. Two features make four monomials: the constant, the features and the target.
"""

import io
import sys

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from tests.support import exact
from tests.support.assertions import assert_accuracy_promise
from tests.support.datasets import create_collinear_table_with_many_levels
from tests.support.spies import FitTrace

pytestmark = pytest.mark.filterwarnings("error::leastwise.LeastwiseWarning")

NUMPY_FLOAT64 = ["numpy float64 pass", "float64 solve"]
NUMBA_FLOAT64 = ["numba float64 pass", "float64 solve"]
NUMPY_EXTENDED = ["numpy extended pass", "extended solve"]
NUMBA_EXTENDED = ["numba extended pass", "extended solve"]
TRIAL = ["numpy float64 sample", "float64 solve"]

ILL_CONDITIONED = {"condition_number": 2**12}
NEAR_PERFECT = {"noise": 2**-13}


def create_arrays(row_count, feature_count=2, condition_number=1, noise=1.0):
    """Return integer-valued X and y. x2 is x1 plus a term `condition_number` times smaller; `noise` is relative too."""
    rng, scale = np.random.default_rng(0), 2**16
    X = rng.uniform(-scale, scale, (row_count, feature_count))
    if condition_number > 1:
        X[:, 1] = X[:, 0] + X[:, 1] / condition_number
    X = np.rint(X)
    return X, np.rint(X @ (1 + np.arange(feature_count) % 3) + scale * (2 + noise * rng.uniform(-1, 1, row_count)))


def write_parquet(directory, X, y):
    pl.DataFrame(X).with_columns(y=y).write_parquet(directory / "data.parquet", compression="uncompressed")
    return directory / "data.parquet"


@pytest.fixture
def trace(monkeypatch):
    return FitTrace(monkeypatch)


@pytest.fixture
def assert_fit(trace):
    def assert_steps_and_accuracy(model, X, y, expected_steps):
        assert trace.get_steps(len(y)) == expected_steps
        is_used = ~np.isnan(y)
        assert_accuracy_promise(model, exact.solve_integer_problem(X[is_used], y[is_used]))
        if expected_steps[-1] in ("extended solve", "refinement"):
            assert model.digits == 13

    return assert_steps_and_accuracy


@pytest.mark.parametrize(
    ("row_count", "options", "expected_steps"),
    [
        (2**17 - 1, {}, NUMPY_FLOAT64),
        (2**17, {}, NUMBA_FLOAT64),
        (2**15 - 1, ILL_CONDITIONED, NUMPY_FLOAT64 + NUMPY_EXTENDED),
        (2**15, ILL_CONDITIONED, NUMPY_FLOAT64 + NUMBA_EXTENDED),
    ],
)
def test_backend_in_memory_is_numba_from_row_threshold(row_count, options, expected_steps, assert_fit):
    X, y = create_arrays(row_count, **options)
    assert_fit(lw.fit(X, y), X, y, expected_steps)


@pytest.mark.parametrize(("row_count", "expected_steps"), [(3_676_470, NUMPY_EXTENDED), (3_676_471, NUMBA_EXTENDED)])
def test_backend_for_file_is_numba_from_row_threshold(row_count, expected_steps, assert_fit, tmp_path):
    X, y = create_arrays(row_count, **ILL_CONDITIONED)
    assert_fit(lw.fit("y", write_parquet(tmp_path, X, y)), X, y, TRIAL + expected_steps)


@pytest.mark.parametrize(
    ("row_count", "condition_number", "expected_steps"),
    [(256, 1, NUMPY_FLOAT64), (256, 24, NUMPY_FLOAT64 + NUMPY_EXTENDED), (257, 24, NUMPY_FLOAT64)],
)
def test_few_rows_require_all_float64_digits(row_count, condition_number, expected_steps, assert_fit):
    X, y = create_arrays(row_count, condition_number=condition_number)
    assert_fit(lw.fit(X, y), X, y, expected_steps)


@pytest.mark.parametrize(("row_count", "expected_steps"), [(12_500, NUMPY_EXTENDED), (12_501, TRIAL + NUMPY_FLOAT64)])
def test_cheap_file_starts_in_extended_precision(row_count, expected_steps, assert_fit, tmp_path):
    X, y = create_arrays(row_count)
    assert_fit(lw.fit("y", write_parquet(tmp_path, X, y)), X, y, expected_steps)


def test_stream_above_cheap_size_starts_in_extended_precision(assert_fit, monkeypatch):
    X, y = create_arrays(20_000)
    content = pl.DataFrame(X).with_columns(y=y).write_csv().encode()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert_fit(lw.fit("y", "-"), X, y, NUMPY_EXTENDED)


def test_groups_start_with_extended_sums(trace):
    X, y = create_arrays(2000)
    models = lw.fit(X, y, by=np.arange(2000) % 2)
    assert trace.get_steps(2000) == ["numpy extended pass", "float64 solve"]
    for key in (0, 1):
        assert_accuracy_promise(models[key], exact.solve_integer_problem(X[key::2], y[key::2]))


@pytest.mark.parametrize(
    ("term_count", "condition_number", "expected_solves"),
    [(32, 56, ["extended solve"]), (33, 56, ["float64 solve"]), (33, 256, ["float64 solve", "extended solve"])],
)
def test_few_terms_skip_float64_solve_of_extended_sums(term_count, condition_number, expected_solves, assert_fit):
    X, y = create_arrays(2000, term_count - 1, condition_number)
    assert_fit(lw.fit(X, y), X, y, [*NUMPY_FLOAT64, "numpy extended pass", *expected_solves])


@pytest.mark.parametrize(("term_count", "last_step"), [(255, "extended solve"), (256, "refinement")])
def test_many_terms_refine_instead_of_extended_solve(term_count, last_step, assert_fit):
    table = create_collinear_table_with_many_levels(0, level_count=term_count - 2)
    indicators = np.array(table["g"])[:, None] == np.unique(table["g"])[1:]
    X, y = np.column_stack([table["x"], table["z"], indicators]), table["y"]
    assert_fit(
        lw.fit("y ~ x + z + g", table), X, y, [*NUMPY_FLOAT64, "numpy extended pass", "float64 solve", last_step]
    )


@pytest.mark.parametrize(
    ("row_count", "options", "expected_steps"),
    [
        (204_799, ILL_CONDITIONED, NUMBA_FLOAT64 + NUMBA_EXTENDED),
        (204_800, ILL_CONDITIONED, TRIAL + NUMBA_EXTENDED),
        (204_800, {}, TRIAL + NUMBA_FLOAT64),
        (204_800, NEAR_PERFECT, TRIAL + NUMBA_FLOAT64),  # the RSS is then measured from the residuals
    ],
)
def test_trial_in_memory_runs_from_row_threshold(row_count, options, expected_steps, assert_fit):
    X, y = create_arrays(row_count, **options)
    assert_fit(lw.fit(X, y), X, y, expected_steps)


@pytest.mark.parametrize("options", [ILL_CONDITIONED, NEAR_PERFECT])
def test_trial_on_file_avoids_float64_pass(options, assert_fit, tmp_path):
    X, y = create_arrays(12_501, **options)
    assert_fit(lw.fit("y", write_parquet(tmp_path, X, y)), X, y, TRIAL + NUMPY_EXTENDED)


@pytest.mark.parametrize(
    ("usable_row_count", "expected_steps"),
    [(255, ["numpy float64 sample", *NUMPY_FLOAT64, *NUMPY_EXTENDED]), (256, TRIAL + NUMPY_EXTENDED)],
)
def test_trial_with_few_usable_sample_rows_is_not_solved(usable_row_count, expected_steps, assert_fit, tmp_path):
    X, y = create_arrays(12_501, **ILL_CONDITIONED)
    y[usable_row_count:6000] = np.nan  # a file's sample is its first rows
    assert_fit(lw.fit("y", write_parquet(tmp_path, X, y)), X, y, expected_steps)


@pytest.mark.parametrize(
    ("options", "expected_steps"),
    [
        ({"condition_number": 32}, NUMPY_FLOAT64),
        ({"condition_number": 48}, NUMPY_FLOAT64 + NUMPY_EXTENDED),
        ({"noise": 2**-6}, NUMPY_FLOAT64),
        ({"noise": 2**-7}, NUMPY_FLOAT64 + NUMPY_EXTENDED),
    ],
    ids=["coefficients inside", "coefficients outside", "rss inside", "rss outside"],
)
def test_error_bound_outside_float64_accumulates_again(options, expected_steps, assert_fit):
    X, y = create_arrays(2000, **options)
    assert_fit(lw.fit(X, y), X, y, expected_steps)


@pytest.mark.parametrize(
    ("value", "expected_steps"),
    [
        (1e120, NUMPY_FLOAT64),
        (1e130, ["numpy float64 pass", *NUMPY_EXTENDED]),
        (1e-120, NUMPY_FLOAT64),
        (1e-130, ["numpy float64 pass", *NUMPY_EXTENDED]),
    ],
)
def test_squares_outside_safe_range_accumulate_again(value, expected_steps, trace):
    X, y = create_arrays(2000)
    X[:, 1] = value * (np.arange(2000) == 1)  # a row outside the sample, so the first pass doesn't scale it
    model = lw.fit(X, y)
    assert trace.get_steps(2000) == expected_steps
    assert_accuracy_promise(model, exact.Solution(exact.compute_gram([np.ones(2000), *X.T, y]), 2000))


@pytest.mark.parametrize(("slope", "last_step"), [(2**4, "numpy extended pass"), (2**20, "extended sandwich")])
def test_robust_covariance_outside_float64_uses_extended_residuals(slope, last_step, trace):
    X, _ = create_arrays(600)
    y = slope * X.sum(axis=1) + np.random.default_rng(1).integers(-1000, 1000, 600)
    model = lw.fit(X, y, se="hc1")
    steps = trace.get_steps(600)
    assert (steps[:5], steps[-1]) == ([*NUMPY_FLOAT64, *NUMPY_EXTENDED, "numpy extended pass"], last_step)
    assert_allclose(model.std_err, exact.compute_robust_std_err(X, y, "hc1"), rtol=1e-9)
