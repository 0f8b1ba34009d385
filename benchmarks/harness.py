"""Times one workload for leastwise and for each peer, on the same data, and checks that their outputs agree."""

import gc
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

DEFAULT_TOLERANCE = 1e-8
EXTRA_ROUND_COUNT = 2
Implementation = Callable[[], Any]  # returns its output as numbers, or None if there is nothing to compare


class Workload(NamedTuple):
    leastwise: Implementation
    peers: dict[str, Implementation]
    limit_seconds: float | None = None  # to read the input once, or to do the arithmetic at the machine's peak rate
    tolerance: float = DEFAULT_TOLERANCE  # on the relative difference between outputs


class Timings(NamedTuple):
    leastwise_seconds: float
    peer_seconds: dict[str, float]
    excluded_peers: list[str]  # descriptions of those that failed or disagreed
    limit_seconds: float | None


def measure_best_time(implementation: Implementation, reference_seconds: float = np.inf) -> tuple[float, Any]:
    """Return the minimum time of several runs after a warm-up, and the output.

    An implementation that is much slower than `reference_seconds` gets fewer runs.
    """
    gc.collect()
    time.sleep(0.2)  # BLAS and TBB threads keep spinning after the previous implementation
    start_time = time.perf_counter()
    output = implementation()
    best_seconds = time.perf_counter() - start_time
    if best_seconds > max(5.0, 3 * reference_seconds) and reference_seconds < np.inf:
        return best_seconds, output
    deadline, run_count = time.perf_counter() + 0.6, 0
    while run_count < _get_min_run_count(best_seconds, reference_seconds) or time.perf_counter() < deadline:
        start_time = time.perf_counter()
        implementation()
        best_seconds, run_count = min(best_seconds, time.perf_counter() - start_time), run_count + 1
    return best_seconds, output


def _get_min_run_count(seconds: float, reference_seconds: float) -> int:
    return 1 if seconds > max(3 * reference_seconds, 0.3) else 3 if seconds > 0.5 else 5


def _compute_relative_error(output: Any, expected: Any) -> float:
    if output is None:
        return 0.0
    return np.abs(np.ravel(output).astype(float) - np.ravel(expected)).max() / np.abs(expected).max()


def run_workload(workload: Workload) -> Timings:
    leastwise_seconds, expected = measure_best_time(workload.leastwise)
    peer_seconds, excluded_peers = {}, []
    for name, implementation in workload.peers.items():
        try:
            seconds, output = measure_best_time(implementation, min(peer_seconds.values(), default=np.inf))
        except Exception as error:
            excluded_peers.append(f"{name} fails ({type(error).__name__})")
            continue
        if (relative_error := _compute_relative_error(output, expected)) <= workload.tolerance:
            peer_seconds[name] = seconds
        else:
            excluded_peers.append(f"{name} ({format_duration(seconds)}, relative error {relative_error:.0e})")
    # A shared machine's speed drifts, so the two implementations in the ratio run alternately.
    fastest = min(peer_seconds, key=peer_seconds.__getitem__, default=None)
    for _ in range(EXTRA_ROUND_COUNT if fastest and max(leastwise_seconds, peer_seconds[fastest]) < 5 else 0):
        leastwise_seconds = min(leastwise_seconds, measure_best_time(workload.leastwise)[0])
        peer_seconds[fastest] = min(peer_seconds[fastest], measure_best_time(workload.peers[fastest])[0])
    return Timings(leastwise_seconds, peer_seconds, excluded_peers, workload.limit_seconds)


def format_duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"
