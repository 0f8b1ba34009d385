"""Thread parallelism whose results don't depend on the thread count."""

import functools
import itertools
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")


@functools.cache
def _find_blas_libraries(*, is_scipy_loaded: bool) -> list[Any]:
    # The search takes milliseconds. `is_scipy_loaded` is the cache key, because SciPy loads a BLAS of its own.
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _get_blas_libraries() -> list[Any]:
    return _find_blas_libraries(is_scipy_loaded="scipy.linalg" in sys.modules)


class _BlasThreadLimiter:
    """A reference-counted limit of one BLAS thread. The setting is process-wide, so concurrent fits share it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.reference_count = 0
        self.saved_limits: dict[str, tuple[Any, int]] = {}  # file path -> (library, original thread count)

    def acquire(self) -> None:
        with self.lock:
            self.reference_count += 1
            for library in _get_blas_libraries():
                if library.filepath not in self.saved_limits:
                    self.saved_limits[library.filepath] = library, library.num_threads
                    library.set_num_threads(1)

    def release(self) -> None:
        with self.lock:
            self.reference_count -= 1
            if not self.reference_count:
                for library, thread_count in self.saved_limits.values():
                    library.set_num_threads(thread_count)
                self.saved_limits.clear()

    def get_original_limits(self) -> list[int]:
        """Return each library's thread count as the caller configured it."""
        with self.lock:
            saved = [thread_count for _, thread_count in self.saved_limits.values()]
            return saved or [library.num_threads for library in _get_blas_libraries()]

    def reset_after_fork(self) -> None:
        self.lock = threading.Lock()
        self.reference_count = 1
        self.release()


_blas_limiter = _BlasThreadLimiter()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_blas_limiter.reset_after_fork)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Limit BLAS to one thread. Its threads would change the rounding and compete with the thread pool."""
    _blas_limiter.acquire()
    try:
        yield
    finally:
        _blas_limiter.release()


_thread_limit = ContextVar("thread_limit", default=sys.maxsize)


@contextmanager
def limit_threads(max_threads: int) -> Iterator[None]:
    """Use at most `max_threads` threads for work that the calling thread starts. Other callers are unaffected."""
    token = _thread_limit.set(max_threads)
    try:
        yield
    finally:
        _thread_limit.reset(token)


def get_thread_count() -> int:
    """Return the number of usable cores. The caller's BLAS limit (threadpoolctl, OMP_NUM_THREADS) applies too."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min([core_count, _thread_limit.get(), *_blas_limiter.get_original_limits()]))


def ordered_map(function: Callable[[T], R], items: Iterable[T], max_threads: int = 64) -> Iterator[R]:
    """Run `map` on a thread pool. The number of pending items is bounded, so `items` can have any length."""
    iterator = iter(items)
    first_items = list(itertools.islice(iterator, 2))
    thread_count = 1 if len(first_items) < 2 else min(get_thread_count(), max_threads)
    iterator = itertools.chain(_pop_items(first_items), iterator)
    if thread_count == 1:
        yield from map(function, iterator)
        return
    # A pool per call costs 0.1 ms and leaves no threads running, so the process can fork safely.
    pool = ThreadPoolExecutor(thread_count, thread_name_prefix="leastwise")
    pending: deque[Future[R]] = deque()
    try:
        for item in iterator:
            pending.append(pool.submit(function, item))
            if len(pending) > thread_count + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _pop_items(items: list[T]) -> Iterator[T]:
    """Yield and remove each item, so that the list doesn't keep it in memory."""
    while items:
        yield items.pop(0)


def tree_reduce(merge: Callable[[T, T], T], items: Iterable[T]) -> T:
    """Merge adjacent items pairwise, so rounding error and memory grow with log(count). `items` must not be empty."""
    stack: list[T] = []
    for count, item in enumerate(items, start=1):
        stack.append(item)
        for _ in range((count & -count).bit_length() - 1):
            stack[-2:] = [merge(*stack[-2:])]
    while len(stack) > 1:
        stack[-2:] = [merge(*stack[-2:])]
    return stack[0]
