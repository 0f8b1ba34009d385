"""Runs pytest with the Numba kernels at a given SIMD width.

    NUMBA_CACHE_DIR=... python -m tests.support.run_at_simd_width LANE_COUNT PYTEST_ARGUMENT...

Numba's cache doesn't record the forced width, so each width needs its own NUMBA_CACHE_DIR.
"""

import importlib
import os
import sys
from unittest import mock

import numba
import pytest

CPU_FEATURES_BY_LANE_COUNT = {2: "", 4: "+avx", 8: "+avx512f"}


def force_lane_count(lane_count):
    """Show simd.py other CPU features while it is imported. LLVM still targets the host, and splits wider vectors."""
    assert os.environ.get("NUMBA_CACHE_DIR"), "set NUMBA_CACHE_DIR, or the default cache would hold the wrong width"
    numba.njit(lambda: 0)()  # creates the code generator, which reads the real features once
    with mock.patch.object(numba.config, "CPU_FEATURES", CPU_FEATURES_BY_LANE_COUNT[lane_count]):
        simd = importlib.import_module("leastwise.backends.numba.simd")
    assert lane_count == simd.LANES


if __name__ == "__main__":
    force_lane_count(int(sys.argv[1]))
    sys.exit(pytest.main(sys.argv[2:]))
