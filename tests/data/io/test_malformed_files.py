"""The errors for malformed files."""

import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leastwise.data.io import chunks, scan
from leastwise.data.source import ColumnRequest
from leastwise.exceptions import LeastwiseError
from tests.support.files import get_read_error, get_read_error_message, read_columns

VALID_ROWS = "1,2,3\n" * 300


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("names", [("a",), ("a", "b", "c")])
@pytest.mark.parametrize("preceding_rows", [0, 1, 300])
@pytest.mark.parametrize(
    ("rows", "code", "field_count"),
    [
        ("1,200,5,6\n", "too_many_fields", 4),
        ("1,200,5,\n", "too_many_fields", 4),
        ("1,2\n", "too_few_fields", 2),
        ('1,"2,3"\n', "too_few_fields", 2),
        ("1,2,3,4\n1,2\n", "too_many_fields", 4),
        ('1,2,"3\n', "unclosed_quote", None),
        ('1,2,"a\n1,2,"b\n', "unclosed_quote", None),
    ],
)
def test_scan_malformed_row_error_names_line(rows, code, field_count, preceding_rows, names, write_file):
    error = get_read_error(write_file("a,b,c\n" + "1,2,3\n" * preceding_rows + rows + VALID_ROWS), *names)
    assert f"line {preceding_rows + 2}" in str(error)
    assert (error.code, error.values.get("field_count")) == (code, field_count)


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize(
    ("content", "code", "expected_message"),
    [
        (b"", "empty_file", "data.csv"),
        (b"\n \n,,\n", "empty_file", "data.csv"),
        (bytes(range(128)), "binary_file", "data.csv"),
        (b"a,b\n1,200,5\n2,300,6\n7,400,8\n", "too_many_fields", "line 2 has 3 fields"),
        (b"a,b,c\n1,2\n1,2\n", "too_few_fields", "line 2 has 2 fields"),
        (b"a,b,c\n1,2,3\n4,5", "too_few_fields", "line 3 has 2 fields"),
        (b"a,b,c\n" + VALID_ROWS.encode() + b"1,2,\xe9\n", "invalid_utf8", "(line 302)"),
        (gzip.compress(b"a,b,c\n" + VALID_ROWS.encode(), mtime=0)[:-9], "corrupt_gzip", "data.csv"),
        (b'{"a": 1}\n\n{"a": "x"}\n{"a": 2}\n', "invalid_cell", "line 3, column 'a': 'x'"),
        (b'{"a": 1}\n' * 300 + b'{"a": 2', "invalid_json_line", "line 301"),
        (b'[{"a": 1}]', "invalid_json_line", "one object per line"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_scan_malformed_file_raises(content, code, expected_message, write_file):
    error = get_read_error(write_file(content))
    assert error.code == code
    assert expected_message in str(error)


def test_scan_over_size_limit_raises(write_file):
    assert "the limit is 100,000" in get_read_error_message(write_file("1," * 100_001))
    assert "line 3 is longer than the limit of 16 MB" in get_read_error_message(
        write_file(b"x\n1\n" + b"1" * (17 << 20))
    )


FRAGMENTS = [*',;\t| "\n\n\r#', "\r\n", "x", "y", "1", "2.5", "1,234", "NA", "true", "1/2/2024", "5%", "区", "\ufeff"]
FRAGMENTS += ['{"a":', "}", "PAR1", "2024-01-02", "1 Jan 24"]
CELLS = st.lists(st.sampled_from(FRAGMENTS), max_size=2).map("".join)
DELIMITED_FILES = st.builds(
    lambda rows, sep: "\n".join(map(sep.join, rows)).encode(),
    st.lists(st.lists(CELLS, min_size=2, max_size=3), max_size=8),
    st.sampled_from(",;\t "),
)
BINARY_FILES = st.builds(bytes.__add__, st.sampled_from([b"", b"PAR1", b"ARROW1", b"PK\3\4", b"\x1f\x8b"]), st.binary())
OPTIONS = st.sampled_from(
    [{}, {}, {"names": "a,b"}, {"skip": 1}, {"decimal": ","}, {"encoding": "utf-16"}, {"date_format": "%d/%m/%Y"}]
)


@settings(max_examples=400)
@given(
    DELIMITED_FILES | BINARY_FILES | st.lists(st.sampled_from(FRAGMENTS)).map(lambda s: "".join(s).encode()),
    OPTIONS,
    st.booleans(),
)
def test_scan_arbitrary_bytes_succeeds_or_raises_leastwise_error(write_file, monkeypatch, content, options, is_chunked):
    monkeypatch.setattr(chunks, "MIN_SAMPLE_LINES", 2)
    monkeypatch.setattr(chunks, "SAMPLE_BYTES", 8 if is_chunked else 1000)
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 8)
    try:
        source = scan(write_file(content), **options)
        names = tuple(source.columns)
        for block in source.iter_blocks(ColumnRequest(labels=names, verbatim=names)):
            assert {len(block.get_labels(name)) for name in names} <= {block.row_count}
        read_columns(source)
    except LeastwiseError:
        pass
