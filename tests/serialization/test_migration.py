"""Models that release 0.1.0 saved. Every later release must load them completely: never regenerate them.

Those in format-1/ were fitted on the first 150 of `read_rows()`, as `MODELS` specifies. In format-1-provenance/,
weighted.json and clustered.json were fitted on its rows.csv, as `fit_provenance_rows` does.
"""

import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.models import get_results
from leastwise.serialization.schema import FORMAT_VERSION
from tests.support.assertions import assert_same_model
from tests.support.paths import FIXTURES_DIRECTORY

FORMAT_1_DIRECTORY = FIXTURES_DIRECTORY / "format-1"
PROVENANCE_DIRECTORY = FIXTURES_DIRECTORY / "format-1-provenance"
MODEL_PATHS = sorted(FIXTURES_DIRECTORY.glob("format-1*/*.json"))
MODELS = {
    "formula": ("log(price) ~ sqrt(area) + poly(age, 2) + area * C(district, ref='hills')", {"weights": "bedrooms"}),
    "dependent": ("price ~ area + age + I(area + 2 * age)", {}),
    "groups": ("cbind(price, bedrooms) ~ area + age", {"by": "district"}),
    "descent": ("price ~ area * age", {"solver": "descent", "scale": "range", "max_iter": 20}),
    "ridge": ("price ~ area + age + district", {"ridge": 2.5}),
    "robust": ("price ~ area + district", {"se": "hc3", "missing": "impute"}),
    "no-moments": ("price ~ area + district", {}),
}


def read_rows():
    return pl.read_csv(FORMAT_1_DIRECTORY / "rows.csv")


def assert_same_estimates(loaded, expected):
    assert loaded.terms == expected.terms
    assert_allclose([loaded.coef, loaded.std_err], [expected.coef, expected.std_err], rtol=1e-9)
    assert_allclose(loaded.predict(read_rows()), expected.predict(read_rows()), rtol=1e-9)


@pytest.mark.parametrize("name", MODELS)
def test_load_format_1_matches_new_fit(name):
    (formula, options), loaded = MODELS[name], lw.load(FORMAT_1_DIRECTORY / f"{name}.json")
    expected = lw.fit(formula, read_rows()[:150], **options)
    assert_same_estimates(loaded, expected)
    assert "150 rows used" in str(loaded)
    if name in ("formula", "dependent", "robust"):
        assert_allclose(loaded.predict_interval(read_rows()), expected.predict_interval(read_rows()), rtol=1e-9)
    if name not in ("robust", "no-moments"):
        assert_same_estimates(loaded.update(read_rows()[150:]), lw.fit(formula, read_rows(), **options))


def fit_provenance_rows(**options):
    return lw.fit("price ~ area + district", PROVENANCE_DIRECTORY / "rows.csv", na=-999, **options)


def read_saved_model(path):
    document = json.loads(path.read_text("utf-8"))
    assert document["version"] == 1
    return document["model"]


@pytest.mark.parametrize("path", MODEL_PATHS, ids=lambda path: path.stem)
def test_load_format_1_keeps_notes_dropped_terms_and_term_tests(path):
    saved = read_saved_model(path)
    for result, target in zip(get_results(lw.load(path)), saved["targets"], strict=True):
        assert list(map(str, result.notes)) == target["notes"]
        assert list(map(str, result.provenance.notes)) == saved["source_notes"]
        assert result.dropped_terms == target["dropped"]
        assert [test._asdict() for test in result.term_tests] == target["term_tests"]


@pytest.mark.parametrize("path", MODEL_PATHS, ids=lambda path: path.stem)
def test_save_migrated_model_round_trips_in_current_format(path, tmp_path):
    model, new_path = lw.load(path), tmp_path / "model.json"
    model.save(new_path)
    assert json.loads(new_path.read_text("utf-8"))["version"] == FORMAT_VERSION
    assert lw.load(new_path).to_dict() == model.to_dict()


def test_load_format_1_keeps_dropped_rows():
    model = lw.load(PROVENANCE_DIRECTORY / "weighted.json")
    assert (model.rows_used, model.rows_dropped) == (54, 6)
    assert get_results(model)[0].provenance.dropped_rows._asdict() == {
        "missing": 4,
        "zero_weight": 2,
        "missing_by_column": (("area", 3), ("price", 1)),
    }
    assert "Skipped 2 lines above the table in rows.csv." in model.notes


def test_update_format_1_skips_recorded_file():
    model = lw.load(PROVENANCE_DIRECTORY / "weighted.json")
    files = [(file.path, file.digest) for file in get_results(model)[0].provenance.files]
    assert files == [("/tmp/format-1/rows.csv", "b83d080a841a7d0a5ddcab4df0f27051")]
    assert_same_model(model.update(PROVENANCE_DIRECTORY / "rows.csv"), fit_provenance_rows(weights="bedrooms"))


def test_predict_format_1_keeps_na_values(write_file):
    predictions = lw.load(PROVENANCE_DIRECTORY / "weighted.json").predict(
        write_file("area,district\n-999,hills\n90,hills\n")
    )
    assert np.isnan(predictions).tolist() == [True, False]


def test_load_format_1_more_terms_than_rows_note_stays_warning():
    (result,) = get_results(lw.load(PROVENANCE_DIRECTORY / "more-terms-than-rows.json"))
    assert [note.code for note in result.notes] == ["more_terms_than_rows", "text"]
    assert result.warnings == [result.notes[0]]


@pytest.mark.parametrize("kind", ["hc3", "clustered"])
def test_load_format_1_keeps_robust_errors(kind):
    if kind == "hc3":
        formula, options = MODELS["robust"]
        loaded, expected = lw.load(FORMAT_1_DIRECTORY / "robust.json"), lw.fit(formula, read_rows()[:150], **options)
    else:
        loaded, expected = lw.load(PROVENANCE_DIRECTORY / "clustered.json"), fit_provenance_rows(cluster="street")
    assert get_results(loaded)[0].robust.cluster_count == (6 if kind == "clustered" else None)
    assert loaded.to_dict()["se"] == expected.to_dict()["se"]
    assert loaded.to_dict()["f_statistic"] == pytest.approx(expected.to_dict()["f_statistic"], rel=1e-9)
    assert_allclose([loaded.std_err, loaded.p_value], [expected.std_err, expected.p_value], rtol=1e-9)
    assert_allclose(loaded.cov, expected.cov, rtol=1e-9)
    assert_allclose(loaded.term_tests().drop("term"), expected.term_tests().drop("term"), rtol=1e-9)
