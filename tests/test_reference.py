"""Cases with stored reference results from NIST, Octave, R and exact arithmetic."""

import io
import json
import re

import numpy as np
import polars as pl
import pytest
from scipy import sparse

import leastwise as lw
from tests.support.paths import FIXTURES_DIRECTORY, REFERENCE_DIRECTORY

FAULTS_DIRECTORY = FIXTURES_DIRECTORY / "faults"


def find_reference_cases(kind):
    directories = sorted(path.parent for path in REFERENCE_DIRECTORY.glob(f"{kind}/*/case.json"))
    skipped = pytest.param(None, marks=pytest.mark.skip(reason=f"needs the data in {REFERENCE_DIRECTORY / kind}"))
    return [pytest.param(directory, id=directory.name) for directory in directories] or [skipped]


def read_case(directory):
    return json.loads((directory / "case.json").read_text())


def build_fit_arguments(directory):
    case = read_case(directory)
    return "fit", case["formula"], directory / case["data"], *case["options"], "--json"


def assert_close(actual, expected, rel, zero_tolerance=1e-12):
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        actual, expected = list(actual.values()), list(expected.values())
    for actual_value, expected_value in zip(
        *(x if isinstance(x, list) else [x] for x in (actual, expected)), strict=True
    ):
        assert actual_value == (
            None
            if expected_value is None
            else pytest.approx(expected_value, rel=rel, abs=0 if expected_value else zero_tolerance)
        )


def assert_error_names(outcome, names):
    assert outcome.exit_code == 1
    assert not outcome.stdout
    for name in names:
        assert re.search(rf"(?<!\w){re.escape(name)}(?!\w)", outcome.stderr), outcome.stderr


def assert_case_matches(run_cli, tmp_path, directory, rel):
    case, model_path = read_case(directory), tmp_path / "model.json"
    expected, outcome = case["expected"], run_cli(*build_fit_arguments(directory), "-o", model_path)
    if "error_names" in expected:
        return assert_error_names(outcome, expected["error_names"])
    actual = outcome.json
    assert run_cli("show", model_path, "--json").json == actual
    for key, value in expected.items():
        if key == "dropped_terms":
            assert list(actual[key]) == value
        elif key == "theta_scaled":
            assert_close(actual["descent"][key], value, rel)
        elif key == "predictions":
            table = pl.read_csv(
                io.StringIO(run_cli("predict", model_path, directory / case["predict"]).stdout), infer_schema=False
            )
            assert_close([float(cell) if cell else None for cell in table["prediction"]], value, rel)
        elif key == "predict_error_names":
            assert_error_names(run_cli("predict", model_path, directory / case["predict"]), value)
        elif key.startswith("hc"):
            assert_close(run_cli(*build_fit_arguments(directory), "--se", key[:3]).json["std_err"], value, 1e-6)
        elif key == "first_rows":
            for kind in ("confidence", "prediction"):
                text = run_cli(
                    "predict", model_path, directory / case["data"], *case["options"], "--interval", kind
                ).stdout
                table = pl.read_csv(io.StringIO(text))
                for row in value:
                    assert_close(list(table.row(row["row"] - 1)), [row["fit"], *row[kind]], rel)
        else:
            assert_close(
                actual[key],
                value,
                1e-6 if key == "p_value" else rel,
                zero_tolerance=1e-300 if key == "p_value" else 1e-12,
            )


@pytest.mark.parametrize("directory", find_reference_cases("nist"))
@pytest.mark.parametrize("interface", ["command", "frame"])
def test_fit_nist_case_has_13_digits(run_cli, directory, interface):
    case = read_case(directory)
    if interface == "command":
        actual = run_cli(*build_fit_arguments(directory)).json
    else:
        actual = lw.fit(case["formula"], pl.read_csv(directory / case["data"], infer_schema_length=None)).to_dict()
    for key, value in case["expected"].items():
        assert_close(actual[key], value, 1e-13 if key == "coef" else 1e-12, zero_tolerance=1e-8)


@pytest.mark.parametrize("directory", find_reference_cases("course"))
def test_fit_course_exercise_matches_octave(run_cli, tmp_path, directory):
    assert_case_matches(run_cli, tmp_path, directory, 1e-10)


@pytest.mark.parametrize("directory", find_reference_cases("real"))
def test_fit_published_data_set_matches_r(run_cli, tmp_path, directory):
    assert_case_matches(run_cli, tmp_path, directory, 1e-8)


@pytest.mark.parametrize("directory", sorted(FAULTS_DIRECTORY.iterdir()), ids=lambda directory: directory.name)
def test_fit_fault_case_of_other_tools_matches_reference(run_cli, tmp_path, directory):
    case = read_case(directory)
    assert_case_matches(run_cli, tmp_path, directory, 1e-6 if "descent" in case["options"] else 1e-9)
    if "dtype" in case:
        table = pl.read_csv(directory / "data.csv")
        columns = {series.name: series.to_numpy() for series in table}
        typed_columns = {
            name: values.astype(case["dtype"]) if values.dtype.kind == "i" else values
            for name, values in columns.items()
        }
        assert_close(lw.fit(case["formula"], typed_columns).to_dict()["coef"], case["expected"]["coef"], 1e-9)


@pytest.mark.parametrize("sparse_type", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_fit_sparse_matrix_matches_dense_reference(sparse_type):
    table, expected = (
        pl.read_csv(FAULTS_DIRECTORY / "sparse-equals-dense/data.csv", infer_schema_length=None),
        read_case(FAULTS_DIRECTORY / "sparse-equals-dense")["expected"],
    )
    actual = lw.fit(sparse_type(table.drop("y").to_numpy()), table["y"]).to_dict()
    assert_close(actual["coef"], expected["coef"], 1e-9)
    assert_close(actual["std_err"], expected["std_err"], 1e-9)


@pytest.mark.parametrize("se", ["hc2", "hc3"])
def test_robust_errors_leverage_one_are_null_and_name_line(run_cli, se):
    directory = FAULTS_DIRECTORY / "hc3-leverage-one"
    line = 2 + pl.read_csv(directory / "data.csv")["g"].index_of("z")
    actual = run_cli(*build_fit_arguments(directory), "--se", se).json
    assert set(actual["std_err"].values()) == {None}
    assert any(f"line {line} has leverage 1" in note for note in actual["notes"])


def test_fit_and_predict_leave_input_unmodified():
    table = pl.read_csv(FAULTS_DIRECTORY / "input-not-modified/data.csv")
    arrays = [np.array(table[names], dtype=np.float64) for names in (["x1", "x2"], "y", "w")]
    copies = [array.copy() for array in arrays]
    lw.fit(*arrays[:2], weights=arrays[2]).predict(arrays[0])
    assert all(map(np.array_equal, arrays, copies))


def test_save_file_size_is_independent_of_row_count(tmp_path):
    table = pl.read_csv(FAULTS_DIRECTORY / "model-keeps-data/data.csv")
    for row_count in (30, 1200):
        lw.fit("y ~ x1 + x2", table.head(row_count)).save(tmp_path / f"{row_count}.json")
    assert (tmp_path / "1200.json").stat().st_size < 1.2 * (tmp_path / "30.json").stat().st_size
