"""The thresholds of `choose_backend` that would take millions of rows to reach through a fit."""

from types import SimpleNamespace

import pytest

import leastwise as lw
from leastwise.fitting.plan import choose_backend
from leastwise.linalg.double_double import Precision
from leastwise.models import get_results
from tests.support.datasets import create_table


def create_spec(formula, **options):
    return get_results(lw.fit(formula, create_table(), **options))[0].spec


@pytest.mark.parametrize(
    ("formula", "options", "precision", "max_numpy_rows"),
    [
        ("y ~ x + z", {}, Precision.FLOAT64, 300_000_000),
        ("y ~ x + x^2 + x^3", {}, Precision.FLOAT64, 100_000_000),
        ("y ~ x + z + g", {}, Precision.FLOAT64, 9_677_419),
        ("y ~ x + z", {"by": "g"}, Precision.EXTENDED, 1_838_235),
    ],
    ids=["linear", "powers", "category", "groups"],
)
def test_choose_backend_file_is_numba_above_row_threshold(formula, options, precision, max_numpy_rows):
    spec = create_spec(formula, **options)
    sources = [
        SimpleNamespace(row_count=row_count, is_in_memory=False, nonzero_count=None)
        for row_count in (max_numpy_rows, max_numpy_rows + 1)
    ]
    assert [choose_backend(spec, source, precision) for source in sources] == ["numpy", "numba"]


@pytest.mark.parametrize(("formula", "expected"), [("y ~ x + z", "numba"), ("y ~ x * z", "numpy")])
def test_choose_backend_large_sparse_matrix_is_numba_without_products(formula, expected):
    source = SimpleNamespace(row_count=10**7, is_in_memory=True, nonzero_count=10**6)
    assert choose_backend(create_spec(formula), source, Precision.FLOAT64) == expected
