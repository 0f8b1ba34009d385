"""NumPy arrays as they are stored in a model file."""

import base64
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from leastwise.serialization.schema import Array

_MAX_LISTED_VALUES = 20_000  # longer arrays are stored as base64


def encode_array(array: NDArray[Any]) -> Array:
    kind: Literal["float64", "int64"] = "int64" if array.dtype.kind in "iu" else "float64"
    if array.ndim <= 1 and array.size <= _MAX_LISTED_VALUES and not np.isinf(array).any():
        return Array(array.shape, kind, values=array.ravel().tolist())
    return Array(array.shape, kind, base64=base64.b64encode(array.astype(f"<{kind[0]}8", order="C").data).decode())


def decode_array(saved: Array) -> NDArray[Any]:
    if saved.base64 is None:
        flat = np.array(saved.values, dtype=saved.type)
    else:
        flat = np.frombuffer(base64.b64decode(saved.base64), f"<{saved.type[0]}8").astype(saved.type)
    return flat.reshape(saved.shape)
