"""A model applies the parse options of its training files to the files that it reads later."""

import io

import numpy as np
import polars as pl
import pytest

import leastwise as lw
from tests.support.assertions import raises_error

FIRST_CSV = "x,y\n1,2\n2,5\n-200,4\n3,5\n4,9\n"
SECOND_CSV = "x,y\n5,9\n6,-200.0\n-200,1\n7,16\n"


@pytest.fixture(autouse=True)
def create_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "first.csv").write_text(FIRST_CSV)
    (tmp_path / "second.csv").write_text(SECOND_CSV)
    pl.read_csv("second.csv").write_parquet("second.parquet")
    lw.fit("y ~ x", "first.csv", na=-200).save("model.json")


@pytest.mark.parametrize("path", ["second.csv", "second.parquet", "-"])
def test_update_new_file_inherits_na_values(path, run_cli, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(SECOND_CSV.encode())))
    updated = run_cli("update", "model.json", path, "--json").json
    slope, intercept = np.polyfit([1, 2, 3, 4, 5, 7], [2, 5, 5, 9, 9, 16], 1)
    assert updated["coef"] == pytest.approx({"Intercept": intercept, "x": slope})
    assert any("Read '-200' as missing" in note for note in updated["notes"])


def test_predict_and_evaluate_combine_model_and_scan_na_values():
    model = lw.load("model.json")
    assert np.isnan(model.predict("second.csv")).tolist() == [False, False, True, False]
    assert np.isnan(model.predict(lw.scan("second.csv", na=7))).tolist() == [False, False, True, True]
    assert model.evaluate("second.csv")["rows_used"] == 2


def test_predict_after_update_or_merge_inherits_na_values():
    in_memory_model = lw.fit("y ~ x", {"x": [1, 2, 3], "y": [1, 3, 2]})
    for model in (
        in_memory_model.update(lw.scan("first.csv", na=-200)),
        lw.merge([in_memory_model, lw.load("model.json")]),
    ):
        assert np.isnan(model.predict("second.csv")[2])


@pytest.mark.parametrize("options", [{"decimal": ","}, {}])
def test_update_after_decimal_commas_rejects_ambiguous_point(options, tmp_path):
    (tmp_path / "cars.csv").write_text("km;preis\n12.000,5;9000,5\n45.500;7000,0\n80.250;5200,5\n")
    (tmp_path / "ambiguous.tsv").write_text("km\tpreis\n150.000\t2000\n60.000\t6100\n")
    (tmp_path / "english.csv").write_text("km\n150.5\n60.000\n")
    model = lw.fit("preis ~ km", "cars.csv", **options)
    with raises_error(lw.LeastwiseError, "ambiguous_number", match=r"'150.000' is ambiguous.*decimal="):
        model.update("ambiguous.tsv")
    assert model.predict(lw.scan("ambiguous.tsv", decimal=",")) == pytest.approx(model.predict({"km": [15e4, 6e4]}))
    assert model.predict("english.csv") == pytest.approx(model.predict({"km": [150.5, 60]}))
