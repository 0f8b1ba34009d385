"""Looking up columns by name."""

import polars as pl
import pytest

import leastwise as lw
from leastwise.cli import main
from leastwise.data.io import scan
from leastwise.exceptions import DataError, LeastwiseError
from tests.support.assertions import raises_error
from tests.support.files import read_columns


def test_find_column_duplicate_name_raises_only_on_use(write_file):
    source = scan(write_file("x,x,y\n1,2,3\n"))
    assert read_columns(source, source.find_column("Y ")) == {"y": [3]}
    with raises_error(DataError, "duplicate_column", match="2 columns named 'x'"):
        source.find_column("x")


def test_find_column_unknown_name_gives_hint(write_file):
    with raises_error(LeastwiseError, "unknown_column", match="names="):
        scan(write_file("1,2\n3,4\n")).find_column("y")
    with raises_error(LeastwiseError, "unknown_column", match="uses ~ instead of ="):
        scan(write_file("x,y\n3,4\n")).find_column("y = x")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("name", ["^a$", "*", "^.*$"])
@pytest.mark.parametrize("cells", [["u", "v"] * 4 + [None], [1.5, 2.5] * 4 + [None]])
def test_column_name_like_regex_is_literal(tmp_path, monkeypatch, suffix, name, cells):
    monkeypatch.chdir(tmp_path)
    table = pl.DataFrame({"y": [1, 3, 4, 2, 8, 1, 5, 3, 2], "x": [2, 1, 7, 2, 3, 9, 5, 3, 1], name: cells})
    getattr(table, f"write_{suffix}")(path := f"t.{suffix}")
    for arguments in (
        ["y ~ x", "--by", name],
        ["y", "--missing", "impute"],
        [f"y ~ x + C(`{name}`)"],
        ["y", "--na", "99"],
    ):
        assert main(["fit", arguments[0], path, *arguments[1:], "-o", "m.json"]) == 0
        for output_suffix in ("csv", "parquet"):
            assert main(["predict", "m.json", path, "--keep", name, "-o", f"p.{output_suffix}"]) == 0
            written = getattr(pl, f"read_{output_suffix}")(f"p.{output_suffix}")
            assert written.columns == [name, "prediction"]
            assert list(map(str, written.to_series())) == list(map(str, cells))
    assert main(["report", "m.json", path, "-o", "r.html"]) == 0
    assert lw.fit("y", table).coef == pytest.approx(lw.load("m.json").coef)
