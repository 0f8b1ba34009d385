"""Fits on a local Dask cluster of two worker processes."""

import os
import socket

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import leastwise as lw
from tests.support.assertions import assert_same_model, raises_error
from tests.support.datasets import TABLE_FORMULAS, create_table, insert_missing_values, split_frame, write_parts

FRAME = insert_missing_values(create_table(900).sort("g", descending=True), x=17)


@pytest.fixture(scope="module", autouse=True)
def client():
    cluster_options = {"dashboard_address": None, "scheduler_kwargs": {"dashboard": False}, "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", **cluster_options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def to_dask_frame(frame=FRAME, partition_count=4):
    return dd.from_pandas(frame.to_pandas(), npartitions=partition_count)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (TABLE_FORMULAS[1], {"weights": "w"}),
        (TABLE_FORMULAS[5], {}),
        (TABLE_FORMULAS[7], {"se": "hc3"}),
        ("y ~ x + g", {"cluster": "k"}),
        ("y ~ x + g", {"missing": "impute"}),
        ("cbind(y, y2) ~ x", {"by": "g"}),
        ("y ~ .", {}),
    ],
    ids=str,
)
def test_fit_dask_frame_matches_local_fit(formula, options):
    assert_same_model(lw.fit(formula, to_dask_frame(), **options), lw.fit(formula, FRAME, **options))


def test_update_and_predict_empty_partitions_match_local_fit():
    frame = to_dask_frame()
    model = lw.fit("y ~ x + g", frame[frame.g == "a"]).update(frame[frame.g != "a"])
    assert_same_model(model, lw.fit("y ~ x + g", FRAME))
    assert_allclose(model.predict(frame), model.predict(FRAME))


def test_fit_dask_x_and_y_matches_local_fit():
    X, y, w = FRAME["x", "z"].to_numpy(), FRAME["y"].to_numpy(), FRAME["w"].to_numpy()
    expected, frame = lw.fit(X, y, weights=w), to_dask_frame()
    assert_same_model(lw.fit(da.from_array(X, (250, 1)), da.from_array(y, 400), weights=w), expected)
    assert_same_model(lw.fit(frame[["x", "z"]].values, frame.y, weights=frame.w.values), expected)
    assert_allclose(lw.fit(frame[["x", "z"]], frame.y, weights=frame.w).coef, expected.coef, rtol=1e-9)
    with raises_error(lw.DataError, "length_mismatch", match="900 rows, but y has 899"):
        lw.fit(da.from_array(X), y[1:])


def test_select_any_partitioning_gives_same_folds():
    actual, expected = (
        lw.select("y ~ x + g", data, degree=[1, 2]) for data in (to_dask_frame(partition_count=7), FRAME)
    )
    assert_allclose(actual.table()["mse"], expected.table()["mse"], rtol=1e-9)
    assert_same_model(actual.model, expected.model)


def test_scheduler_option_matches_local_fit(run_cli, client, tmp_path):
    paths, model_path = write_parts(tmp_path, split_frame(FRAME, 201, 603)), tmp_path / "m.json"
    scheduler_arguments = ("--scheduler", client.scheduler.address)
    assert run_cli("fit", "y ~ x * g", *paths, "--se", "hc1", "-o", model_path, *scheduler_arguments).exit_code == 0
    assert_same_model(lw.load(model_path), lw.fit("y ~ x * g", FRAME, se="hc1"))
    assert run_cli("fit", "y ~ x * g", paths[0], "-o", model_path, *scheduler_arguments).exit_code == 0
    assert "Skipped 1 file" in run_cli("update", model_path, *paths, "-o", model_path, *scheduler_arguments).stdout
    assert_same_model(lw.load(model_path), lw.fit("y ~ x * g", FRAME))
    actual = run_cli("select", "y ~ x", *paths, "--json", *scheduler_arguments).json["candidates"]
    assert_allclose([candidate["mse"] for candidate in actual], lw.select("y ~ x", FRAME).table()["mse"], rtol=1e-9)


def test_scheduler_unreachable_exits_with_error(run_cli, tmp_path, monkeypatch):
    monkeypatch.setattr("leastwise.data.dask._CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused_socket.getsockname()[1]}"
        outcome = run_cli("fit", "y ~ x", *write_parts(tmp_path, [FRAME]), "--scheduler", address)
    assert (outcome.exit_code, f"Can't connect to a Dask scheduler at {address}" in outcome.stderr) == (1, True)


def test_fit_infinite_value_error_names_partition():
    frame = FRAME.with_columns(z=pl.when(pl.int_range(900) == 460).then(np.inf).otherwise("z"))
    with raises_error(lw.DataError, "infinite_value", match=r"'z' is infinite.*row 11 .*partition 2"):
        lw.fit("y ~ z", to_dask_frame(frame))


def test_fit_text_in_later_partition_raises():
    partitions = [partition.to_pandas() for partition in split_frame(FRAME.select("y", "z"), 450)]
    partitions[1] = (
        partitions[1].astype({"z": str}).assign(z=lambda partition: partition.z.mask(partition.index == 5, "n/a?"))
    )
    frame = dd.from_map(pd.DataFrame.copy, partitions, meta=partitions[0], enforce_metadata=False)
    with raises_error(lw.DataError, "partition_type_mismatch", match=r"'z'.*partition 1"):
        lw.fit("y ~ z", frame)


def test_fit_worker_crash_gives_same_model(tmp_path):
    marker = tmp_path / "crashed"

    def crash_once(partition, partition_info=None):
        if partition_info["number"] == 5 and not marker.exists():
            marker.touch()
            os._exit(1)
        return partition

    frame = to_dask_frame(partition_count=8)
    model = lw.fit("y ~ x * g", frame.map_partitions(crash_once, meta=frame._meta))
    assert marker.exists()
    assert_same_model(model, lw.fit("y ~ x * g", FRAME))
