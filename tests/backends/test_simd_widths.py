"""The Numba kernels are correct at every SIMD width, whatever the width of this machine."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

import leastwise
from tests.support.paths import REPOSITORY_DIRECTORY

KERNEL_TESTS = Path(__file__).with_name("test_kernels.py")


@pytest.fixture(scope="module")
def cache_directory(pytestconfig, tmp_path_factory):
    """Return a directory that persists until a kernel's source changes. Numba checks only a kernel's own file."""
    if not hasattr(pytestconfig, "cache"):  # -p no:cacheprovider
        return tmp_path_factory.mktemp("numba")
    package_directory = Path(leastwise.__file__).parent
    sources = [
        *sorted(package_directory.glob("backends/numba/*.py")),
        package_directory / "linalg" / "double_double.py",
        REPOSITORY_DIRECTORY / "tests" / "support" / "run_at_simd_width.py",
    ]
    return pytestconfig.cache.mkdir("numba") / hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:16]


@pytest.mark.parametrize("lane_count", [2, 4, 8])
def test_kernels_at_each_width_pass_kernel_tests(lane_count, cache_directory):
    width_directory = cache_directory / f"{lane_count}-lanes"
    pytest_arguments = ["-q", "-p", "no:cacheprovider", KERNEL_TESTS]
    process = subprocess.run(
        [sys.executable, "-m", "tests.support.run_at_simd_width", str(lane_count), *pytest_arguments],
        cwd=REPOSITORY_DIRECTORY,
        env=os.environ | {"NUMBA_CACHE_DIR": str(width_directory), "PYTEST_ADDOPTS": ""},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    assert any(width_directory.rglob("*.nbc")), "the kernels weren't compiled into NUMBA_CACHE_DIR"
