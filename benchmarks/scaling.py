"""Prints the command's time and peak memory on the 5M × 20 files, and on ones ten times as long (13 GB of disk)."""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def write_files(suffix: str, directory: Path) -> tuple[Path, Path]:
    import polars as pl

    from benchmarks.processes import ensure_data_file

    short_path, long_path = ensure_data_file(5_000_000, 19, suffix), directory / f"long.{suffix}"
    getattr(getattr(pl, f"scan_{suffix}")([short_path] * 10), f"sink_{suffix}")(long_path)
    return short_path, long_path


def measure_command(*arguments) -> str:
    runs = []
    for _ in range(2):
        start_time = time.perf_counter()
        process = subprocess.Popen([sys.executable, "-m", "leastwise", *arguments], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"leastwise {arguments[0]} failed")
        runs.append((time.perf_counter() - start_time, usage.ru_maxrss * 1024 / 1e6))
    return f"{min(runs)[0]:.1f} s, {max(megabytes for _, megabytes in runs):.0f} MB"


if __name__ == "__main__":
    print("| Command | 5M rows | 50M rows |\n|---|--:|--:|")
    for suffix, name in (("csv", "CSV"), ("parquet", "Parquet")):
        with tempfile.TemporaryDirectory() as directory_name:
            directory = Path(directory_name)
            # In a separate process, because a child's peak memory starts at its parent's.
            with ProcessPoolExecutor(1) as pool:
                paths = pool.submit(write_files, suffix, directory).result()
            model_path, output_path = directory / "model.json", directory / f"out.{suffix}"
            fit_cells = [measure_command("fit", "y", path, "-o", model_path) for path in paths]
            predict_cells = [measure_command("predict", model_path, path, "-o", output_path) for path in paths]
            print(
                f"| fit, {name} | {' | '.join(fit_cells)} |\n| predict, {name} | {' | '.join(predict_cells)} |",
                flush=True,
            )
