"""Paths, globs and several files as one source."""

import pickle

import polars as pl
import pytest

from leastwise.data.io import scan
from leastwise.data.source import ColumnRequest
from leastwise.exceptions import DataError, OptionError
from tests.support.assertions import raises_error
from tests.support.files import get_read_error, read_columns


def test_scan_multiple_files_matches_columns_and_skips_repeated_path(write_file, tmp_path):
    first_path = write_file("x,y,extra\n1,2,0\n", "a.csv")
    write_file("Y;x\n4;3\n", "b.csv")
    pl.DataFrame({"y": [6], "x": [5]}).write_parquet(tmp_path / "c.parquet")
    source = scan([tmp_path / "*.*", first_path])
    assert read_columns(source, "x", "y") == {"x": [1, 3, 5], "y": [2, 4, 6]}
    assert [block.row_offset for block in source.iter_blocks(ColumnRequest(("x",)))] == [0, 1, 2]
    assert "more than once" in str(source.get_notes()[0])
    with raises_error(DataError, "column_not_in_all_files", match=r"b\.csv doesn't"):
        source.find_column("extra")


def test_scan_existing_path_is_not_expanded_as_glob(write_file, tmp_path):
    write_file("x\n1\n", "h1.csv")
    assert read_columns(scan(write_file("x\n2\n", "h[1].csv"))) == {"x": [2]}
    pl.DataFrame({"x": [3]}).write_parquet(tmp_path / "h[1].parquet")
    assert read_columns(scan(tmp_path / "h[1].parquet")) == {"x": [3]}


def test_split_by_file_ambiguous_dates_keep_shared_format(write_file):
    source = scan([write_file(f"day,x\n{1 + 12 * (i == 11)}/2/2024,{i}\n", f"{i}.csv") for i in range(12)])
    file_sources = pickle.loads(pickle.dumps(source.split_by_file()))
    assert read_columns(file_sources[0]) == {"day": [19754], "x": [0]}
    selected = source.select_files([index >= 9 for index in range(12)])
    assert read_columns(selected)["x"] == [9, 10, 11]
    assert selected.compute_fingerprints() == source.compute_fingerprints()[9:]


@pytest.mark.parametrize("separators", [",;", "\t\t"])
def test_scan_mixed_locales_infers_format_per_locale(write_file, separators):
    english = write_file("x|y\n1.5|2.5\n2.5|3.25\n".replace("|", separators[0]), "en.csv")
    german = write_file("x|y\n1,5|1.234\n2,5|2,5\n".replace("|", separators[1]), "de.csv")
    assert read_columns(scan([english, german])) == {"x": [1.5, 2.5, 1.5, 2.5], "y": [2.5, 3.25, 1234, 2.5]}
    ambiguous = write_file("x|y\n1,5|1.234\n2,5|7\n".replace("|", separators[1]), "de.csv")
    assert get_read_error([english, ambiguous], "y").code == "ambiguous_number"


def test_scan_invalid_path_raises(tmp_path):
    assert get_read_error(tmp_path / "*.csv").code == "file_not_found"
    assert get_read_error(tmp_path).code == "input_is_directory"
    assert get_read_error([]).code == "no_files"


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"sep": "ab"}, "invalid_separator"),
        ({"decimal": ";"}, "invalid_decimal_mark"),
        ({"encoding": "rot13"}, "unknown_encoding"),
        ({"names": "a,a"}, "invalid_names"),
        ({"skip": -1}, "invalid_skip"),
        ({"date_format": "dmy"}, "invalid_date_format"),
    ],
)
def test_scan_invalid_option_raises(options, code, write_file):
    with raises_error(OptionError, code, match=f"{next(iter(options))}="):
        scan(write_file("x\n1\n"), **options)
