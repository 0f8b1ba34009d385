"""The reader of xlsx, xls and ods sheets. Cells are converted to text, and then parsed like those of a CSV file."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import polars as pl

from leastwise.data.io.input_file import InputFile
from leastwise.data.io.layout import LAYOUT_SAMPLE_LINES, detect_layout
from leastwise.data.io.options import ReaderConfig
from leastwise.data.io.records import Record
from leastwise.data.io.table import RawBatch, Table, create_row_locator
from leastwise.data.io.xlsx_errors import find_error_cells
from leastwise.exceptions import DataError, OptionError
from leastwise.messages import Message

if TYPE_CHECKING:
    from fastexcel import ExcelReader

SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class WorkbookTable(Table):
    fits_in_sample = True  # a sheet can only be loaded in full
    sheet: str

    def __init__(self, file: InputFile, config: ReaderConfig) -> None:
        super().__init__(file, config)
        with self._open_workbook() as (workbook, content):
            self.sheet = self._select_sheet(workbook)
            self.name = f"{file.name}, sheet {self.sheet}"
            frame = self._read_nonblank_rows(workbook, content)
        records = [
            Record(row_number, [cell or "" for cell in cells])
            for row_number, *cells in frame.head(LAYOUT_SAMPLE_LINES).rows()
        ]
        self._layout = detect_layout(records, config, self.name, None)
        self.notes += self._layout.notes
        self._sample = self._extract_data_rows(frame)
        self.row_count = self._sample.row_count
        self._register_columns(self._layout.names)

    @contextmanager
    def _open_workbook(self) -> Iterator[tuple["ExcelReader", bytes]]:
        import fastexcel  # imported lazily to keep other formats fast

        with self.file.open() as (stream, _):
            content = stream.read()  # given a path, fastexcel would select the format by its suffix
        try:
            yield fastexcel.read_excel(content), content
        except (fastexcel.FastExcelError, BadZipFile, ParseError) as error:
            raise DataError(
                "invalid_workbook",
                "{file} can't be read as a workbook: it is truncated, password-protected "
                "or another kind of archive. Extract it, or save it again as xlsx or CSV.",
                file=self.file.name,
            ) from error

    def _select_sheet(self, workbook: "ExcelReader") -> str:
        sheet_names, requested = workbook.sheet_names, self.config.sheet
        if not sheet_names:
            raise DataError("no_sheets", "{file} has no sheets. Check how it was saved.", file=self.name)
        if requested is None:
            if len(sheet_names) == 1:
                return sheet_names[0]
            sheets = (workbook.load_sheet(name, header_row=None) for name in sheet_names)
            selected = next((sheet.name for sheet in sheets if sheet.width > 1 and sheet.height > 1), sheet_names[0])
            self.notes.append(
                Message(
                    "sheet_selected",
                    "Read sheet {sheet} of {file}, which has {sheets:list}. Pass [[sheet]] to select another.",
                    sheet=selected,
                    file=self.name,
                    sheets=sheet_names,
                )
            )
            return selected
        names_by_key = {str(number): name for number, name in enumerate(sheet_names, 1)}
        names_by_key |= {name.casefold(): name for name in sheet_names}
        if requested.casefold() not in names_by_key:
            raise OptionError(
                "unknown_sheet",
                "{file} has no sheet {sheet!r}. Set [[sheet]] to one of {sheets:list 20}.",
                file=self.name,
                sheet=requested,
                sheets=sheet_names,
            )
        return names_by_key[requested.casefold()]

    def _read_nonblank_rows(self, workbook: "ExcelReader", content: bytes) -> pl.DataFrame:
        """Return the non-blank rows as text, after a first column "row" with their 1-based numbers."""

        def load_sheet(dtype: Literal["string", "float", "boolean"]) -> pl.DataFrame:
            return workbook.load_sheet(self.sheet, header_row=None, skip_rows=0, dtypes=dtype).to_polars()

        # fastexcel truncates numbers when it loads strings, and nulls text when it loads floats, so both are needed.
        texts = load_sheet("string")
        if not texts.width:
            return pl.DataFrame({"row": []})
        columns = [
            value.cast(pl.String).zip_with((text.cast(pl.Float64, strict=False) != value).fill_null(False), text)
            for text, value in zip(texts, load_sheet("float"), strict=True)
        ]
        # If a column's text cells have decimal commas, its numeric cells are formatted to match.
        comma_flags = [
            self.config.decimal == "," or column.str.contains(r"\d,(\d\d?|\d{4,})\b").any() for column in columns
        ]
        if any(comma_flags) and self.config.decimal != ".":
            columns = [
                column.str.replace(".", ",", literal=True).zip_with(boolean.is_not_null(), column)
                if has_commas
                else column
                # Loaded as booleans, text cells are null and numeric cells aren't.
                for column, boolean, has_commas in zip(columns, load_sheet("boolean"), comma_flags, strict=True)
            ]
        if error_cells := find_error_cells(content, self.sheet):
            offset = workbook.load_sheet(self.sheet, header_row=None, n_rows=0).available_columns()[0].absolute_index
            for index, errors in error_cells.items():
                columns[index - offset] = columns[index - offset].scatter(list(errors), list(errors.values()))
        frame = pl.DataFrame({str(index): column for index, column in enumerate(columns)})
        frame = frame.select(pl.all().str.replace(r"^([0-9-]{10}) 00:00:00$", "$1"))  # dates load with a time
        is_nonblank = pl.any_horizontal(pl.exclude("row").str.contains(r"\S"))
        return frame.with_row_index("row", 1).slice(self.config.skip or 0).filter(is_nonblank)

    def _extract_data_rows(self, frame: pl.DataFrame) -> RawBatch:
        first_row = self._layout.first_data_line
        frame = frame.filter(pl.col("row") >= first_row)
        if frame.width == 2 and frame.height:  # in a single-column table, a blank row is a missing value
            all_rows = pl.int_range(first_row, frame["row"][-1] + 1, dtype=pl.UInt32, eager=True).to_frame("row")
            frame = all_rows.join(frame, on="row", how="left", maintain_order="left")
        row_numbers, *columns = frame.get_columns()
        return RawBatch(frame.height, dict(enumerate(columns)), create_row_locator(f"{self.name}, row", row_numbers))

    def _read_sample(self) -> RawBatch:
        with self._open_workbook() as (workbook, content):
            return self._extract_data_rows(self._read_nonblank_rows(workbook, content))
