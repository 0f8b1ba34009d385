"""The per-row arithmetic. The NumPy and Numba backends implement one protocol."""

import functools
import importlib
from typing import Literal, cast

from leastwise.backends.protocol import Backend

BackendName = Literal["numpy", "numba"]

_MODULES = {"numpy": "leastwise.backends.numpy_backend", "numba": "leastwise.backends.numba.backend"}


@functools.cache
def get_backend(name: BackendName) -> Backend:
    """Import backend `name` on first use, because Numba takes half a second to load."""
    return cast(Backend, importlib.import_module(_MODULES[name]))
