"""Cross-validation from moments, against a loop that fits every fold."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.preprocessing import PolynomialFeatures

import leastwise as lw
from leastwise.sklearn import LinearRegression
from tests.support.assertions import assert_same_model, raises_error
from tests.support.datasets import create_table, insert_missing_values, split_frame, write_parts
from tests.support.oracles import build_design_matrix, fit_scaled_ridge


def compute_fold_errors(X, y, folds, ridge=0.0, weights=None):
    weights, errors = np.ones(len(y)) if weights is None else weights, []
    for is_held_out in (folds == fold for fold in np.unique(folds)):
        if ridge:
            theta = fit_scaled_ridge(X[~is_held_out], y[~is_held_out], ridge, weights[~is_held_out])
            predicted = theta[0] + X[is_held_out] @ theta[1:]
        else:
            predicted = (
                LinearRegression(tol=1e-12)
                .fit(X[~is_held_out], y[~is_held_out], weights[~is_held_out])
                .predict(X[is_held_out])
            )
        errors.append(np.average((y[is_held_out] - predicted) ** 2, weights=weights[is_held_out]))
    return np.array(errors)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(("row_count", "fold_count"), [(120, 2), (1500, 5)])
def test_select_scores_match_refitting_each_fold(row_count, fold_count, weights):
    frame = insert_missing_values(create_table(row_count), x=19)
    result = lw.select(
        "y ~ x + z + g", frame, degree=[1, 2, 3], ridge=[0, 4], folds=fold_count, seed=3, weights=weights
    )
    used_rows = frame.with_columns(fold=lw.fold_numbers(row_count, fold_count, 3)).drop_nulls()
    assert len(result.table()) == 6
    for row in result.table().iter_rows(named=True):
        powers = PolynomialFeatures(row["degree"], include_bias=False).fit_transform(used_rows["x", "z"].to_numpy())
        X = np.column_stack([powers, build_design_matrix(used_rows, ["g[b]", "g[c]"])])
        row_weights = weights and used_rows[weights].to_numpy()
        errors = compute_fold_errors(
            X, used_rows["y"].to_numpy(), used_rows["fold"].to_numpy(), row["ridge"], row_weights
        )
        assert row["mse"] == pytest.approx(errors.mean(), rel=1e-8)
        assert row["std_err"] == pytest.approx(errors.std(ddof=1) / fold_count**0.5, rel=1e-6)


def test_select_one_standard_error_rule_refits_on_all_rows():
    result = lw.select("y ~ x", create_table(), degree=range(1, 6))
    best = result.table().sort("mse").row(0, named=True)
    assert result.degree == 2 == result.table().filter(pl.col("mse") <= best["mse"] + best["std_err"])["degree"].min()
    assert_same_model(result.model, lw.fit("y ~ x + x^2", create_table()))
    assert any("optimistic" in note for note in result.model.notes)


def test_select_sorted_files_match_in_memory_table(run_cli, tmp_path):
    frame = create_table().sort("g", "x")
    paths = write_parts(tmp_path, split_frame(frame, 101, 233))
    actual = run_cli("select", "y ~ x + g", *paths, "--degree", "1..4", "--json", "-o", tmp_path / "m.json").json
    expected = lw.select("y ~ x + g", frame, degree=range(1, 5))
    assert_allclose([candidate["mse"] for candidate in actual["candidates"]], expected.table()["mse"], rtol=1e-9)
    assert_same_model(lw.load(tmp_path / "m.json"), expected.model)


def test_fold_numbers_are_balanced_seeded_and_aperiodic():
    folds = lw.fold_numbers(5000, 5, 1)
    assert np.bincount(folds).tolist() == [1000] * 5
    assert 0.7 < (folds != lw.fold_numbers(5000, 5, 2)).mean() < 0.9
    assert np.bincount(folds[::5]).min() > 150


@pytest.mark.parametrize("level", ["rare", "A rare reference"])
def test_select_rare_level_keeps_scores_close(level):
    frame = create_table().with_columns(g=pl.when(pl.int_range(400) == 6).then(pl.lit(level)).otherwise("g"))
    scores = [
        lw.select("y ~ x * g + z", rows, degree=[1, 2], ridge=[0, 1]).table()["mse"] for rows in (frame, create_table())
    ]
    assert_allclose(*scores, rtol=0.1)


def create_table_with_noise_columns():
    rng = np.random.default_rng(1)
    return create_table().with_columns(noise=rng.normal(size=400), noise_category=rng.choice(list("pqrs"), 400))


def test_prune_removes_whole_irrelevant_terms():
    frame = create_table_with_noise_columns()
    result = lw.select("y ~ x + x^2 + z + g + noise + noise_category + x:g", frame, prune=True)
    assert set(result.removed) == {"noise", "noise_category"}
    assert_same_model(result.model, lw.fit("y ~ x + x^2 + z + g + x:g", frame))
    errors = compute_fold_errors(
        build_design_matrix(frame, result.model.terms[1:]), frame["y"].to_numpy(), lw.fold_numbers(400)
    )
    assert result.table().filter("chosen")["mse"].item() == pytest.approx(errors.mean(), rel=1e-8)
    assert_allclose(result.model.predict(frame.drop("noise", "noise_category")), result.model.predict(frame))


@pytest.mark.parametrize("se", ["classical", "hc1"])
def test_prune_missing_values_in_removed_column_drop_no_rows(se):
    frame = insert_missing_values(create_table_with_noise_columns(), noise=3)
    result = lw.select("y2 ~ x + z + noise", frame, prune=True, se=se)
    assert_same_model(result.model, lw.fit("y2 ~ x + z", frame, se=se))


def test_prune_model_accepts_original_array_columns(tmp_path):
    X, y = (
        create_table_with_noise_columns().select("x", "noise", "z").to_numpy(),
        create_table_with_noise_columns()["y2"].to_numpy(),
    )
    lw.select(X, y, prune=True).model.save(tmp_path / "m.json")
    model = lw.load(tmp_path / "m.json")
    assert model.terms == ["Intercept", "x1", "x3"]
    assert_allclose(model.predict(X), lw.fit(X[:, ::2], y).predict(X[:, ::2]))
    assert model.diagnose(X, y)["leverage"].sum() == pytest.approx(3)


def test_select_auto_ridge_more_terms_than_rows_matches_scikit_learn():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(30, 1)) + rng.normal(size=(30, 35))
    y = X.mean(axis=1) + rng.normal(size=30) / 3
    result = lw.select(X, y, ridge="auto")
    assert result.ridge > 0
    assert_allclose(result.model.coef, fit_scaled_ridge(X, y, result.ridge), rtol=1e-8)
    expected = compute_fold_errors(X, y, lw.fold_numbers(30), result.ridge).mean()
    assert result.table().filter("chosen")["mse"].item() == pytest.approx(expected, rel=1e-8)


def test_select_exact_cubic_in_unix_time_chooses_degree_3():
    seconds = np.arange(600.0)
    frame = pl.DataFrame({"t": 1.7e9 + seconds, "y": (seconds - 100) ** 3})
    assert lw.select("y ~ t", frame, degree=range(1, 6)).degree == 3


def test_select_boolean_gets_no_powers():
    model = lw.select("y ~ x + flag", create_table().with_columns(flag=pl.col("g") == "b"), degree=2).model
    assert "x^2" in model.terms
    assert "flag^2" not in model.terms


def test_select_imputed_rows_stay_in_every_fold():
    result = lw.select("y ~ x + z", insert_missing_values(create_table(), z=5), degree=[1, 2], missing="impute")
    assert (result.degree, result.model.rows_used) == (2, 400)
    assert "missing(z)" in result.model.terms


def test_select_ridge_feature_varying_in_one_fold_matches_refitting():
    frame = create_table().with_columns(spike=pl.when(pl.int_range(400) == 6).then(7.3).otherwise(0.1))
    actual = lw.select("y ~ x + spike", frame, ridge=[2], weights="w").table()["mse"].item()
    X, y, weights = frame["x", "spike"].to_numpy(), frame["y"].to_numpy(), frame["w"].to_numpy()
    assert actual == pytest.approx(compute_fold_errors(X, y, lw.fold_numbers(400), 2, weights).mean(), rel=1e-8)


def test_select_fewer_rows_than_folds_raises():
    with raises_error(lw.DataError, "too_few_rows_for_folds", fold_count=5):
        lw.select("y ~ x", create_table(4))
