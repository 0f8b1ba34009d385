"""The backends agree with each other and with exact arithmetic. test_simd_widths.py runs these at each width."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import leastwise as lw
from leastwise.backends import get_backend
from leastwise.backends.protocol import GroupedSumSpec, MonomialSpec, SumRequest, Variables
from leastwise.fitting import matrix_free
from leastwise.linalg.double_double import Precision, to_float64


@pytest.mark.parametrize(
    ("is_extended", "is_weighted", "column_count"), list(itertools.product([False, True], [False, True], [3, 11, 150]))
)
def test_accumulate_backends_agree(is_extended, is_weighted, column_count):
    rng = np.random.default_rng(8)
    X = rng.normal(size=(1003, column_count)) + 3
    X[[5, 900], [2, 0]] = np.nan, np.inf
    panels = [X, np.asfortranarray(X[:, :2]).astype(np.float32), rng.integers(0, 9, (2006, 9), dtype=np.int32)[::-2]]
    weights = rng.random(1003) - 0.01 if is_weighted else None
    monomials = MonomialSpec(
        np.full(column_count + 11, 2.9),
        np.full(column_count + 11, 0.5),
        np.array([1, column_count + 12]),
        np.array([1, 2]),
    )
    grouped_sums = [GroupedSumSpec(rng.integers(0, 5, 1003), (5,), np.array([0, 2]), np.arange(14))]
    skip_masks = [np.arange(1003) == 77 for _ in range(2)]
    numpy_sums, numba_sums = (
        get_backend(name).accumulate(
            Variables(panels),
            weights,
            skip_masks[index],
            SumRequest(monomials, Precision.EXTENDED if is_extended else Precision.FLOAT64, grouped_sums),
        )
        for index, name in enumerate(("numpy", "numba"))
    )
    assert skip_masks[0].tolist() == skip_masks[1].tolist()
    assert skip_masks[0][[5, 77, 900]].all()
    assert (numpy_sums.minimum.tolist(), numpy_sums.maximum.tolist()) == (
        numba_sums.minimum.tolist(),
        numba_sums.maximum.tolist(),
    )
    norms = np.sqrt(to_float64(numpy_sums.gram).diagonal())
    assert (
        np.abs(to_float64(numpy_sums.gram - numba_sums.gram))
        <= (numpy_sums.relative_error + numba_sums.relative_error) * np.outer(norms, norms)
    ).all()
    assert (
        np.abs(to_float64(numpy_sums.grouped_sums[0] - numba_sums.grouped_sums[0])).max()
        <= numpy_sums.relative_error * norms.max() ** 2
    )


@pytest.mark.parametrize("seed", range(6))
def test_accumulate_extended_identical_rows_stay_within_error_bound(seed):
    """Identical rows are the worst case, because all rounding errors have the same sign."""
    rng, row_count = np.random.default_rng(seed), 100_000
    values = rng.uniform(0.1, 10, (1, 6))
    monomials, zero_codes = (
        MonomialSpec(rng.normal(size=6), np.ones(6), *[np.zeros(0, dtype=np.int64)] * 2),
        np.zeros(row_count, dtype=np.int64),
    )
    grouped_sum = GroupedSumSpec(zero_codes, (1,), np.arange(7), np.arange(7))
    row = np.array(
        [1, *(Fraction(value) - Fraction(shift) for value, shift in zip(values[0], monomials.shifts, strict=True))]
    )
    to_fractions = np.vectorize(Fraction, otypes=[object])
    sums = get_backend("numba" if seed else "numpy").accumulate(
        Variables([values.repeat(row_count, axis=0)]),
        None,
        zero_codes > 0,
        SumRequest(monomials, Precision.EXTENDED, [grouped_sum]),
    )
    for actual in (sums.gram, sums.grouped_sums[0][0]):
        assert (
            np.abs((to_fractions(actual.hi) + to_fractions(actual.lo)) / (np.outer(row, row) * row_count) - 1).max()
            < sums.relative_error
        )


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64, np.int32])
@pytest.mark.parametrize("column_count", [1, 5, 11])
def test_accumulate_integer_values_any_layout_is_exact(column_count, dtype, order):
    rng = np.random.default_rng(0)
    integers = rng.integers(-1000, 1000, (8461, column_count))  # enough chunks for a flush, and an incomplete one
    no_products = np.zeros(0, dtype=np.int64)
    monomials = MonomialSpec(np.full(column_count, 3.0), np.full(column_count, 2.0), no_products, no_products)
    columns = np.column_stack([np.ones(8461, dtype=np.int64), 2 * (integers - 3)])
    for precision in Precision:
        sums = get_backend("numba").accumulate(
            Variables([integers.astype(dtype, order)]),
            None,
            np.zeros(8461, dtype=bool),
            SumRequest(monomials, precision),
        )
        assert_array_equal(to_float64(sums.gram), columns.T @ columns)
        assert_array_equal([sums.minimum, sums.maximum], [integers.min(axis=0), integers.max(axis=0)])


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("missing_row", [None, 5, 1002])
def test_predict_integer_values_is_exact_and_reports_missing_value(missing_row, order, backend):
    rng = np.random.default_rng(0)
    X, coefficients = rng.integers(-100, 100, (1003, 11)).astype(float, order), rng.integers(1, 9, 14).astype(float)
    if missing_row is not None:
        X[missing_row, 4] = np.nan
    monomials = MonomialSpec(np.full(11, 3.0), np.full(11, 0.5), np.array([1, 12]), np.array([1, 2]))
    shifted, predictions = (X - 3) * 0.5, np.empty(1003)
    columns = np.column_stack([np.ones(1003), shifted, shifted[:, 0] ** 2, shifted[:, 0] ** 2 * shifted[:, 1]])
    is_finite = get_backend(backend).predict(Variables([X]), monomials, coefficients, predictions)
    assert is_finite == (missing_row is None)
    assert_array_equal(predictions, columns @ coefficients)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_matrix_free_dense_product_matches_lstsq(dtype, monkeypatch):
    monkeypatch.setattr(matrix_free, "MAX_MOMENT_FEATURES", 0)
    rng = np.random.default_rng(0)
    X = rng.normal(3, 1, (301, 19)).astype(dtype)  # no width divides the column count
    y = X @ rng.normal(size=19) + rng.normal(size=301)
    model = lw.fit(X, y)
    assert model.rank is None
    assert_allclose(model.coef, np.linalg.lstsq(np.column_stack([np.ones(301), X]), y)[0], rtol=0, atol=1e-6)
