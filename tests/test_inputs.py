"""The types of input that `fit` accepts, and the errors for invalid ones."""

import re
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import leastwise as lw
from tests.support.assertions import raises_error
from tests.support.datasets import create_integer_arrays

X, Y, WEIGHTS = create_integer_arrays()
CONVERTERS = {
    "list": lambda x: x.tolist(),
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(np.repeat(x, 2, 0), 3, 1)[::2, ::3],
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "big-endian": lambda x: x.astype(">f8"),
    **{
        name: lambda x, name=name: x.astype(name)
        for name in ["float32", "float16", "longdouble", "int64", "int32", "uint8", "object"]
    },
    "polars": pl.DataFrame,
    "chunked polars": lambda x: pl.concat([pl.DataFrame(x[:77]), pl.DataFrame(x[77:])], rechunk=False),
    "lazy polars": lambda x: pl.DataFrame(x).lazy(),
    "pandas": pd.DataFrame,
    "nullable pandas": lambda x: pd.DataFrame(x).astype("Int64"),
    "arrow": lambda x: pl.DataFrame(x).to_arrow(),
}


@pytest.mark.parametrize("input_type", CONVERTERS)
@pytest.mark.parametrize("repeat_count", [1, 220], ids=["numpy", "numba"])
def test_fit_any_input_type_matches_statsmodels(input_type, repeat_count):
    data, expected = CONVERTERS[input_type](np.tile(X, (repeat_count, 1))), sm.OLS(Y, sm.add_constant(X)).fit()
    model = lw.fit(data, np.tile(Y, repeat_count))
    assert_allclose(model.coef, expected.params, rtol=1e-9)
    assert_allclose(model.predict(data), np.tile(expected.fittedvalues, repeat_count), atol=1e-9)


def test_fit_memory_map_is_not_copied(tmp_path):
    rng = np.random.default_rng(1)
    np.save(tmp_path / "x.npy", rng.random((1_000_000, 10), dtype=np.float32))
    mapped, y = np.load(tmp_path / "x.npy", mmap_mode="r"), rng.random(1_000_000)
    lw.fit(mapped, y)
    tracemalloc.start()
    lw.fit(mapped, y)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < mapped.nbytes / 10


def replace_element(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("arguments", "options", "code", "expected_message"),
    [
        ((X, Y[:-1]), {}, "length_mismatch", "X has 300 rows, but y has 299"),
        (
            (replace_element(X, (6, 2), -np.inf), Y),
            {},
            "infinite_value",
            "'x3' is infinite (-inf) at row 7 (index 6) of X",
        ),
        ((X, Y), {"weights": replace_element(WEIGHTS, 5, -2)}, "negative_weight", "negative (-2) at row 6"),
        ((X, Y), {"weights": replace_element(WEIGHTS, 5, np.inf)}, "infinite_value", "'weights'"),
        ((X, Y), {"weights": 0 * WEIGHTS}, "no_usable_rows", "300 rows of weight 0"),
        ((replace_element(X, (6, 2), np.nan), Y), {"missing": "error"}, "missing_value", "'x3'"),
        ((X[:0], Y[:0]), {}, "no_rows", None),
        ((X + 1j, Y), {}, "non_numeric_array", "complex128"),
        (([[1, 2], [3]], [1, 2]), {}, "invalid_array", None),
        ((X[None], Y), {}, "invalid_shape", "(1, 300, 9)"),
        ((X, ["a"] * 300), {}, "non_numeric_array", None),
        (("y ~ x1", X), {}, "formula_needs_names", None),
        ((X, Y), {"singlar": "pinv"}, "unknown_option", "Did you mean 'singular'?"),
        ((X, Y), {"singular": "keep"}, "invalid_option_value", "must be 'drop' or 'pinv'"),
        (("y", pd.DataFrame({"y": [1, 2], "x": [1, 2]})[["y", "x", "x"]]), {}, "duplicate_column", "2 columns named"),
        (
            ("y ~ x", {"y": Y, "x": [*map(str, range(299)), "pending"]}),
            {},
            "text_in_numeric_column",
            "row 300 (index 299) of the table has 'pending'",
        ),
        (("y", pd.DataFrame({"y": Y, "x": [*range(299), "pending"]})), {}, "text_in_numeric_column", "'pending'"),
    ],
)
def test_fit_invalid_input_raises(arguments, options, code, expected_message):
    with raises_error(lw.LeastwiseError, code, match=expected_message and re.escape(expected_message)):
        lw.fit(*arguments, **options)


def test_fit_read_option_applies_only_to_path(tmp_path):
    np.savetxt(tmp_path / "t.txt", np.column_stack([X[:, 0], Y]), delimiter="|")
    model = lw.fit("b ~ a", tmp_path / "t.txt", names="a,b")
    assert_allclose(model.coef, lw.fit(X[:, 0], Y).coef)
    with raises_error(lw.OptionError, "read_option_without_files", match="sep="):
        lw.fit(X, Y, sep=";")


def test_fit_pandas_interval_sparse_and_nullable_columns_match_arrays():
    flags = pd.array([None, *(X[1:, 2] > 50)], dtype="boolean")
    table = pd.DataFrame(
        {"bin": pd.cut(X[:, 0], [-1, 9, 99]), "s": pd.arrays.SparseArray(X[:, 1]), "on": flags, "y": Y}
    )
    model = lw.fit("y", table)
    assert model.terms == ["Intercept", "bin[(9, 99]]", "s", "on"]
    assert_allclose(model.coef, lw.fit(np.column_stack([X[:, 0] > 9, X[:, 1], X[:, 2] > 50])[1:], Y[1:]).coef)


def test_fit_several_columns_for_one_role_raises():
    with raises_error(lw.LeastwiseError, "several_columns", match="by="):
        lw.fit("y ~ x", {"x": [1, 2], "y": [1, 3], "g": [1, 1], "h": [1, 2]}, by=["g", "h"])
