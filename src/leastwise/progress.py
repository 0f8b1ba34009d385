"""A progress bar for long operations, shown only if stderr is a terminal."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from leastwise.text import escape_control_characters

DISPLAY_DELAY_SECONDS = 0.5


@contextmanager
def show_progress(label: str, total: int | None, unit: str) -> Iterator[Callable[[int], None]]:
    """Yield a callback that takes the number of units completed since its last call."""
    start_time, completed = time.monotonic(), 0
    bar: Any = None

    def update_progress(increment: int) -> None:
        nonlocal bar, completed
        completed += increment
        if bar is not None:
            bar.update(increment)
        elif time.monotonic() - start_time > DISPLAY_DELAY_SECONDS and sys.stderr is not None and sys.stderr.isatty():
            from tqdm import tqdm  # imported lazily to keep short runs fast

            description = escape_control_characters(label)
            bar = tqdm(desc=description, total=total, initial=completed, unit=unit, unit_scale=True, leave=False)

    try:
        yield update_progress
    finally:
        if bar is not None:
            bar.close()
