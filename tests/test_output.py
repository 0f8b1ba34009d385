"""Writing tables, and replacing files atomically."""

import errno
import io
import os
import stat
import sys
import threading

import polars as pl
import pytest

from leastwise.exceptions import DataError, OutputError
from leastwise.output import open_atomic, write_table
from tests.support.assertions import raises_error

requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions, links and pipes")
FRAME = pl.DataFrame({"id": ["a,b", None, "c"], "prediction": [0.1 + 0.2, float("nan"), 1e-300]})


@pytest.mark.parametrize(("name", "load"), [("t.csv", pl.read_csv), ("t.PARQUET", pl.read_parquet)])
def test_write_table_csv_and_parquet_round_trip(name, load, tmp_path):
    write_table(iter([FRAME, FRAME]), tmp_path / name)
    assert load(tmp_path / name).rows() == FRAME.fill_nan(None).rows() * 2
    write_table([FRAME.clear()], tmp_path / name)
    assert load(tmp_path / name).columns == FRAME.columns


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
@pytest.mark.parametrize(
    ("error", "expected_type"),
    [
        (KeyboardInterrupt(), KeyboardInterrupt),
        (DataError("invalid_row", "A row is invalid."), DataError),
        (OSError(errno.ENOSPC, "No space left"), OutputError),
    ],
)
def test_write_table_failure_keeps_existing_file(name, error, expected_type, tmp_path):
    def iter_frames():
        yield FRAME
        raise error

    (tmp_path / name).write_text("old")
    with pytest.raises(expected_type):
        write_table(iter_frames(), tmp_path / name)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "old"}


@pytest.mark.parametrize(
    ("name", "code", "advice"),
    [
        ("t.xlsx", "unsupported_table_format", ".parquet"),
        ("absent/t.csv", "output_directory_not_found", "Create its directory"),
    ],
)
def test_write_table_invalid_path_raises_before_consuming_frames(name, code, advice, tmp_path):
    frames = iter([FRAME])
    with raises_error(OutputError, code, match=advice):
        write_table(frames, tmp_path / name)
    assert next(frames) is FRAME


@requires_posix
def test_open_atomic_existing_file_keeps_permissions_and_symlink(tmp_path):
    target, link, new_file, reference_file = (tmp_path / name for name in "abcd")
    target.touch(mode=0o600)
    link.symlink_to(target)
    reference_file.touch()
    for path in link, new_file:
        with open_atomic(path) as file:
            file.write(b"new")
    assert link.is_symlink()
    assert (target.read_bytes(), stat.S_IMODE(target.stat().st_mode)) == (b"new", 0o600)
    assert new_file.stat().st_mode == reference_file.stat().st_mode


@requires_posix
def test_open_atomic_pipe_is_written_directly(tmp_path):
    pipe, received = tmp_path / "pipe", []
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: received.append(pipe.read_bytes()), daemon=True)
    reader.start()
    with open_atomic(pipe) as file:
        file.write(b"new")
    reader.join(10)
    assert received == [b"new"]


def test_write_csv_single_null_cell_is_quoted(capsys):
    write_table([pl.DataFrame({"prediction": [1.0, float("nan")]})], None)
    assert capsys.readouterr().out == 'prediction\n1.0\n""\n'


def test_write_csv_formulas_are_escaped_and_numbers_are_not(capsys):
    formulas, non_formulas = ["=1+1", "+A1", "-1+A1", "@SUM(A1)", " =1", "\tx"], ["-5", "-1.2e3", "+7", "-", "a=b"]
    write_table([pl.DataFrame({"=name": formulas + non_formulas}).cast(pl.Categorical)], None)
    assert capsys.readouterr().out.splitlines() == ["'" + cell for cell in ["=name", *formulas]] + non_formulas


def test_write_csv_column_name_like_regex_is_literal(capsys):
    write_table([pl.DataFrame({"^a$": [float("nan")], "*": ["=b"]})], None)
    assert capsys.readouterr().out == "^a$,*\n,'=b\n"


def test_write_csv_terminal_escapes_control_characters(monkeypatch):
    class FakeTerminal(io.BytesIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(FakeTerminal()))
    write_table([pl.DataFrame({"a\x07": ["\x1b[2J"]})], None)
    assert sys.stdout.buffer.getvalue() == b"a\\x07\n\\x1b[2J\n"
