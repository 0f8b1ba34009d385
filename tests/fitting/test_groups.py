"""A model for each group equals a fit of that group's rows."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import leastwise as lw
from tests.support.assertions import assert_same_model, raises_error
from tests.support.datasets import create_degenerate_groups, create_table, insert_missing_values, split_frame
from tests.support.models import fit_incrementally


def create_store_table():
    """Store 1 lacks the reference level, and store 2 another."""
    frame = create_table(600).with_columns(store=pl.col("k") % 4)
    is_removed = ((pl.col("store") == 1) & (pl.col("g") == "a")) | ((pl.col("store") == 2) & (pl.col("g") == "c"))
    return insert_missing_values(frame.filter(~is_removed), x=13, store=50)


def get_statuses(models):
    return dict(models.table().select(pl.first(), "status").unique().rows())


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"ridge": 3.0}], ids=str)
@pytest.mark.parametrize("formula", ["y ~ poly(x, 2) + z", "y ~ x * g + h", "y ~ 0 + g + x"])
def test_fit_groups_match_separate_fits(formula, options):
    frame = create_store_table()
    models = lw.fit(formula, frame, by="store", **options)
    assert list(models) == [0, 1, 2, 3]
    for index, key in enumerate(models):
        rows = frame.filter(store=key)
        separate = lw.fit(formula, rows, **options)
        for name in ("coef", "std_err"):
            expected = dict(zip(separate.terms, getattr(separate, name), strict=True))
            assert_allclose(
                getattr(models, name)[index], [expected.get(term, np.nan) for term in models.terms], rtol=1e-9
            )
        assert_allclose(models[key].coef, separate.coef, rtol=1e-9)
        assert_allclose(models.predict(rows), separate.predict(rows), rtol=1e-9)


@pytest.mark.parametrize("options", [{}, {"ridge": 3.0}], ids=str)
def test_predict_level_unseen_in_group_is_not_predicted(options):
    models = lw.fit("y ~ x * g", create_store_table(), by="store", **options)
    new_rows = pl.DataFrame({"store": [1, 2, 2, 9, None], "g": ["a", "c", "b", "a", "a"], "x": 1.0})
    assert_array_equal(np.isnan(models.predict(new_rows, unseen="missing")), [True, True, False, True, True])
    for row in (0, 1, 3):
        with pytest.raises(lw.DataError, match='unseen="missing"'):
            models.predict(new_rows[row])


def test_status_other_reference_requires_intercept():
    assert get_statuses(lw.fit("y ~ g", create_store_table(), by="store")) == {
        0: "ok",
        1: "other reference",
        2: "ok",
        3: "ok",
    }
    assert set(get_statuses(lw.fit("y ~ 0 + g", create_store_table(), by="store")).values()) == {"ok"}


def test_fit_small_and_singular_groups_give_status_and_nan():
    frame = create_degenerate_groups()
    models = lw.fit("y ~ x + z", frame, by="store")
    expected = ["too few rows", "ok", "ok", "dependent terms", "too few rows", "dependent terms"]
    assert get_statuses(models) == dict(zip(models, expected, strict=True))
    assert_array_equal(np.isnan(models.coef).sum(axis=1), [3, 0, 0, 1, 3, 1])
    assert np.isnan(models.std_err[1]).all()
    assert_allclose(models.coef[5, :2], lw.fit("y ~ x", frame.filter(store="proportional")).coef, rtol=1e-10)
    assert_array_equal(np.isnan(models.predict(frame)), frame["store"].is_in(["empty", "one row"]))
    assert np.isnan(models["one row"].predict(frame)).all()
    assert "too few rows" in str(models["one row"])
    with raises_error(KeyError, "unknown_group", match="'other'"):
        models["other"]


def test_ridge_small_and_singular_groups_match_separate_fits():
    frame = create_degenerate_groups()
    models = lw.fit("y ~ x + z", frame, by="store", ridge=1.0)
    for key in ("exactly determined", "has constant", "one row", "proportional"):
        rows = frame.filter(store=key)
        assert_allclose(models.predict(rows), lw.fit("y ~ x + z", rows, ridge=1.0).predict(rows), rtol=1e-9)


def test_ridge_term_constant_within_groups_gets_zero():
    frame = create_table(3000).with_columns(store=pl.int_range(3000) % 300)
    frame = frame.with_columns(pl.col("z").first().over("store"))
    options = {"by": "store", "ridge": 1.0, "weights": "w"}
    models, expected = lw.fit("y ~ x + z", frame, **options), lw.fit("y ~ x", frame, **options)
    assert_allclose(models.coef, np.column_stack([expected.coef, np.zeros(300)]), rtol=1e-9, atol=1e-12)


def test_fit_distant_groups_match_separate_fits():
    frame = create_table(300).with_columns(pl.col("x") + 1e9 * (pl.col("h") == "v"))
    models = lw.fit("y ~ x + z", frame, by="h")
    for index, key in enumerate(models):
        assert_allclose(models.coef[index], lw.fit("y ~ x + z", frame.filter(h=key)).coef, rtol=1e-9)


@pytest.mark.parametrize("distance", [1e6, 1e10])
def test_fit_distant_groups_with_powers_match_separate_fits(distance):
    frame = create_table(300).with_columns(pl.col("x") + distance * (pl.col("h") == "v"))
    models = lw.fit("y ~ x + x^2", frame, by="h")
    for index, key in enumerate(models):
        rows = frame.filter(h=key)
        expected = lw.fit("y ~ x + x^2", rows)
        assert_allclose([models.coef[index], models.std_err[index]], [expected.coef, expected.std_err], rtol=1e-10)
        assert_allclose(models.predict(rows), expected.predict(rows), rtol=1e-10)


@pytest.mark.parametrize("operation", ["merge", "update"])
@pytest.mark.parametrize("distance", [1e8, 1e10])
def test_update_and_merge_distant_groups_with_powers_match_single_fit(operation, distance):
    frame = create_table().with_columns(pl.col("x") + distance * (pl.col("h") == "v"))
    formula, (first, second) = "y ~ x + x^2", split_frame(frame, 300)
    models = lw.fit(formula, first, by="h")
    models = models.update(second) if operation == "update" else lw.merge([models, lw.fit(formula, second, by="h")])
    assert_same_model(models, lw.fit(formula, frame, by="h"))


def test_update_and_merge_new_groups_match_single_fit():
    frame = create_store_table().sort("store", descending=True, nulls_last=True)
    parts, expected = split_frame(frame, 200, 380), lw.fit("y ~ x + g", frame, by="store")
    assert_same_model(fit_incrementally("y ~ x + g", parts, by="store"), expected)
    assert_same_model(lw.merge([lw.fit("y ~ x + g", part, by="store") for part in parts]), expected)


def test_fit_many_groups_on_numba_matches_pinv():
    frame = create_table(60_000).with_columns(store=pl.int_range(pl.len()) % 3000)
    models = lw.fit("y ~ x + z", frame, by="store", weights="w")
    sqrt_weights, y, x, z = (
        column.to_numpy().reshape(20, 3000).T for column in frame.select(pl.col("w").sqrt(), "y", "x", "z")
    )
    X = np.stack([sqrt_weights, sqrt_weights * x, sqrt_weights * z], axis=-1)
    assert_allclose(models.coef, (np.linalg.pinv(X) @ (sqrt_weights * y)[..., None])[..., 0], rtol=1e-9, atol=1e-11)


def test_fit_group_without_chosen_reference_has_model():
    table = {"s": [1] * 4 + [2] * 4, "g": list("ababacac"), "y": [1.0, 2, 3, 4, 1, 7, 3, 9]}
    models = lw.fit("y ~ C(g, ref='b')", table, by="s")
    assert models[1].to_dict()["coef"] == pytest.approx({"Intercept": 3, "g[a]": -1})
    assert models[2].to_dict()["coef"] == pytest.approx({"Intercept": 2, "g[c]": 6})
