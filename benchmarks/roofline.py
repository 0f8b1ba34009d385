"""The roofline limit on a workload's time, from the machine's memory bandwidth and peak arithmetic rate."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.harness import measure_best_time
from leastwise.parallel import get_thread_count


def measure_bytes_per_second() -> float:
    arrays = [np.ones(50_000_000) for _ in range(get_thread_count())]
    with ThreadPoolExecutor(len(arrays)) as pool:
        return sum(array.nbytes for array in arrays) / measure_best_time(lambda: list(pool.map(np.max, arrays)))[0]


def measure_flops_per_second() -> float:
    matrix = np.ones((2500, 2500))
    return 2 * len(matrix) ** 3 / measure_best_time(lambda: matrix @ matrix)[0]


def measure_limit_seconds(byte_count: int, flop_count: float = 0.0) -> float:
    """Measure on every call, because a shared machine's speed drifts."""
    return max(byte_count / measure_bytes_per_second(), flop_count and flop_count / measure_flops_per_second())
