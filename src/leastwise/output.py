"""Atomic file writes, and table output that is safe from CSV formula injection."""

import io
import itertools
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import polars as pl
import polars.selectors as cs
from polars.io.plugins import register_io_source

from leastwise.exceptions import OutputError
from leastwise.text import escape_control_characters

_CSV_SUFFIXES = ("", ".csv", ".txt")
_PARQUET_SUFFIXES = (".parquet", ".pq")
_FORMULA_PREFIX_PATTERN = r"^\s*[=+\-@]|^[\t\r]"
# A sign followed only by a number, which a spreadsheet doesn't execute.
_SIGNED_NUMBER_PATTERN = r"^ *[+-](?:[$€£¥]?[0-9.,][0-9., ]*(?:[eE][+-]?[0-9]+)?%?)? *$"


@contextmanager
def open_atomic(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` on success. Devices and pipes are written directly."""
    with _translate_os_errors(os.fspath(path)):
        try:
            mode = os.stat(path).st_mode
        except FileNotFoundError:
            mode = None
        # /dev/stdout can resolve to a regular file that the shell has opened, possibly for appending.
        is_descriptor = os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
        if is_descriptor or (mode is not None and not stat.S_ISREG(mode)):
            with open(path, "ab") as file:
                yield file
            return
        target = Path(os.path.realpath(path))
        if mode is not None:
            open(target, "ab").close()  # checks write permission: a rename would replace a read-only file
        temporary_path = target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.tmp")
        try:
            with open(temporary_path, "xb") as file:
                if mode is not None:
                    temporary_path.chmod(stat.S_IMODE(mode))
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(target)
        finally:
            with suppress(OSError):
                temporary_path.unlink()


def require_writable(path: str | os.PathLike[str]) -> None:
    """Raise OutputError if `path` is a directory or its parent doesn't exist. Call it before a long computation."""
    with _translate_os_errors(os.fspath(path)):
        os.stat(Path(path).absolute().parent)
        if os.path.isdir(path):
            raise IsADirectoryError("it is a directory")


@contextmanager
def _translate_os_errors(path: str) -> Iterator[None]:
    try:
        yield
    except (OutputError, BrokenPipeError):  # a consumer such as `head` can close the pipe early, which is normal
        raise
    except OSError as error:
        reason = error.strerror or str(error)
        if isinstance(error, FileNotFoundError | NotADirectoryError):
            raise OutputError(
                "output_directory_not_found",
                "Can't write {path}: {reason}. Create its directory first, or choose another path.",
                path=path,
                reason=reason,
            ) from error
        if isinstance(error, PermissionError | IsADirectoryError):
            raise OutputError(
                "output_not_writable",
                "Can't write {path}: {reason}. Choose a writable file that isn't open in another program.",
                path=path,
                reason=reason,
            ) from error
        raise OutputError(
            "write_failed",
            "Can't write {path}: {reason}. Check that the disk is writable and has free space, or choose another path.",
            path=path,
            reason=reason,
        ) from error


def write_table(frames: Iterable[pl.DataFrame], path: str | os.PathLike[str] | None) -> None:
    """Stream `frames`, which share a schema, to CSV or Parquet by the suffix of `path`. None writes CSV to stdout."""
    if path is None:
        with _translate_os_errors("standard output"):
            sys.stdout.flush()
            _write_csv(frames, sys.stdout.buffer)
        return
    suffix = Path(path).suffix.lower()
    if suffix not in _CSV_SUFFIXES + _PARQUET_SUFFIXES:
        raise OutputError(
            "unsupported_table_format",
            "Can't write {path}: {suffix} isn't a supported output format. "
            "Use the suffix .csv, which spreadsheets can open, or .parquet.",
            path=os.fspath(path),
            suffix=suffix,
        )
    with open_atomic(path) as file:
        (_write_parquet if suffix in _PARQUET_SUFFIXES else _write_csv)(frames, file)


def _replace_nan_with_null(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(cs.float().fill_nan(None))


def _escape_formulas(text: pl.Expr) -> pl.Expr:
    """Prefix spreadsheet formulas with an apostrophe, so that they are displayed and not executed."""
    is_formula = text.str.contains(_FORMULA_PREFIX_PATTERN) & ~text.str.contains(_SIGNED_NUMBER_PATTERN)
    return pl.when(is_formula).then("'" + text).otherwise(text).name.keep()


def _write_csv(frames: Iterable[pl.DataFrame], file: BinaryIO) -> None:
    for index, frame in enumerate(frames):
        if index == 0:
            _write_csv_rows(pl.DataFrame([frame.columns], orient="row"), file)
            _require_csv_dtypes(frame)
        _write_csv_rows(frame, file)
    file.flush()


def _require_csv_dtypes(frame: pl.DataFrame) -> None:
    for name, dtype in frame.schema.items():
        if dtype.is_nested() or dtype in (pl.Binary, pl.Object):
            raise OutputError(
                "unsupported_csv_type",
                "CSV can't store column {column!r}, of type {dtype}. Write to a .parquet file.",
                column=name,
                dtype=str(dtype),
            )


def _write_csv_rows(frame: pl.DataFrame, file: BinaryIO) -> None:
    text_columns = (cs.string(include_categorical=True) | cs.enum()).cast(pl.String)
    frame = _replace_nan_with_null(frame).with_columns(_escape_formulas(text_columns), cs.duration().dt.to_string())
    # CSV readers skip blank lines, so a null in a single-column table is quoted.
    frame.write_csv(buffer := io.BytesIO(), include_header=False, null_value='""' if frame.width == 1 else "")
    if file.isatty():
        file.write("\n".join(map(escape_control_characters, buffer.getvalue().decode().split("\n"))).encode())
    else:
        file.write(buffer.getbuffer())


def _write_parquet(frames: Iterable[pl.DataFrame], file: BinaryIO) -> None:
    iterator = map(_replace_nan_with_null, frames)
    first_frame = next(iterator, pl.DataFrame())
    errors: list[BaseException] = []

    def iter_frames(*_: object) -> Iterator[pl.DataFrame]:
        try:
            yield from itertools.chain([first_frame], iterator)
        except (Exception, KeyboardInterrupt) as error:  # re-raised below, because polars would wrap it
            errors.append(error)

    try:
        register_io_source(iter_frames, schema=first_frame.schema).sink_parquet(file)
    except pl.exceptions.PolarsError as error:
        raise OSError(str(error).splitlines()[0]) from error
    if errors:
        raise errors[0]
