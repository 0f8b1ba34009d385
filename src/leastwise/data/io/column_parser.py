"""Infers the type of a column of text, and parses its cells as values or as level names."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import polars as pl

from leastwise.data.block import format_levels
from leastwise.data.io.dates import DATE_ORDERS, DATE_PREFIX_PATTERN, parse_dates
from leastwise.data.io.numbers import (
    cast_numbers,
    contains_large_values,
    format_number_levels,
    parse_numbers,
    restore_large_integers,
)
from leastwise.data.io.options import ReaderConfig
from leastwise.data.source import ColumnKind
from leastwise.exceptions import DataError
from leastwise.messages import Message

CSV_NULL_VALUE = "NA"  # common enough to pass to the CSV parser, which keeps such columns on the fast path
TEXT_NA_VALUES = ("", "NA")
NUMERIC_NA_VALUES = ("", "na", "n/a", "nan", "null", "?", "-", "#n/a")  # lowercase; also for dates and booleans
_BOOLEANS = dict.fromkeys(("true", "t", "wahr", "vrai"), True) | dict.fromkeys(("false", "f", "falsch", "faux"), False)
_DECIMAL_MARKS = (".", ",")
_MAX_EXCERPT_LENGTH = 60


def _parse_booleans(texts: pl.Series, _format: str) -> pl.Series:
    return texts.str.to_lowercase().replace_strict(_BOOLEANS, default=None, return_dtype=pl.Boolean)


_PARSE_FUNCTIONS = {"number": parse_numbers, "date": parse_dates, "boolean": _parse_booleans}
_EXPECTED_VALUES = {"number": "a number", "date": "a date", "boolean": "true or false"}
_FORMAT_OPTIONS = {"number": "decimal", "date": "date_format"}


def _set_null(series: pl.Series, mask: pl.Series) -> pl.Series:
    return series.set(mask.fill_null(False), None) if mask.any() else series


def _truncate_cell(cell: str) -> str:
    return cell if len(cell) <= _MAX_EXCERPT_LENGTH else cell[:_MAX_EXCERPT_LENGTH] + "..."


def replace_na_values(values: pl.Series, na_values: tuple[str, ...]) -> pl.Series:
    """Replace the typed `values` that match `na_values` with null. Numbers are compared by value."""
    if not na_values:
        return values
    na_texts = pl.Series(na_values)
    if values.dtype.is_numeric():
        dtype = values.dtype if values.dtype.is_float() else pl.Float64
        na_numbers = na_texts.cast(dtype, strict=False).drop_nulls()
        mask = values.cast(dtype).is_in(na_numbers.implode())
    elif values.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Date):
        mask = values.cast(pl.String).is_in(na_texts.implode())
    else:
        return values
    return values.to_frame("value").select(pl.when(~mask).then("value")).to_series()


@dataclass(frozen=True)
class ColumnParser:
    """The inferred type and format of one column. `locate_cell` arguments map a row index to a location."""

    config: ReaderConfig
    assume_decimal_point: bool  # nothing in the file suggests that the point in 1.234 is a thousands separator
    kind: ColumnKind | None = None  # None until a non-missing cell has been seen
    formats: tuple[str, ...] = ()  # the decimal marks or date formats that match the cells seen so far
    is_native_float: bool = False  # the CSV parser can read the column as Float64
    is_integer: bool = False  # the sample is mostly integers, so every batch is checked for values beyond 2**53
    has_large_integers: bool = False  # the sample already has such values, so the CSV parser reads it as Int64

    def clean_cells(self, texts: pl.Series) -> pl.Series:
        """Strip whitespace, and replace missing values with null."""
        texts = texts.str.strip_chars()
        if self.kind == "text":
            return _set_null(texts, texts.is_in([*TEXT_NA_VALUES, *self.config.na]))
        na_values = [*NUMERIC_NA_VALUES, *(value.lower() for value in self.config.na)]
        return _set_null(texts, texts.str.to_lowercase().is_in(na_values))

    def infer_format(self, texts: pl.Series) -> "ColumnParser":
        """Return the parser with `kind` and `formats` updated from the sample `texts`."""
        if self.kind is not None:
            return self._narrow_formats(self.clean_cells(texts).drop_nulls())
        decimal_marks = (self.config.decimal,) if self.config.decimal else _DECIMAL_MARKS
        null_count = texts.cast(pl.Float64, strict=False).null_count()
        unparsed_count = null_count - texts.null_count()
        is_castable = not unparsed_count or unparsed_count == (texts == CSV_NULL_VALUE).sum()
        if is_castable and null_count < len(texts) and not self.config.date_format:
            integers, number_count = texts.cast(pl.Int64, strict=False), len(texts) - null_count
            parser = replace(self, kind="number", formats=decimal_marks)
            if integers.count() < number_count:
                parser = parser._narrow_formats(texts.drop_nulls())
            if 2 * integers.count() >= number_count:
                parser = replace(parser, is_integer=True, has_large_integers=contains_large_values(integers))
            has_decimal_point = parser.formats == (".",) or (self.assume_decimal_point and "." in decimal_marks)
            return replace(parser, is_native_float=has_decimal_point)
        cells = self.clean_cells(texts).drop_nulls()
        if cells.is_empty():
            return self
        unique_cells = set(cells.unique().str.to_lowercase())
        if unique_cells <= set(_BOOLEANS) and unique_cells not in ({"t"}, {"f"}):
            return replace(self, kind="boolean", formats=("",))
        number_parser = replace(self, kind="number", formats=decimal_marks)
        date_format = self.config.date_format
        if date_format or cells.str.contains(DATE_PREFIX_PATTERN).any():
            date_parser = replace(self, kind="date", formats=(date_format,) if date_format else DATE_ORDERS)
            date_count = max(date_parser._count_matches(cells))
            if 2 * date_count >= len(cells) and date_count >= max(number_parser._count_matches(cells)):
                return date_parser._narrow_formats(cells)
        if 2 * max(number_parser._count_matches(cells)) >= len(cells):
            parser = number_parser._narrow_formats(cells)
            return replace(parser, is_integer=2 * cells.str.contains(f"[{parser.formats[0]}eE]").sum() <= len(cells))
        return replace(self, kind="text")

    def override_kind(self, kind: ColumnKind | None) -> "ColumnParser":
        """Return the parser for a categorical column that has `kind` in a fitted model, whatever was inferred."""
        if kind is None or self.kind in (None, kind):
            return self
        if kind == "text":
            return replace(self, kind="text", formats=(), is_native_float=False)
        if self.kind == "text" and kind in ("number", "boolean"):
            return replace(self, kind=kind, formats=(self.config.decimal or ".",))
        return self

    def _parse_with_format(self, cells: pl.Series, cell_format: str) -> pl.Series:
        return _PARSE_FUNCTIONS[self.kind or "number"](cells, cell_format)

    def _count_matches(self, cells: pl.Series) -> list[int]:
        """Return the number of `cells` that each of `formats` can parse."""
        unique_cells, counts = cells.alias("cell").value_counts()
        return [
            int(counts.filter(self._parse_with_format(unique_cells, cell_format).is_not_null()).sum())
            for cell_format in self.formats
        ]

    def _depends_on_format(self, cells: pl.Series) -> bool:
        pattern = "[.,．，]" if self.kind == "number" else r"^\d\d?[/-]\d\d?[/-]"
        return len(self.formats) > 1 and bool(cells.str.contains(pattern).any())

    def _narrow_formats(self, cells: pl.Series) -> "ColumnParser":
        """Keep the formats that parse the most `cells`."""
        if not self._depends_on_format(cells):
            return self
        if self.kind == "number" and self.assume_decimal_point and not cells.str.contains("[,，]").any():
            return replace(self, formats=(".",))
        match_counts = dict(zip(self.formats, self._count_matches(cells), strict=True))
        formats = tuple(key for key, count in match_counts.items() if count == max(match_counts.values()))
        # The CSV parser has already read earlier cells with a decimal point, so the mark can't change to a comma.
        return replace(self, formats=(".",) if self.is_native_float and formats == (",",) else formats)

    @property
    def is_resolved(self) -> bool:
        """Whether the kind is known and the format is unambiguous."""
        return self.kind is not None and len(self.formats) < 2

    def needs_inference(self, texts: pl.Series) -> bool:
        """Return whether parsing `texts` depends on a kind or format that is still unresolved."""
        if self.is_resolved or texts.dtype != pl.String:
            return False
        if self.kind is None:
            return self.clean_cells(texts).count() > 0
        return self._depends_on_format(texts.str.strip_chars())

    def _parse_unambiguous(self, cells: pl.Series, locate_cell: Callable[[int], str]) -> pl.Series:
        """Parse `cells`, with null for an invalid cell. Raises DataError if `formats` disagree on a cell."""
        values = self._parse_with_format(cells, self.formats[0])
        if not self._depends_on_format(cells):
            return values
        for cell_format in self.formats[1:]:
            is_ambiguous = values.ne_missing(self._parse_with_format(cells, cell_format))
            if is_ambiguous.any():
                row = is_ambiguous.arg_true()[0]
                raise self._build_ambiguous_cell_error(cells[row], locate_cell(row))
        return values

    def _build_ambiguous_cell_error(self, cell: str, location: str) -> DataError:
        if self.kind == "number":
            return DataError(
                "ambiguous_number",
                "{location}: {cell!r} is ambiguous, and no other cell in the column determines the decimal mark. "
                "Pass [[decimal='.']] or [[decimal=',']].",
                location=location,
                cell=_truncate_cell(cell),
            )
        return DataError(
            "ambiguous_date",
            "{location}: {cell!r} is ambiguous, and no other cell in the column determines the date format. "
            "Pass one of {choices:list}.",
            location=location,
            cell=_truncate_cell(cell),
            choices=[Message("date_format_choice", "[[date_format={value!r}]]", value=value) for value in self.formats],
        )

    def _replace_na_numbers(self, values: pl.Series) -> pl.Series:
        if self.kind not in ("number", None):
            return values
        na_values = self.config.na
        if self.formats == (",",):
            na_values = tuple(value.replace(",", ".") for value in na_values)
        return replace_na_values(values, na_values)

    def parse_values(self, texts: pl.Series, name: str, locate_cell: Callable[[int], str]) -> pl.Series:
        """Parse column `name` as numbers, booleans or datetimes. `texts` can be already parsed if `is_native_float`."""
        if texts.dtype != pl.String:
            return self._replace_na_numbers(texts)
        if self.kind in ("text", None):  # the request overrides the inferred kind, as when a model predicts
            is_boolean = self.kind and texts.str.contains(r"^\s*[TF]?\s*$").all()
            parser = replace(self, kind="boolean" if is_boolean else "number", formats=(self.config.decimal or ".",))
            return parser.parse_values(texts, name, locate_cell)
        if self.kind != "number" or not (self.is_resolved or self.is_native_float):
            values = self._parse_strict(texts, name, locate_cell)
        else:
            values = cast_numbers(texts, self.formats[0])
            if values.null_count() > texts.null_count():
                rows = (values.is_null() & texts.is_not_null()).arg_true()
                values = values.scatter(rows, self._parse_strict(texts[rows], name, lambda row: locate_cell(rows[row])))
        if self.is_integer:
            values = restore_large_integers(texts, values, self.formats[0])
        return self._replace_na_numbers(values)

    def _parse_strict(self, texts: pl.Series, name: str, locate_cell: Callable[[int], str]) -> pl.Series:
        """Parse `texts`. Raises DataError for a cell that is neither valid nor a missing value."""
        cells = self.clean_cells(texts)
        values = self._parse_unambiguous(cells, locate_cell)
        if values.null_count() > cells.null_count():
            row = (values.is_null() & cells.is_not_null()).arg_true()[0]
            raise self._build_invalid_cell_error(cells[row], name, locate_cell(row))
        return values

    def _build_invalid_cell_error(self, cell: str, name: str, location: str) -> DataError:
        if cell == name:
            return DataError(
                "repeated_header",
                "{location}: the header is repeated. Delete that line, or pass the files separately.",
                location=location,
            )
        format_hint: Message | str = ""
        if self.kind in _FORMAT_OPTIONS and not any(map(str.isalpha, cell[:200])):
            format_hint = Message("format_hint", "check {option:option}, ", option=_FORMAT_OPTIONS[self.kind])
        return DataError(
            "invalid_cell",
            # "--na=VALUE" also works for a value that starts with a hyphen.
            "{location}: {cell!r} isn't {expected}. Correct the cell, {format_hint}"
            "pass [[na={cell!r}|--na={cell!r}]] if it is a missing value, "
            "or write C({variable}) if the column is categorical.",
            location=location,
            cell=_truncate_cell(cell),
            expected=_EXPECTED_VALUES[str(self.kind)],
            format_hint=format_hint,
            variable=name if name.isidentifier() else f"`{name}`",
        )

    def parse_labels(self, texts: pl.Series, locate_cell: Callable[[int], str]) -> pl.Series:
        """Convert `texts` to level names. Equal values get one name in any format, and other text is unchanged."""
        if self.kind in ("text", None):
            return self.clean_cells(texts)
        unique_texts = texts.drop_nulls().unique(maintain_order=True)
        cells = self.clean_cells(unique_texts)
        values = self._parse_unambiguous(cells, lambda row: locate_cell((texts == unique_texts[row]).arg_true()[0]))
        if self.kind == "number":
            levels = format_number_levels(cells, values, self.formats[0])
        else:
            levels = format_levels(values)
        is_missing = values.is_not_null() & self._replace_na_numbers(values).is_null()
        levels = _set_null(levels.fill_null(cells), is_missing)
        return texts.replace_strict(unique_texts, levels, default=None, return_dtype=pl.String)
