"""Classical, robust and clustered standard errors, and the tests that use them, against statsmodels."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import leastwise as lw
from tests.support.assertions import assert_same_model, raises_error
from tests.support.datasets import (
    create_incomplete_table,
    create_table,
    insert_missing_values,
    split_frame,
    write_parts,
)
from tests.support.oracles import fit_statsmodels

FORMULA = "y ~ x + x^2 + z + g + x:h"
COVARIANCE_OPTIONS = [{"se": se} for se in ("classical", "hc0", "hc1", "hc2", "hc3")] + [{"cluster": "k"}]


@pytest.mark.parametrize("options", COVARIANCE_OPTIONS, ids=str)
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("formula", [FORMULA, "y ~ 0 + x + z", "y ~ x + I(2 * x + 1) + g + z"])
def test_covariance_and_f_tests_match_statsmodels(formula, weights, options):
    model = lw.fit(formula, create_incomplete_table(), weights=weights, **options)
    expected, is_kept = fit_statsmodels(model, create_incomplete_table(), weights, **options), ~np.isnan(model.coef)
    assert np.isnan(model.std_err[~is_kept]).all()
    assert_allclose(model.std_err[is_kept], expected.bse, rtol=1e-9)
    assert_allclose(model.p_value[is_kept], expected.pvalues, rtol=1e-6)
    assert_allclose(model.conf_int(0.9)[is_kept], expected.conf_int(0.1), rtol=1e-8)
    assert_allclose(model.cov[is_kept][:, is_kept], expected.cov_params(), rtol=1e-7)
    names, identity = np.array(model.terms)[is_kept], np.eye(is_kept.sum())
    overall_test = expected.f_test(identity[names != "Intercept"])
    assert model.to_dict()["f_statistic"] == pytest.approx(overall_test.fvalue, rel=1e-8)
    if "g[b]" in names:
        joint_test = expected.f_test(identity[np.char.startswith(names, "g[")])
        row = model.term_tests().filter(term="g").row(0, named=True)
        assert (row["df"], row["f_statistic"]) == (2, pytest.approx(joint_test.fvalue, rel=1e-8))
        assert row["p_value"] == pytest.approx(joint_test.pvalue, rel=1e-6, abs=0)


@pytest.mark.parametrize("options", [{"se": "hc3"}, {"cluster": "k"}], ids=str)
def test_robust_errors_from_files_match_in_memory_table(tmp_path, options):
    frame = insert_missing_values(create_incomplete_table().sort("g", descending=True), k=19)
    paths = write_parts(tmp_path, split_frame(frame, 90, 300))
    model = lw.fit(FORMULA, paths, weights="w", **options)
    assert_same_model(model, lw.fit(FORMULA, frame, weights="w", **options))
    assert_allclose(model.std_err, fit_statsmodels(model, frame, "w", **options).bse, rtol=1e-9)
    assert_allclose(model.diagnose(paths).to_numpy(), model.diagnose(frame).to_numpy(), rtol=1e-9)


@pytest.mark.parametrize("options", [{"se": "hc1"}, {"cluster": "k"}], ids=str)
def test_robust_errors_on_numba_match_statsmodels(options):
    frame = create_incomplete_table(120_000)
    model = lw.fit(FORMULA, frame, weights="w", **options)
    assert_allclose(model.std_err, fit_statsmodels(model, frame, "w", **options).bse, rtol=1e-9)


@pytest.mark.parametrize(
    "options", [{"se": "hc3"}, {"cluster": create_table()["k"].to_numpy()}], ids=["hc3", "cluster"]
)
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_robust_errors_from_arrays_match_table(convert, options):
    frame = create_table()
    model = lw.fit(convert(frame.select("x", "z").to_numpy()), frame["y"].to_numpy(), **options)
    expected = lw.fit("y ~ x + z", frame, **({"cluster": "k"} if "cluster" in options else options))
    assert_allclose(model.std_err, expected.std_err, rtol=1e-9)


def test_robust_errors_are_independent_of_units_and_offsets():
    frame = create_table().with_columns((pl.col("x") * 1024).round())
    transformed = frame.with_columns(pl.col("x") + 2.0**40, pl.col("y") * 1e120, pl.col("w") * 1e-100)
    expected, actual = (lw.fit("y ~ x + x^2 + z", rows, se="hc3", weights="w") for rows in (frame, transformed))
    assert_allclose(actual.std_err[2:], expected.std_err[2:] * 1e120, rtol=1e-9)


def test_robust_errors_low_variance_level_beside_high_variance_are_accurate():
    frame = create_table().with_columns(y=pl.col("y") * pl.when(g="b").then(1e5).otherwise(1.0))
    expected = frame.group_by("g").agg(se=pl.col("y").std(ddof=0) / pl.len().sqrt()).sort("g")["se"]
    assert_allclose(lw.fit("y ~ 0 + g", frame, se="hc0").std_err, expected, rtol=1e-9)
    assert_allclose(lw.fit("y ~ g", frame, se="hc0").std_err[0], expected[0], rtol=1e-5)


def test_hc3_leverage_one_is_undefined_and_names_row():
    frame = create_table(50).with_columns(g=pl.when(pl.int_range(50) == 6).then(pl.lit("only")).otherwise("g"))
    model = lw.fit("y ~ x + g", frame, se="hc3")
    assert np.isnan(model.std_err).all()
    assert any("row 7" in note and "leverage 1" in note for note in model.notes)
    assert model.diagnose(frame).row(6, named=True)["cooks_distance"] is None


def test_clustered_errors_single_cluster_raises():
    with raises_error(lw.DataError, "single_cluster"):
        lw.fit("y ~ x", create_table().with_columns(k=1), cluster="k")
