"""However a table is partitioned, the merged moments give the model of a single fit."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import leastwise as lw
from tests.support.assertions import assert_same_model
from tests.support.datasets import TABLE_FORMULAS, create_table, insert_missing_values, split_frame, write_parts
from tests.support.models import fit_incrementally


@pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")  # a small part has more terms than rows
@settings(max_examples=25)
@given(
    formula=st.sampled_from(TABLE_FORMULAS),
    weights=st.sampled_from([None, "w"]),
    sort_column=st.sampled_from(["y2", "x", "g", "w"]),
    descending=st.booleans(),
    boundaries=st.sets(st.integers(3, 897), min_size=1, max_size=3),
    rng=st.randoms(),
)
def test_merge_any_partitioning_matches_single_fit(
    tmp_path_factory, formula, weights, sort_column, descending, boundaries, rng
):
    frame = create_table(900).sort(sort_column, descending=descending)
    expected, parts = lw.fit(formula, frame, weights=weights), split_frame(frame, *sorted(boundaries))
    rng.shuffle(parts)
    paths = write_parts(tmp_path_factory.mktemp("parts"), parts, rng.choice(["csv", "parquet"]))
    assert_same_model(lw.fit(formula, paths, weights=weights), expected)
    assert_same_model(fit_incrementally(formula, parts, weights=weights), expected)
    assert_same_model(lw.merge([lw.fit(formula, part, weights=weights) for part in parts]), expected)


@pytest.mark.parametrize("offset", [1e6, 1e9])
@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x + z + g", "y ~ x * g + z", "y ~ x + x^2 + z"])
@pytest.mark.filterwarnings(
    "ignore:The standardised coefficients are accurate"
)  # with powers, the bound on merged sums is loose
def test_merge_parts_with_distant_origins_match_single_fit(formula, offset):
    near, far = create_table(2000), create_table(1500, 1).with_columns(pl.col("x") + offset, pl.col("y") + 2 * offset)
    expected = lw.fit(formula, pl.concat([near, far]))
    for parts in ([near, far], [far, near]):
        assert_same_model(fit_incrementally(formula, parts), expected)
        assert_same_model(lw.merge([lw.fit(formula, part) for part in parts]), expected)


def test_update_new_first_level_becomes_reference():
    parts = create_table().sort("g", descending=True).partition_by("g")
    model = fit_incrementally("y ~ x * g", parts)
    assert model.terms[2:4] == ["g[b]", "g[c]"]
    assert_same_model(model, lw.fit("y ~ x * g", create_table()))


def test_merge_parts_with_different_declared_levels_match_single_fit():
    frame = pd.DataFrame(create_table().to_dict(as_series=False))
    parts = [frame[:200].query("g != 'a'"), frame[200:].query("g != 'b'")]
    expected = lw.fit("y ~ x + g", pd.concat(parts).astype({"g": "category"}))
    parts = [part.astype({"g": "category"}) for part in parts]
    assert_same_model(fit_incrementally("y ~ x + g", parts), expected)
    assert_same_model(lw.merge([lw.fit("y ~ x + g", part) for part in parts]), expected)


def test_merge_part_with_numeric_looking_levels_matches_single_fit(tmp_path):
    frame = create_table().with_columns(g=pl.Series(["9", "10"] * 100 + ["nine", "ten"] * 100))
    paths, expected = write_parts(tmp_path, split_frame(frame, 200)), lw.fit("y ~ C(g)", frame)
    assert_same_model(fit_incrementally("y ~ C(g)", paths), expected)
    assert_same_model(lw.merge([lw.fit("y ~ C(g)", path) for path in paths]), expected)


def test_update_missing_values_and_empty_part_match_single_fit():
    frame = insert_missing_values(create_table(), x=7, g=11)
    parts = [*split_frame(frame, 150), frame.clear()]
    assert_same_model(fit_incrementally("y ~ x + g", parts, weights="w"), lw.fit("y ~ x + g", frame, weights="w"))


def test_update_dependent_term_becomes_independent():
    first, second = create_table().with_columns(z=2 * pl.col("x")), create_table(seed=1)
    assert lw.fit("y ~ x + z", first).dropped_terms
    assert_same_model(fit_incrementally("y ~ x + z", [first, second]), lw.fit("y ~ x + z", pl.concat([first, second])))


def test_update_weights_of_different_magnitude_match_single_fit():
    X, y, weights = (create_table().select(names).to_numpy().squeeze() for names in (["x", "z"], "y", "w"))
    weights = weights * np.repeat([1.0, 1e6], 200)
    model = lw.fit(X[:200], y[:200], weights=weights[:200]).update(X[200:], y[200:], weights=weights[200:])
    assert_same_model(model, lw.fit(X, y, weights=weights))


def test_merge_terms_in_any_order_match_single_fit():
    first, second = split_frame(create_table(), 200)
    merged = lw.merge([lw.fit("y ~ x * g + z * h", first), lw.fit("y ~ h * z + g * x", second)])
    assert_same_model(merged, lw.fit("y ~ x * g + z * h", create_table()))


@pytest.mark.parametrize(("first_scale", "second_scale"), [(1, 1e200), (0, 1e-170), (1e-100, 1e100), (1e200, 1)])
def test_update_values_of_different_magnitude_match_single_fit(first_scale, second_scale):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 3)) * np.repeat([first_scale, second_scale], [25, 15])[:, None], rng.normal(size=40)
    expected, actual = lw.fit(X, y), lw.fit(X[:25], y[:25]).update(X[25:], y[25:])
    assert_allclose([actual.coef, actual.std_err], [expected.coef, expected.std_err], rtol=1e-9)
