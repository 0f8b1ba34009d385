"""Detecting the header and the separator."""

import pytest

from leastwise.data.io import scan
from tests.support.files import read_columns
from tests.support.sample_table import SAMPLE_VALUES, format_table


def test_scan_no_header_reads_first_row_as_data(write_file):
    source = scan(write_file(format_table(header=False)))
    assert read_columns(source) == {f"c{index + 1}": values for index, values in enumerate(SAMPLE_VALUES.values())}
    assert "no header" in str(source.get_notes()[0])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1,2\n", {"c1": [1], "c2": [2]}),
        ("NA,2\n3,4\n5,6\n", {"c1": [None, 3, 5], "c2": [2, 4, 6]}),
        ("1,5;2,5\n3,5;4,5\n", {"c1": [1.5, 3.5], "c2": [2.5, 4.5]}),
        ("  1.5   2\n 10.5  30 \n", {"c1": [1.5, 10.5], "c2": [2, 30]}),
        ("# x y\n1 2\n3 4\n", {"x": [1, 3], "y": [2, 4]}),
        ("x y\n1,5 2\n3,5 4\n", {"x": [1.5, 3.5], "y": [2, 4]}),
        ("land,2019,2020\na,1.5,2\nb,3,4\n", {"land": ["a", "b"], "2019": [1.5, 3], "2020": [2, 4]}),
        ("id,1,2\n7,8,9\n4,5,6\n", {"id": [7, 4], "1": [8, 5], "2": [9, 6]}),
        ("g,h\na,b\n", {"g": ["a"], "h": ["b"]}),
        ("x,y\n", {"x": [], "y": []}),
        ("x\n1,5\n2,5\n", {"x": [1.5, 2.5]}),
        ("floor area\n1\n2\n", {"floor area": [1, 2]}),
        ("city\nNew York\nSan Jose\n", {"city": ["New York", "San Jose"]}),
        ('x\n1\n\n2\n""\n\n\n', {"x": [1, None, 2, None]}),
        ('x,g\n1,12" pipe\n2,3" pipe\n3,"a,b"\n', {"x": [1, 2, 3], "g": ['12" pipe', '3" pipe', "a,b"]}),
        ("x,note\n1,a stray \0 in a cell\n", {"x": [1], "note": ["a stray \0 in a cell"]}),
        ("^a.*$,*\n1,b\n", {"^a.*$": [1], "*": ["b"]}),
        ("Site,A\nRows,2\n\ng,y\na,1\nb,2\n", {"g": ["a", "b"], "y": [1, 2]}),
    ],
)
def test_layout_small_file_is_detected(content, expected, write_file):
    assert read_columns(scan(write_file(content))) == expected
