"""Every format and layout of one table gives the same values."""

import gzip
import io
import json
import pickle
import subprocess
import sys

import pandas as pd
import polars as pl
import pytest
import xlwt

from leastwise.data.io import scan
from leastwise.data.source import TEXT_EPSILON
from tests.support.files import get_read_error, get_read_error_message, read_columns
from tests.support.paths import REFERENCE_DIRECTORY
from tests.support.sample_table import SAMPLE_FRAME, SAMPLE_NAMES, SAMPLE_ROWS, SAMPLE_VALUES, format_table, write_xlsx


def create_number_formatter(thousands_separator, decimal_mark):
    return lambda value: f"{value:,}".translate({ord(","): thousands_separator, ord("."): decimal_mark})


def prefix_lines(text, prefixes):
    return "".join(f"{prefix}{line}\n" for prefix, line in zip(prefixes, text.splitlines(), strict=True))


PLAIN_CSV = format_table()
TEXT_VARIANTS = {
    "commas": PLAIN_CSV,
    "semicolons": format_table(";"),
    "tabs": format_table("\t"),
    "pipes": format_table("|"),
    "quoted fields and repeated spaces": format_table("   "),
    "gzip": gzip.compress(PLAIN_CSV.encode()),
    "byte-order mark": "\ufeff" + PLAIN_CSV,
    "crlf": format_table(end="\r\n"),
    "cr": format_table(end="\r"),
    "no final newline": PLAIN_CSV.rstrip(),
    "titles": "Sales, by district\nExported on,2027-01-04\n\n" + PLAIN_CSV,
    "titles with separators": "Sales,,,,\n,,,,\n" + PLAIN_CSV,
    "group names": "Money,,Details,,\n" + PLAIN_CSV,
    "separator line": "sep=;\n" + format_table(";"),
    "comments": "# a, b, c, d, e\n" + PLAIN_CSV,
    "blank rows": format_table(end="\n\n") + " \n",
    "empty rows": PLAIN_CSV + ",,,,\n,,,,\n",
    "empty columns": format_table(end=",,\n"),
    "separator after the header": PLAIN_CSV.replace("day", "day,"),
    "separator after the rows": format_table(end=",\n").replace("day,", "day"),
    "index": prefix_lines(PLAIN_CSV, [",", "0,", "1,", "2,", "3,"]),
    "row names": prefix_lines(format_table("\t"), ["", '"1"\t', '"2"\t', '"3"\t', '"4"\t']),
    "spaces around cells": format_table(cell=" {} ".format),
    "all quoted": format_table(cell='"{}"'.format),
    "spaces before quotes": format_table(cell=' "{}"'.format),
    "decimal commas": format_table(";", price=create_number_formatter("", ",")),
    "quoted decimal commas": format_table(price=create_number_formatter("", ",")),
    "thousands commas": format_table(price=create_number_formatter(",", ".")),
    "thousands points": format_table(";", price=create_number_formatter(".", ",")),
    "thousands spaces": format_table(";", price=create_number_formatter("\u00a0", ",")),
    "thousands apostrophes": format_table(price=create_number_formatter("'", ".")),
    "dollars": format_table(price=lambda v: f"${v:,}" if v > 0 else f"(${-v})"),
    "euros": format_table(";", price=lambda v: create_number_formatter(".", ",")(v) + " €"),
    "percent": format_table(price=lambda v: f"{v * 100}%"),
    "exponents": format_table(price="{:.10E}".format),
    "typographic minus": format_table(price=lambda v: str(v).replace("-", "−")),
    "capital booleans": format_table(sold=lambda s: str(s).upper()),
    "letter booleans": format_table(sold=lambda s: str(s)[0]),
    "year/month/day": format_table(day="{0.year}/{0.month}/{0.day}"),
    "chinese dates": format_table(day="{0.year}年{0.month}月{0.day}日"),
    "day.month.year": format_table(day="{:%d.%m.%Y}"),
    "day/month/year": format_table(day="{:%d/%m/%Y}"),
    "month/day/year": format_table(day="{0.month}/{0.day}/{0.year} 12:00 AM"),
    "month names": format_table(day="{:%d-%b-%y}"),
    "long month names": format_table(day="{:%B %d, %Y}"),
    "offsets": format_table(day="{:%F}T05:30:00+05:30"),
    "json lines": SAMPLE_FRAME.write_ndjson(),
}


def write_xls(path):
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("Sales")
    for index, row in enumerate([SAMPLE_NAMES, *SAMPLE_ROWS]):
        for column, value in enumerate(row):
            sheet.write(index, column, value, xlwt.easyxf(num_format_str="D-MMM-YY" if column == 4 else "0"))
    workbook.save(path)


WRITERS = {
    "t.parquet": SAMPLE_FRAME.write_parquet,
    "t.arrow": SAMPLE_FRAME.write_ipc,
    "t.arrows": SAMPLE_FRAME.write_ipc_stream,
    "t.xlsx": write_xlsx,
    "t.xls": write_xls,
    "t.ods": lambda path: pd.DataFrame(SAMPLE_ROWS, columns=SAMPLE_NAMES).to_excel(path),
}


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_scan_text_variant_gives_same_values(variant, write_file):
    source = scan(write_file(TEXT_VARIANTS[variant]))
    assert read_columns(source) == SAMPLE_VALUES
    assert source.columns["price"].epsilon == TEXT_EPSILON
    assert [source.columns[name].kind for name in SAMPLE_NAMES] == ["number", "number", "text", "boolean", "date"]


@pytest.mark.parametrize("name", WRITERS)
def test_scan_binary_format_reads_file_and_pipe_and_rejects_truncation(name, tmp_path, monkeypatch):
    path = tmp_path / name
    WRITERS[name](path)
    assert read_columns(scan(path)) == SAMPLE_VALUES
    assert read_columns(pickle.loads(pickle.dumps(scan(path)))) == SAMPLE_VALUES
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    assert read_columns(scan("-")) == SAMPLE_VALUES
    path.write_bytes(path.read_bytes()[:600])
    assert get_read_error(path).code == (
        "invalid_workbook" if path.suffix in (".xlsx", ".xls", ".ods") else "corrupt_file"
    )


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (PLAIN_CSV.encode("gbk"), {"encoding": "gbk"}),
        (PLAIN_CSV.encode("big5", "xmlcharrefreplace").replace(b"&#21306;", "區".encode("big5")), None),
        (format_table("\t", "\r\n").encode("utf-16"), {"encoding": "utf-16"}),
        (PLAIN_CSV.encode("utf-16-le"), {"encoding": "utf-16-le"}),
    ],
)
def test_scan_non_utf8_file_requires_encoding(content, options, write_file):
    assert 'encoding="gbk"' in get_read_error_message(write_file(content))
    if options:
        assert read_columns(scan(write_file(content), **options)) == SAMPLE_VALUES


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (format_table(header=False), {"names": ",".join(SAMPLE_NAMES)}),
        ("A title\n" + format_table(header=False), {"names": SAMPLE_NAMES}),
        (PLAIN_CSV.replace("price", "p"), {"names": SAMPLE_NAMES}),
        ("1,2,3,4,5\n6,7,8,9,0\n" + PLAIN_CSV, {"skip": 2}),
        (format_table("~"), {"sep": "~"}),
        (format_table(day="{:%Y%m%d}"), {"date_format": "%Y%m%d"}),
    ],
)
def test_scan_with_read_option_gives_same_values(content, options, write_file):
    assert read_columns(scan(write_file(content), **options)) == SAMPLE_VALUES


@pytest.mark.parametrize(
    ("case", "row_count"),
    [
        ("airqualityuci", 9357),
        ("auto-mpg", 398),
        ("bike-day", 731),
        ("housing", 20640),
        ("insurance", 1338),
        ("real-estate-valuation", 414),
        ("winequality-red", 1599),
    ],
)
def test_scan_published_data_set_gives_expected_row_counts(case, row_count):
    directory = REFERENCE_DIRECTORY / "real" / case
    if not directory.is_dir():
        pytest.skip("needs the third-party data sets in ../shared/reference")
    metadata = json.loads((directory / "case.json").read_text())
    tokens = [token for option in metadata["options"] for token in option.lstrip("-").split("=")]
    source = scan(directory / metadata["data"], **dict(zip(tokens[::2], tokens[1::2], strict=True)))
    used_columns = {
        metadata["formula"].split("~")[0].strip("` "),
        *(term.split("[")[0] for term in metadata["expected"]["coef"]),
    }
    frame = pl.DataFrame(read_columns(source, *used_columns - {"Intercept"}), strict=False)
    assert (frame.height, frame.drop_nulls().height) == (row_count, metadata["expected"]["rows_used"])


def test_scan_small_csv_avoids_slow_imports(write_file):
    script = f"""
import sys
from leastwise.data.io import scan
from leastwise.data.source import ColumnRequest

list(scan({str(write_file(PLAIN_CSV))!r}).iter_blocks(ColumnRequest(("price", "day"), ("sold",))))
print(sorted({{"fastexcel", "numba", "pandas", "pyarrow"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-X", "utf8", "-c", script], text=True).strip() == "[]"
