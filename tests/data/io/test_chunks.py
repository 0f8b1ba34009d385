"""Reading a file or a pipe in chunks."""

import gzip
import io
import os
import sys
import threading

import pytest
import xxhash

from leastwise.data.io import scan
from leastwise.data.source import ColumnRequest
from leastwise.exceptions import DataError
from tests.support.assertions import raises_error
from tests.support.files import read_columns


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_iter_blocks_many_chunks_keeps_row_order_and_line_numbers(end, write_file):
    lines, line_numbers = ["Title", "", "x,note"], []
    for row in range(200):
        line_numbers.append(len(lines) + 1)
        lines += (
            [f'{row},"two', 'lines, ""quoted"""']
            if row % 3 == 0
            else [f'{row},{row}" pipe' if row == 100 else f"{row},a"]
        )
        lines += [""] * (row % 7 == 0) + [","] * (row % 11 == 0)
    path = write_file(end.join(lines))
    blocks = list(scan(path).iter_blocks(ColumnRequest(("x",), block_rows=4)))
    assert len(blocks) > 20
    rows = [(block, row) for block in blocks for row in range(block.row_count)]
    assert [block.get_numbers("x")[row] for block, row in rows] == [block.row_offset + row for block, row in rows]
    assert [block.locate_row(row) for block, row in rows] == [f"{path}, line {number}" for number in line_numbers]


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("pipe_type", ["stdin", "fifo"])
def test_read_sample_pipe_is_not_consumed(pipe_type, tmp_path, monkeypatch):
    content = gzip.compress(("x,y\n" + "".join(f"{i},{-i}\n" for i in range(500))).encode())
    path = tmp_path / "pipe" if pipe_type == "fifo" else "-"
    if pipe_type == "stdin":
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    elif hasattr(os, "mkfifo"):
        os.mkfifo(path)
        threading.Thread(target=path.write_bytes, args=[content], daemon=True).start()
    else:
        pytest.skip("this system has no named pipes")
    source = scan(path)
    assert 0 < source.read_sample(ColumnRequest(("x",))).row_count < 500
    assert read_columns(source)["x"] == list(range(500))
    assert not source.is_rereadable
    assert source.compute_fingerprints() == ()
    with raises_error(DataError, "pipe_consumed"):
        read_columns(source)


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("is_after_pass", [False, True])
@pytest.mark.parametrize("encode", [bytes, gzip.compress])
def test_fingerprint_large_file_hashes_all_bytes(is_after_pass, encode, write_file):
    path = write_file(encode(b"x,y\n" + b"1,2\n" * 3000))
    source = scan(path)
    if is_after_pass:
        read_columns(source)
    (fingerprint,) = source.compute_fingerprints()
    assert (fingerprint.path, fingerprint.digest) == (str(path.resolve()), xxhash.xxh3_128_hexdigest(path.read_bytes()))
