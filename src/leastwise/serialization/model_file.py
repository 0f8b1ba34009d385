"""Reads and writes a model file."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import xxhash

from leastwise.exceptions import LeastwiseError, ModelError
from leastwise.inference.fit_result import FitResult
from leastwise.output import open_atomic
from leastwise.serialization import schema
from leastwise.serialization.conversion import decode_results, encode_results
from leastwise.serialization.migration import upgrade_format_1
from leastwise.serialization.schema import FORMAT_NAME, FORMAT_VERSION
from leastwise.serialization.validation import require

_CORRUPTION_ERRORS = (
    msgspec.MsgspecError,
    LeastwiseError,
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    OverflowError,
    RecursionError,
)


def compute_checksum(model: Any) -> str:
    """Hash the values and not the text, so that reformatting the file is harmless."""
    return xxhash.xxh3_64_hexdigest(msgspec.msgpack.encode(model, order="sorted"))


def save_results(results: Sequence[FitResult], path: str | os.PathLike[str], *, with_moments: bool) -> None:
    # The round trip gives the values as a reader will see them, with null for NaN.
    model = msgspec.json.decode(msgspec.json.encode(encode_results(results, with_moments=with_moments)))
    with open_atomic(path) as file:
        file.write(msgspec.json.encode(schema.File(FORMAT_NAME, FORMAT_VERSION, compute_checksum(model), model)))
        file.write(b"\n")


def load_results(path: str | os.PathLike[str]) -> list[FitResult]:
    try:
        text = Path(path).read_bytes()
    except OSError as error:
        raise ModelError(
            "unreadable_model",
            "Can't read the model {path}: {reason}. Check the path.",
            path=os.fspath(path),
            reason=str(error.strerror),
        ) from None
    try:
        header = msgspec.json.decode(text, type=schema.Header)
        require(
            header.format == FORMAT_NAME and header.version >= 1, f'it has no "format": "{FORMAT_NAME}" and version'
        )
        if header.version <= FORMAT_VERSION:
            file = msgspec.json.decode(text, type=schema.File)
            require(file.checksum == compute_checksum(file.model), "its contents don't match its checksum")
            model = upgrade_format_1(file.model) if header.version == 1 else file.model
            return decode_results(msgspec.convert(model, schema.Model))
    except _CORRUPTION_ERRORS as error:
        raise ModelError(
            "corrupt_model",
            "{path} is damaged, or is not a leastwise model: {reason}. {advice}.",
            path=os.fspath(path),
            reason=str(error),
            advice="Restore it from a copy, or fit the model again"
            if text.startswith(b"{")
            else "The model comes before the data",
        ) from None
    raise ModelError(
        "newer_model_format",
        "{path} was saved by a newer version of leastwise, in format {version}; this one reads formats up to "
        "{supported_version}. Upgrade leastwise.",
        path=os.fspath(path),
        version=header.version,
        supported_version=FORMAT_VERSION,
    )
