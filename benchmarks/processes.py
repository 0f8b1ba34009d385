"""Workloads that use the disk: whole processes, from start to exit, and the model file."""

import json
import os
import pickle
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import polars as pl
import statsmodels.api as sm

import leastwise as lw
from benchmarks import peers
from benchmarks.harness import Workload, measure_best_time
from benchmarks.in_memory import generate_data

DATA_DIRECTORY = Path(tempfile.gettempdir()) / "leastwise-benchmarks"  # persistent: large files are slow to write

STATSMODELS_SCRIPT = """
import sys, pandas, statsmodels.formula.api as smf
fit = smf.ols("y ~ x1 + x2", pandas.read_csv(sys.argv[1])).fit()
fit.summary()
print(fit.params.tolist())
"""
POLARS_DS_SCRIPT = """
import sys, polars as pl, polars_ds
frame = (pl.read_csv if sys.argv[1].endswith("csv") else pl.read_parquet)(sys.argv[1])
*slopes, intercept = frame.select(polars_ds.lin_reg(*frame.columns[:-1], target="y", add_bias=True)).item()
print([intercept, *slopes])
"""
POLARS_PREDICT_SCRIPT = """
import sys, json, polars as pl
intercept, *slopes = json.loads(sys.argv[3])
total = sum(pl.col(f"x{index + 1}") * slope for index, slope in enumerate(slopes)) + intercept
pl.scan_csv(sys.argv[1]).select(prediction=total).sink_csv(sys.argv[2])
"""
FIRST_CALL_SCRIPT = """
import numpy as np, {module}
rng = np.random.default_rng(0)
X, y = rng.random(({row_count}, 10)), rng.random({row_count})
{call}
"""


def ensure_data_file(row_count, column_count, suffix):
    path = DATA_DIRECTORY / f"{row_count}x{column_count}.{suffix}"
    if not path.exists():
        DATA_DIRECTORY.mkdir(exist_ok=True)
        frame = peers.build_frame(*generate_data(row_count, column_count)).select(pl.all().round(5))
        getattr(frame, f"write_{suffix}")(path)
    return path


def run_python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    output = subprocess.run(command, check=True, capture_output=True, env=os.environ | environment).stdout
    return json.loads(output or "null")


def run_fit_command(path):
    return list(run_python("-m", "leastwise", "fit", "y", path, "--json")["coef"].values())


def build_startup():
    path = ensure_data_file(47, 2, "csv")
    return Workload(
        partial(run_fit_command, path), {"pandas and statsmodels": partial(run_python, "-c", STATSMODELS_SCRIPT, path)}
    )


def build_file_fit(suffix):
    path = ensure_data_file(5_000_000, 19, suffix)
    read_seconds = measure_best_time(
        lambda: sum(len(batch) for batch in getattr(pl, f"scan_{suffix}")(path).collect_batches())
    )[0]
    return Workload(
        partial(run_fit_command, path),
        {"polars and polars-ds": partial(run_python, "-c", POLARS_DS_SCRIPT, path)},
        read_seconds,
    )


def build_file_prediction():
    path = ensure_data_file(5_000_000, 19, "csv")
    model_path, output_path = DATA_DIRECTORY / "model.json", DATA_DIRECTORY / "out.csv"
    (model := lw.fit("y", path)).save(model_path)
    baselines = {
        "polars, streaming": partial(run_python, "-c", POLARS_PREDICT_SCRIPT, path, output_path, model.coef.tolist())
    }
    return Workload(partial(run_python, "-m", "leastwise", "predict", model_path, path, "-o", output_path), baselines)


def build_first_call(row_count, *, compiled):
    def run_leastwise():
        with tempfile.TemporaryDirectory() as empty_directory:
            run_python(
                "-c",
                FIRST_CALL_SCRIPT.format(module="leastwise", call="leastwise.fit(X, y)", row_count=row_count),
                **({} if compiled else {"NUMBA_CACHE_DIR": empty_directory}),
            )

    script = FIRST_CALL_SCRIPT.format(
        module="sklearn.linear_model as lm", call="lm.LinearRegression().fit(X, y)", row_count=row_count
    )
    return Workload(run_leastwise, {"scikit-learn": partial(run_python, "-c", script)})


def build_save_and_load():
    X, y = generate_data(3000, 1000)
    DATA_DIRECTORY.mkdir(exist_ok=True)
    model, peer_model, path = lw.fit(X, y), sm.OLS(y, sm.add_constant(X)).fit(), DATA_DIRECTORY / "wide.model"

    def round_trip_json():
        model.save(path)
        return lw.load(path).coef

    def round_trip_pickle():
        path.write_bytes(pickled := pickle.dumps(peer_model))
        return pickle.loads(pickled).params

    return Workload(round_trip_json, {"statsmodels, pickled": round_trip_pickle})


WORKLOADS = {
    "command, 47-row CSV": build_startup,
    "command, CSV 5M × 20": partial(build_file_fit, "csv"),
    "command, Parquet 5M × 20": partial(build_file_fit, "parquet"),
    "command, predict CSV 5M × 20": build_file_prediction,
    "new process, 10,000 × 10, nothing compiled": partial(build_first_call, 10_000, compiled=False),
    "new process, 1M × 10, nothing compiled": partial(build_first_call, 1_000_000, compiled=False),
    "new process, 1M × 10": partial(build_first_call, 1_000_000, compiled=True),
    "save and load, 1,000 terms": build_save_and_load,
}
