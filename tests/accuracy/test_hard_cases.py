"""Inputs on which float64, and sometimes double-double, loses the answer. Each is right, withheld or an error."""

import itertools
import sqlite3

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

import leastwise as lw
from leastwise.sklearn import GradientDescentRegressor, LinearRegression
from tests.accuracy.oracle import ExactFit


def assert_matches_exact(model, table, covariance="classical"):
    exact = ExactFit(model.terms, table, covariance)
    assert_allclose([model.coef, model.std_err], [exact.coef, exact.std_err], rtol=1e-9)
    assert_allclose(model.residual_sd, exact.residual_sd, rtol=1e-9)


def generate_curve(outlier, row_count=200):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, row_count)
    y = np.sin(x / 2) + 0.01 * rng.normal(size=row_count)
    x[-2] = outlier
    return {"x": x, "y": y}


@pytest.mark.parametrize("outlier", [1e6, 1e9, 1e12])
@pytest.mark.parametrize("level", "abc")
@pytest.mark.parametrize("covariance", ["hc0", "hc3", "cluster"])
def test_robust_std_err_target_outlier_in_one_level(outlier, level, covariance):
    rng, groups = np.random.default_rng(0), np.array(list("abc") * 30)
    table = {"g": groups, "y": rng.normal(size=90), "k": rng.permutation(90) % 31}
    table["y"]["abc".index(level)] = outlier
    model = lw.fit("y ~ g", table, **({"cluster": "k"} if covariance == "cluster" else {"se": covariance}))
    exact = ExactFit(model.terms, table, covariance)
    assert_allclose(model.std_err, exact.std_err, rtol=1e-9)
    assert_allclose(model.to_dict()["f_statistic"], exact.compute_f([1, 2]), rtol=1e-6)


def test_robust_std_err_target_outlier_many_rows():
    groups, noise = np.resize(list("abc"), 1_200_000), np.random.default_rng(0).normal(size=1_200_000)
    variances = [noise[groups == level].var() / 400_000 for level in "ab"]
    model = lw.fit("y ~ g", {"g": groups, "y": np.append(noise[:-1], 999_999_999.0)}, se="hc0")
    assert_allclose(model.std_err[:2], np.sqrt([variances[0], sum(variances)]), rtol=1e-9)


@pytest.mark.parametrize(("unit_count", "period_count"), [(40, 4), (300, 5)])
def test_clustered_std_err_zero_by_construction_is_null(unit_count, period_count):
    table = {"k": np.repeat(np.arange(unit_count), period_count), "t": np.tile(np.arange(period_count), unit_count)}
    table["y"] = np.random.default_rng(0).normal(size=unit_count * period_count)
    model = lw.fit("y ~ C(k) + t", table, cluster="k")
    assert np.isnan(model.std_err[1:-1]).all()
    assert any("0 by construction" in note for note in model.notes)
    within = table["t"] - table["t"].mean()
    scores = (within * model.diagnose(table)["residual"].to_numpy()).reshape(unit_count, -1).sum(axis=1)
    correction = unit_count / (unit_count - 1) * (len(within) - 1) / model.df_residual
    assert model.std_err[-1] == pytest.approx(np.sqrt(correction * scores @ scores) / (within @ within), rel=1e-9)
    assert model.to_dict()["f_statistic"] is None


def test_clustered_std_err_zero_but_for_input_rounding_is_null():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 5))
    table = {
        "k": np.repeat(np.arange(30), 5),
        "x": (x - x.mean(axis=1, keepdims=True)).ravel(),
        "y": rng.normal(size=150),
    }
    assert np.isnan(lw.fit("y ~ C(k) + x", table, cluster="k").std_err[:-1]).all()


def test_robust_std_err_level_with_one_row_is_null():
    table = {"g": np.array(list("abbbbcccc")), "y": np.random.default_rng(0).normal(size=9)}
    assert np.isnan(lw.fit("y ~ 0 + g", table, se="hc1").std_err).tolist() == [True, False, False]


def test_robust_std_err_several_targets_share_usable_rows():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(rng.normal(size=(80, 3)), schema=["x", "y", "z"])
    frame = frame.with_columns(z=pl.when(pl.col("x") < 1).then("z"))
    expected = lw.fit("y ~ x", frame.drop_nulls(), se="hc1").std_err
    assert_allclose(lw.fit("cbind(y, z) ~ x", frame, se="hc1")["y"].std_err, expected, rtol=1e-10)


@pytest.mark.parametrize("noise", [1e-6, 0.0375, 1.0])
def test_robust_std_err_sparse_equals_dense(noise):
    rng = np.random.default_rng(1)
    X = np.where(rng.random((15_000, 8)) < 0.5, rng.normal(3, 1, (15_000, 8)), 0.0)
    y = X @ np.arange(1, 9.0) + noise * rng.normal(size=15_000) * (1 + X[:, 0])
    assert_allclose(lw.fit(sparse.csr_array(X), y, se="hc1").std_err, lw.fit(X, y, se="hc1").std_err, rtol=1e-9)


@pytest.mark.parametrize(("degree", "outlier"), [(2, 1e6), (2, 999_999_999), (3, 1e5), (4, 3e3)])
def test_polynomial_feature_outlier_is_exact(degree, outlier):
    table = generate_curve(outlier)
    assert_matches_exact(lw.fit(f"y ~ poly(x, {degree})", table), table)


@pytest.mark.parametrize(("degree", "outlier"), [(2, 1e18), (2, 1e30), (3, 999_999_999), (4, 999_999_999), (6, 1e6)])
def test_polynomial_feature_outlier_beyond_precision_names_row(degree, outlier, tmp_path):
    table = generate_curve(outlier)
    with pytest.raises(lw.DataError, match="index 198") as caught:
        lw.fit(f"y ~ poly(x, {degree})", table)
    assert (caught.value.code, caught.value.values["value"]) == ("outlier_exhausts_precision", outlier)
    pl.DataFrame(table).write_csv(tmp_path / "curve.csv")
    with pytest.raises(lw.DataError, match="line 200"):
        lw.fit(f"y ~ poly(x, {degree})", tmp_path / "curve.csv")


def test_outlier_shared_by_two_columns_is_not_dependence():
    X = np.random.default_rng(0).normal(size=(100, 2))
    X[7] = 9.96921e36
    with pytest.raises(lw.DataError, match="index 7"):
        lw.fit(X, np.arange(100.0))


def test_extreme_weight_is_not_dependence():
    rng = np.random.default_rng(0)
    table = {"x": rng.normal(size=50), "z": rng.normal(size=50), "y": rng.normal(size=50), "w": np.ones(50)}
    table["w"][3] = 1e45
    with pytest.raises(lw.DataError, match=r"w is 1e.45 at row 4"):
        lw.fit("y ~ x + z", table, weights="w")


@pytest.mark.parametrize("outlier", [999_999_999, 1e20])
def test_update_with_outlier_keeps_independent_powers_or_fails(outlier):
    model = lw.fit("y ~ poly(x, 3)", generate_curve(5.0))
    with pytest.raises(lw.DataError, match="31-digit"):
        model.update({"x": [outlier], "y": [0.0]})


def test_true_dependence_with_outlier_is_still_dropped():
    table = generate_curve(999_999_999)
    table |= {"b": np.arange(200) % 2, "s": table["x"] * 2}
    assert list(lw.fit("y ~ x + s + b + b^2", table).dropped_terms) == ["s", "b^2"]


@pytest.mark.parametrize(
    "formula",
    ["0 + t + t^2 + t^3", "t^2 + t^3", "t + t^4", "0 + t^2 + t^3 + t^4 + t^5", "0 + t + t^2 + g", "0 + g:t + g:t^2"],
)
def test_unix_time_powers_without_lower_terms(formula):
    position, rng = np.arange(120) / 120, np.random.default_rng(0)
    table = {"t": 1.8e9 + 60 * position, "g": np.resize(list("ab"), 120), "y": position**2 + rng.normal(size=120)}
    assert_matches_exact(lw.fit(f"y ~ {formula}", table), table)


@pytest.mark.parametrize("noise", [1e-14, 1e-12, 1e-9])
@pytest.mark.parametrize("row_count", [100, 3000])
def test_rss_tiny_noise_is_measured(noise, row_count):
    rng = np.random.default_rng(0)
    table = {"x": rng.normal(size=row_count)}
    table["y"] = 2 * table["x"] + noise * rng.normal(size=row_count)
    model = lw.fit("y ~ x", table)
    assert_allclose(model.std_err, ExactFit(model.terms, table).std_err, rtol=1e-9)


@pytest.mark.parametrize("noise", [1e-13, 1e-10])
def test_rss_tiny_noise_many_rows_is_measured(noise):
    rng = np.random.default_rng(0)
    X = rng.integers(-1000, 1000, (300_000, 2)) / 1024
    y = X @ [2.0, 1.0] + noise * rng.normal(size=len(X))
    assert lw.fit(X, y).residual_sd == pytest.approx(lw.fit(X, y - X @ [2.0, 1.0]).residual_sd, rel=1e-9)


def test_rss_hidden_by_outlier_in_its_own_level():
    table = {"g": np.array(["a"] * 30 + ["b"] * 30 + ["c"]), "y": np.random.default_rng(0).normal(size=61)}
    table["y"][-1] = 1e17
    assert lw.fit("y ~ g", table).residual_sd == pytest.approx(
        ExactFit(["Intercept", "g[b]", "g[c]"], table).residual_sd
    )


def test_rss_unresolvable_in_merge_is_withheld():
    rng = np.random.default_rng(0)
    x = rng.normal(size=100)
    y = 2 * x + 1e-13 * rng.normal(size=100)
    models = [lw.fit(x[:50], y[:50]), lw.fit(x[50:], y[50:])]
    with pytest.warns(lw.LeastwiseWarning, match="no standard errors"):
        merged = lw.merge(models)
    assert np.isnan([merged.residual_sd, *merged.std_err]).all()
    assert merged.slopes == pytest.approx([2.0])


@pytest.mark.parametrize("solver", ["descent", "cg"])
@pytest.mark.parametrize("offset", [1e4, 1.8e9, 1e13])
def test_iterative_solver_no_intercept_target_offset(solver, offset):
    rng = np.random.default_rng(1)
    table = {"g": rng.choice(list("abc"), 500), "x": rng.normal(size=500) + 2}
    table["y"] = offset + 0.5 * table["x"] + rng.normal(size=500)
    model = lw.fit("y ~ 0 + g + x", table, solver=solver)
    exact = ExactFit(model.terms, table)
    assert_allclose([model.coef, model.std_err], [exact.coef, exact.std_err], rtol=1e-8)
    assert model.standardised[-1] == pytest.approx(
        exact.coef[-1] * table["x"].std() / (table["y"] - offset).std(), 1e-8
    )


@pytest.mark.parametrize("container", ["arrays", "polars with null", "pandas", "csv", "parquet"])
@pytest.mark.parametrize("step", [1, 1000, 10**14])
def test_integers_beyond_float64_are_exact(container, step, tmp_path):
    rng = np.random.default_rng(0)
    elapsed = np.arange(200) * step + rng.integers(0, step, 200)
    table = {"t": 1_800_000_000_000_000_000 + elapsed, "y": elapsed / step + 0.001 * rng.normal(size=200)}
    frame = pl.DataFrame(table)
    frame.write_csv(tmp_path / "t.csv")
    frame.write_parquet(tmp_path / "t.parquet")
    with_null = pl.concat([frame, pl.DataFrame({"t": [None], "y": [0.0]}, schema=frame.schema)])
    sources = {"arrays": table, "polars with null": with_null, "pandas": frame.to_pandas()}
    data = sources[container] if container in sources else tmp_path / f"t.{container}"
    model = lw.fit("y ~ t", data, se="hc1")
    assert_matches_exact(model, table, "hc1")
    expected = lw.fit(elapsed, table["y"]).predict(elapsed)
    assert_allclose(model.predict(data)[:200], expected, atol=1e-10)


def test_integers_beyond_float64_many_rows_and_as_target():
    rng = np.random.default_rng(0)
    elapsed = rng.integers(0, 10**6, (300_000, 2))
    y = elapsed @ [2, -1] + rng.integers(0, 9, 300_000)
    model, expected = lw.fit(elapsed + 2**60, y + 2**61, se="hc1"), lw.fit(elapsed, y, se="hc1")
    assert_allclose([model.coef[1:], model.std_err[1:]], [expected.coef[1:], expected.std_err[1:]], rtol=1e-9)


def generate_far_groups(seed=0):
    rng = np.random.default_rng(seed)
    groups, elapsed = np.resize(np.arange(4), 240), rng.uniform(0, 60, 240)
    y = np.sin(elapsed / 20) + 0.1 * rng.normal(size=240) + 1e6 * groups
    return pl.DataFrame({"g": groups, "t": elapsed + np.array([0, 1e5, 1.7e9, 1.8e9])[groups], "y": y})


def assert_groups_match_own_fits(models, frame, formula):
    for index, key in enumerate(models):
        rows = frame.filter(g=key)
        expected = lw.fit(formula, rows)
        assert_allclose([models.coef[index], models.std_err[index]], [expected.coef, expected.std_err], rtol=1e-9)
        assert_allclose(models[key].std_err, expected.std_err, rtol=1e-9)
        assert_allclose(models.predict(rows), expected.predict(rows), rtol=1e-12, atol=1e-11)


@pytest.mark.parametrize("formula", ["y ~ poly(t, 3)", "y ~ 0 + t + t^2"])
def test_groups_far_apart_fit_save_update_merge(formula, tmp_path):
    frame = generate_far_groups()
    lw.fit(formula, frame, by="g").save(tmp_path / "groups.json")
    assert_groups_match_own_fits(lw.load(tmp_path / "groups.json"), frame, formula)
    near, far = frame.filter(pl.col("g") < 1), frame.filter(pl.col("g") >= 1)
    assert_groups_match_own_fits(lw.fit(formula, near, by="g").update(far), frame, formula)
    parts = [lw.fit(formula, part, by="g") for part in (near, far[:100], far[100:])]
    assert_groups_match_own_fits(lw.merge(parts), frame, formula)


def test_groups_far_apart_sql_equals_predict():
    frame = generate_far_groups()
    models, database = lw.fit("y ~ poly(t, 3)", frame, by="g"), sqlite3.connect(":memory:")
    database.execute("CREATE TABLE data (g INTEGER, t REAL, y REAL)")
    database.executemany("INSERT INTO data VALUES (?, ?, ?)", frame.rows())
    predictions = [row[-1] for row in database.execute(models.to_sql("sqlite"))]
    database.close()
    assert_allclose(predictions, models.predict(frame), rtol=1e-12)


def test_groups_differing_by_orders_of_magnitude():
    rng, groups = np.random.default_rng(0), np.resize(np.arange(3), 90)
    scales = np.array([1e12, 1.0, 1e-9])[groups]
    frame = pl.DataFrame({"g": groups, "t": rng.uniform(1, 2, 90) * scales, "y": rng.normal(5, 1, 90) * scales})
    assert_groups_match_own_fits(lw.fit("y ~ t", frame, by="g"), frame, "y ~ t")


def test_group_with_outlier_gets_status_and_others_are_fitted():
    frame = pl.concat([pl.DataFrame(generate_curve(x)).with_columns(g=g) for g, x in enumerate([5.0, 999_999_999])])
    with pytest.warns(lw.LeastwiseWarning, match="no coefficients for 1 group"):
        models = lw.fit("y ~ poly(x, 4)", frame, by="g")
    assert models.table()["status"].unique(maintain_order=True).to_list() == ["ok", "ill-conditioned"]
    assert_allclose(models.coef[0], lw.fit("y ~ poly(x, 4)", frame.filter(g=0)).coef, rtol=1e-9)
    assert np.isnan(models.coef[1]).all()


@pytest.mark.parametrize("scaler", [StandardScaler, MinMaxScaler, RobustScaler])
@pytest.mark.parametrize("estimator", [LinearRegression, GradientDescentRegressor])
@pytest.mark.parametrize("offset", [360, 1e4])
def test_estimator_dependent_column_after_scaler(scaler, estimator, offset):
    rng = np.random.default_rng(0)
    longitude, income = rng.uniform(-124, -114, 5000).round(2), rng.gamma(4, 1, 5000)
    X = scaler().fit_transform(np.column_stack([income, longitude, longitude + offset]))
    y = 3 * income - longitude + rng.normal(size=5000)
    first, second = lw.fit(X[:, :2], y).slopes
    assert_allclose(estimator().fit(X, y).coef_, [first, second / 2, second / 2], rtol=1e-7)


def test_merge_order_changes_no_bit():
    rng = np.random.default_rng(0)
    frames = [pl.DataFrame(rng.normal(offset, 1, (400, 3)), schema=["x", "z", "y"]) for offset in (0, 5, 900)]
    models = [lw.fit("y ~ x + x^2 + z", frame) for frame in frames]
    for order in itertools.permutations(models):
        assert lw.merge(order).to_dict() == lw.merge(models).to_dict()


def test_merge_order_does_not_decide_dropped_term():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(rng.normal(size=(90, 2)), schema=["x", "y"]).with_columns(z=2 * pl.col("x"))
    models = [lw.fit("y ~ x + z", frame[:40]), lw.fit("y ~ z + x", frame[40:])]
    assert_array_equal(lw.merge(models).coef, lw.merge(models[::-1]).coef)


def test_merge_different_solvers_is_refused():
    X = np.random.default_rng(0).normal(size=(60, 2))
    with pytest.raises(lw.ModelError, match="solvers differ"):
        lw.merge([lw.fit(X[:30, 0], X[:30, 1], solver="descent"), lw.fit(X[30:, 0], X[30:, 1])])


@pytest.mark.parametrize("outlier", [1e3, 1e6, 999_999_999])
def test_studentized_residual_of_outlier(outlier):
    rng = np.random.default_rng(0)
    table = {"x": rng.normal(size=60), "y": 1.8e9 + rng.normal(size=60), "w": rng.uniform(1, 3, 60)}
    table["y"][5] += outlier
    model = lw.fit("y ~ x", table, weights="w")
    expected = ExactFit(model.terms, table).compute_studentized_residuals()
    assert_allclose(model.diagnose(table)["studentised"], expected, rtol=1e-7)
