"""Reading spreadsheets."""

import pytest
import xlsxwriter

from leastwise.data.io import scan
from leastwise.data.source import ColumnRequest
from leastwise.exceptions import OptionError
from tests.support.assertions import raises_error
from tests.support.files import build_request, get_read_error_message, read_columns
from tests.support.sample_table import write_xlsx


def test_workbook_sheet_option_selects_sheet(tmp_path):
    path = tmp_path / "t.xlsx"
    write_xlsx(path)
    sales = scan(path, sheet=2)
    assert sales.read_sample(build_request(sales)).locate_row(0) == f"{path}, sheet Sales, row 4"
    assert sales.read_sample(ColumnRequest(verbatim=("day",))).get_verbatim("day")[0] == "2027-01-04"
    assert sales.compute_fingerprints() == scan(path).compute_fingerprints()
    assert sales.compute_fingerprints()[0].digest != scan(path, sheet="Notes").compute_fingerprints()[0].digest
    with raises_error(OptionError, "unknown_sheet", match="Notes and Sales"):
        scan(path, sheet="Costs")


def test_workbook_mixed_cells_keep_digits_and_report_late_text(tmp_path):
    path = tmp_path / "t.xlsx"
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet("S")
        sheet.write_column(0, 0, ["x", 1e-13 / 3, *[1 / 3] * 1500])
        sheet.write_column(0, 1, ["late", *[1] * 1500, "pending"])
        sheet.write_column(0, 2, ["typed", 1.234, "2,5"])
    columns = read_columns(scan(path), "x", "typed")
    assert columns["x"][:2] == pytest.approx([1e-13 / 3, 1 / 3], rel=1e-15, abs=0)
    assert columns["typed"][:2] == [1.234, 2.5]
    assert "sheet S, row 1502, column 'late': 'pending'" in get_read_error_message(path)


def test_workbook_error_cell_is_invalid_text(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "t.xlsx") as workbook:
        workbook.add_worksheet("Empty")
        sheet = workbook.add_worksheet("Data")
        for row, cells in enumerate([["x", "y"], [1, 2], [2, 3], [3, 5], [4], [5]], 2):
            sheet.write_row(row, 27, cells)
        sheet.write_formula(6, 28, "=NA()", None, "#N/A")
        sheet.write_formula(7, 28, "=1/0", None, "#DIV/0!")
    assert "row 8, column 'y': '#DIV/0!' isn't a number" in get_read_error_message(path)
    assert read_columns(scan(path, na="#DIV/0!"), "y") == {"y": [2, 3, 5, None, None]}
