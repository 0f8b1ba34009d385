"""One small table with a column of each kind, to be written in every file format."""

import datetime

import polars as pl
import xlsxwriter

SAMPLE_NAMES = ["price", "area", "区", "sold", "day"]
SAMPLE_ROWS = [
    (1234.5, 80.0, "北 区", True, datetime.date(2027, 1, 4)),
    (-20.25, 61.0, "None", False, datetime.date(2027, 2, 13)),
    (1234567.0, 45.0, "east", True, datetime.date(2026, 12, 31)),
    (0.125, 120.0, "east", False, datetime.date(2027, 3, 1)),
]
SAMPLE_FRAME = pl.DataFrame(SAMPLE_ROWS, schema=SAMPLE_NAMES, orient="row")
SAMPLE_VALUES = {
    "price": [1234.5, -20.25, 1234567.0, 0.125],
    "area": [80, 61, 45, 120],
    "区": ["北 区", "None", "east", "east"],
    "sold": [1, 0, 1, 0],
    "day": [20822, 20862, 20818, 20878],
}


def format_table(sep=",", end="\n", *, price=str, sold=str, day="{:%F}", cell=str, header=True):
    """Return SAMPLE_ROWS as delimited text. `price`, `sold` and `day` format a column, and `cell` every cell."""
    rows = [[price(row[0]), f"{row[1]:g}", row[2], sold(row[3]), day.format(row[4])] for row in SAMPLE_ROWS]
    quoted = [
        [f'"{text}"' if sep.strip(" ") in text else text for text in row] for row in [SAMPLE_NAMES] * header + rows
    ]
    return "".join(sep.join(map(cell, row)) + end for row in quoted)


def write_xlsx(path):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yyyy"}) as workbook:
        workbook.add_worksheet("Notes").write(0, 0, "Read me")
        sheet = workbook.add_worksheet("Sales")
        sheet.write(0, 1, "A title")
        for index, row in enumerate([SAMPLE_NAMES, *SAMPLE_ROWS]):
            sheet.write_row(index + 2, 1, row)
