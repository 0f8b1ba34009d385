"""The rank decision allows for the rounding error that the input carries, and no more."""

import numpy as np
import pytest

import leastwise as lw

pytestmark = pytest.mark.filterwarnings("error::leastwise.LeastwiseWarning")


@pytest.mark.parametrize("row_count", [40, 3000, 200_000])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_rank_decimal_identity_is_dependent_unless_off_by_one_cent(row_count, dtype):
    rng = np.random.default_rng(5)
    revenue, cost = rng.integers(10**4, 10**5, (2, row_count))
    cost = revenue - cost // 100
    columns = {"revenue": revenue, "cost": cost, "profit": revenue - cost}
    table = {name: (cents / 100).astype(dtype) for name, cents in columns.items()} | {"y": rng.normal(size=row_count)}
    assert lw.fit("y", table).dropped_terms == {"profit": "profit = revenue - cost"}
    table["profit"] = ((revenue - cost + rng.integers(0, 2, row_count)) / 100).astype(dtype)
    assert lw.fit("y", table).rank == 4


def test_rank_float32_is_exact_only_for_small_integers():
    rng = np.random.default_rng(10)
    large, mostly_integers = (
        rng.uniform(2e7, 9e7, (2, 5000)),
        rng.integers(0, 10**5, (2, 5000)) + np.outer([0.37, 0.11], np.arange(5000) % 1000 == 1),
    )
    for a, b in (large.astype(np.float32), mostly_integers.astype(np.float32)):
        assert lw.fit(np.column_stack([a, b, a + b]), rng.normal(size=5000)).rank == 3
    integers = (16_000_000 + rng.integers(0, 3, 5000)).astype(np.float32)
    assert lw.fit(integers, rng.normal(size=5000)).rank == 2


@pytest.mark.parametrize("row_count", [50, 5000])
@pytest.mark.parametrize(
    "right_side",
    [
        "length + I(end - start)",
        "length + I(later - start)",
        "log(p) + log(q) + log(pq)",
        "length + sin(3.141592653589793 * month)",
    ],
)
def test_rank_computed_term_inherits_rounding_error(right_side, row_count):
    rng = np.random.default_rng(11)
    start, length, (p, q) = (
        rng.uniform(1e5, 2e5, row_count).round(2),
        rng.uniform(1, 9, row_count).round(2),
        rng.normal(1, 1e-3, (2, row_count)),
    )
    table = {"start": start, "length": length, "end": (start + length).round(2), "later": (start + 0.1).round(2)}
    model = lw.fit(
        f"y ~ {right_side}",
        table | {"p": p, "q": q, "pq": p * q, "month": np.arange(row_count) % 12, "y": rng.normal(size=row_count)},
    )
    assert list(model.dropped_terms) == model.terms[-1:]
