"""Files and pipes as byte streams: glob expansion, gzip decompression and content hashing."""

import glob
import gzip
import io
import os
import stat
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import xxhash

from leastwise.exceptions import DataError, LeastwiseError

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
STDIN_PATH = "-"
_PEEK_BYTES = 4096


def expand_paths(paths: Paths) -> list[str]:
    """Expand `~` and glob patterns in `paths`. The path of an existing file is never treated as a pattern."""
    expanded: list[str] = []
    for path_like in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = os.fspath(path_like)
        if path != STDIN_PATH and not os.path.exists(path):
            path = os.path.expanduser(path)
        if path == STDIN_PATH or os.path.exists(path):
            expanded.append(path)
        elif "\0" not in path and (matches := glob.glob(path, recursive=True)):
            expanded += sorted(matches)
        else:
            raise DataError(
                "file_not_found", "There is no file {path!r}. Check the path and the working directory.", path=path
            )
    if not expanded:
        raise DataError("no_files", "The list of files is empty. Pass at least one path.")
    return expanded


class _HashingReader(io.RawIOBase):
    """Hashes and counts the bytes that are read, so that a fingerprint needs no second pass."""

    def __init__(self, file: Any) -> None:
        self.file, self.hash, self.bytes_read, self.is_at_eof = file, xxhash.xxh3_128(), 0, False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self.file.readinto(buffer)
        self.hash.update(memoryview(buffer)[:size])
        self.bytes_read += size
        self.is_at_eof = size < len(buffer)
        return size


_OpenStream = tuple[ExitStack, io.BufferedReader, _HashingReader]


class InputFile:
    """A file or a pipe. `first_bytes` is the start of its decompressed content, for format detection."""

    def __init__(self, path: str) -> None:
        is_stdin = path == STDIN_PATH
        self.name = "standard input" if is_stdin else path
        self.path = path if is_stdin else os.path.realpath(path)
        self._digest: str | None = None
        self._pipe: _OpenStream | None = None
        self._is_gzip = False
        with self._translate_errors():
            status = None if is_stdin else os.stat(path)
            self.is_rereadable = status is not None and stat.S_ISREG(status.st_mode)
            self.size = status.st_size if status and self.is_rereadable else 0
            if not self.is_rereadable:
                self._pipe = self._open_stream(path)
                self.first_bytes = self._pipe[1].peek(_PEEK_BYTES)
                return
        with self.open() as (stream, _):
            self.first_bytes = stream.read(_PEEK_BYTES)

    def _open_stream(self, path: str) -> _OpenStream:
        with ExitStack() as stack:
            if path == STDIN_PATH and (sys.stdin is None or sys.stdin.isatty()):
                raise DataError(
                    "no_standard_input", "Nothing is piped to standard input. Pipe a table, or name a file."
                )
            hasher = _HashingReader(sys.stdin.buffer if path == STDIN_PATH else stack.enter_context(open(path, "rb")))
            stream: Any = io.BufferedReader(hasher)
            self._is_gzip = stream.peek(2).startswith(b"\x1f\x8b")
            if self._is_gzip:
                stream = io.BufferedReader(gzip.GzipFile(fileobj=stream))
            return stack.pop_all(), stream, hasher

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except LeastwiseError:
            raise
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise DataError(
                "corrupt_gzip",
                "{file} is a truncated or corrupt gzip file. Download or export it again.",
                file=self.name,
            ) from error
        except IsADirectoryError as error:
            raise DataError(
                "input_is_directory",
                "{path} is a directory. Name the files in it, as in {pattern!r}.",
                path=self.name,
                pattern=os.path.join(self.name, "*.csv"),
            ) from error
        except OSError as error:
            raise DataError(
                "read_failed",
                "Can't read {file}: {reason}. Check the file's permissions.",
                file=self.name,
                reason=error.strerror or str(error),
            ) from error

    @contextmanager
    def open(self) -> Iterator[tuple[io.BufferedReader, _HashingReader]]:
        """Yield the decompressed stream, and the underlying reader, whose `bytes_read` is the offset in the file."""
        with self._translate_errors():
            open_stream, self._pipe = self._open_stream(self.path) if self.is_rereadable else self._pipe, None
            if open_stream is None:
                raise DataError(
                    "pipe_consumed",
                    "{file} can be read only once. Save the data to a file and pass its path.",
                    file=self.name,
                )
            stack, stream, hasher = open_stream
            with stack:
                yield stream, hasher
            if hasher.is_at_eof:
                self._digest = hasher.hash.hexdigest()

    def count_bytes_to_line_end(self, offset: int) -> int:
        """Return the byte count from `offset` to the end of its line, or 0 if the stream isn't seekable."""
        if self._is_gzip or offset >= self.size:
            return 0
        with open(self.path, "rb") as file:
            file.seek(offset)
            return len(file.readline(1 << 16))

    def get_seekable_content(self) -> str | bytes:
        """Return the path of an uncompressed file, and otherwise the full content, for random-access formats."""
        if self.is_rereadable and not self._is_gzip:
            return self.path
        with self.open() as (stream, _):
            return stream.read()

    def compute_digest(self) -> str:
        """Return the hash of the file's bytes. A completed pass has already cached it."""
        if self._digest is None:
            with self._translate_errors(), open(self.path, "rb") as file:
                hasher, buffer = _HashingReader(file), bytearray(1 << 19)  # small enough for the CPU cache
                while hasher.readinto(buffer):
                    pass
            self._digest = hasher.hash.hexdigest()
        return self._digest
