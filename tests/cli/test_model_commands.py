"""The commands that use a saved model."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from tests.support.assertions import assert_same_model
from tests.support.datasets import create_degenerate_groups, create_table, split_frame, write_parts

pytestmark = pytest.mark.usefixtures("working_directory")


def test_predict_writes_kept_columns_first_and_notes_to_stderr(run_cli):
    Path("new.csv").write_text("age,id,district,area\n10,007,hills,9000\n,008,hills,90\n")
    outcome = run_cli("predict", "model.json", "new.csv", "--keep", "id,district")
    table = pl.read_csv(outcome.stdout.encode(), schema_overrides={"id": pl.String})
    expected = lw.load("model.json").predict("new.csv")[0]
    assert table.rows() == [("007", "hills", expected), ("008", "hills", None)]
    assert "No prediction for 1 row" in outcome.stderr
    assert "Outside the training range" in outcome.stderr
    assert run_cli("predict", "model.json", "new.csv", "--keep", "id,district", "-o", "-").stdout == outcome.stdout


def test_diagnose_other_than_training_rows_warns(run_cli):
    lines = Path("houses.csv").read_text().splitlines(keepends=True)
    Path("part.csv").write_text("".join(lines[:50]))
    assert run_cli("diagnose", "model.json", "houses.csv").stderr == ""
    assert "aren't the same set" in run_cli("diagnose", "model.json", "part.csv").stderr
    with pytest.warns(lw.LeastwiseWarning, match="aren't the same set"):
        lw.load("model.json").diagnose("part.csv")


def test_evaluate_and_export_transformed_target_note_or_invert_scale(run_cli):
    (model := lw.fit("log(price) ~ area", "houses.csv")).save("log.json")
    for command in (("evaluate", "log.json", "houses.csv"), ("export", "log.json", "--sql", "duckdb")):
        assert "are of log(price)" in run_cli(*command).stderr
        assert run_cli(*command, "--target-scale", "original").stderr == ""
    residuals = np.exp(model.predict("houses.csv")) - pl.read_csv("houses.csv")["price"].to_numpy()
    result = run_cli("evaluate", "log.json", "houses.csv", "--target-scale", "original", "--json").json
    assert result["rmse"] == pytest.approx(np.sqrt(np.mean(residuals**2)))


def test_update_and_merge_saved_models_match_single_fit(run_cli, tmp_path):
    paths, formula = write_parts(tmp_path, split_frame(create_table(), 100, 250)), "y ~ poly(x, 2) + g"
    first_path, second_path, merged_path = (tmp_path / f"{name}.json" for name in ("first", "second", "merged"))
    assert run_cli("fit", formula, paths[0], "-o", first_path).exit_code == 0
    assert run_cli("fit", formula, paths[2], "-o", second_path).exit_code == 0
    assert "Skipped 1 file" in run_cli("update", first_path, *paths[:2], "-o", first_path).stdout
    assert run_cli("merge", second_path, first_path, "-o", merged_path).exit_code == 0
    assert_same_model(lw.load(merged_path), lw.fit(formula, create_table()))


def test_show_and_predict_groups_match_python(run_cli, tmp_path):
    data_path, model_path, output_path = (tmp_path / name for name in ("d.csv", "m.json", "c.csv"))
    create_degenerate_groups().write_csv(data_path)
    assert run_cli("fit", "y ~ x + z", data_path, "--by", "store", "-o", model_path).exit_code == 0
    assert run_cli("show", model_path, "-o", output_path).exit_code == 0
    models = lw.fit("y ~ x + z", create_degenerate_groups(), by="store")
    assert pl.read_csv(output_path)["status"].to_list() == models.table()["status"].to_list()
    assert run_cli("predict", model_path, data_path, "--keep", "store", "-o", output_path).exit_code == 0
    assert_allclose(
        pl.read_csv(output_path)["prediction"].to_numpy(), models.predict(create_degenerate_groups()), rtol=1e-9
    )


def test_predict_several_targets_writes_column_for_each(run_cli, tmp_path):
    formula = "cbind(y, log(z)) ~ poly(x, 2) + g"
    data_path, model_path, output_path = (tmp_path / name for name in ("d.csv", "m.json", "p.csv"))
    create_table().write_csv(data_path)
    assert list(run_cli("fit", formula, data_path, "-o", model_path, "--json").json["targets"]) == ["y", "log(z)"]
    assert run_cli("predict", model_path, data_path, "-o", output_path).exit_code == 0
    assert pl.read_csv(output_path).columns == ["prediction_y", "prediction_log(z)"]
    assert_allclose(
        pl.read_csv(output_path).to_numpy(), lw.fit(formula, create_table()).predict(create_table()), rtol=1e-9
    )
