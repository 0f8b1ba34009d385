"""Checks, made before the work starts, that it will fit in memory."""

import functools
import os
from pathlib import Path

from leastwise.exceptions import DataError
from leastwise.messages import Message

# The peak number of terms × terms float64 matrices in each kind of solve.
FLOAT64_MATRIX_COUNT = 6
REFINEMENT_MATRIX_COUNT = 14
EXTENDED_MATRIX_COUNT = 28


@functools.cache
def get_memory_limit() -> int:
    """Return the machine's memory in bytes, or the container's limit if that is lower."""
    try:
        physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError):  # Windows has no sysconf
        physical = 16 << 30
    try:
        return min(physical, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    except (OSError, ValueError):
        return physical


def format_bytes(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB", "TB", "PB"):
        if count < 1000:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.0f} EB"


def estimate_moments_bytes(term_count: int, matrix_count: int = FLOAT64_MATRIX_COUNT) -> int:
    return matrix_count * 8 * term_count * term_count


def require_memory(byte_count: int, operation: str, advice: str | Message) -> None:
    if byte_count > get_memory_limit():
        raise DataError(
            "insufficient_memory",
            "{operation} would need about {required} of memory, and this machine has {available}. {advice}",
            operation=operation,
            required=format_bytes(min(byte_count, 10**300)),
            available=format_bytes(get_memory_limit()),
            advice=advice,
        )


def require_terms(term_count: int, cause: str) -> None:
    if (byte_count := estimate_moments_bytes(term_count)) > get_memory_limit():
        advice = Message(
            "reduce_terms",
            "Use a lower degree, fewer columns or fewer levels; or pass the terms as a NumPy or SciPy sparse "
            "matrix with [[solver=cg]], which needs no X'X.",
        )
        require_memory(byte_count, f"{cause} makes {term_count:,} terms, whose X'X", advice)


def require_precise_solve(term_count: int, matrix_count: int) -> None:
    require_memory(
        estimate_moments_bytes(term_count, matrix_count),
        f"Solving for {term_count:,} terms, which are dependent or need more digits than float64 has,",
        'Use fewer levels, a frequent level as the reference (C(g, ref="...")), and no column that the levels '
        "determine.",
    )
