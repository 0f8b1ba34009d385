"""The options of the file readers, and their validation."""

import codecs
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypedDict

import polars as pl

from leastwise.exceptions import OptionError

WHITESPACE_SEPARATOR = " "  # matches any sequence of spaces and tabs
_SEPARATOR_ALIASES = {
    "\\t": "\t",
    "tab": "\t",
    "space": WHITESPACE_SEPARATOR,
    "\\s+": WHITESPACE_SEPARATOR,
    "comma": ",",
    "semicolon": ";",
}


class ReadOptions(TypedDict, total=False):
    """The keyword arguments of `scan`."""

    sep: str | None
    decimal: str | None
    encoding: str | None
    na: str | float | Iterable[str | float] | None
    names: str | Sequence[str] | None
    skip: int | None
    sheet: str | int | None
    date_format: str | None


class ReaderConfig(NamedTuple):
    """`ReadOptions`, validated and normalized."""

    sep: str | None
    decimal: str | None
    encoding: str
    na: tuple[str, ...]
    names: tuple[str, ...] | None
    skip: int | None
    sheet: str | None
    date_format: str | None
    model_has_decimal_commas: bool = False  # in its training files, which makes 1.234 ambiguous in this file


def validate_options(options: ReadOptions) -> ReaderConfig:
    if unknown := sorted(set(options) - set(ReadOptions.__annotations__)):
        raise OptionError(
            "unknown_read_option",
            "There is no option {option!r}. The options for files are {valid_options:list 20}.",
            option=unknown[0],
            valid_options=list(ReadOptions.__annotations__),
        )
    sep, decimal, skip, sheet = options.get("sep"), options.get("decimal"), options.get("skip"), options.get("sheet")
    if sep is not None:
        sep = _SEPARATOR_ALIASES.get(sep, sep)
        if len(sep) != 1 or not sep.isascii() or sep in '"\r\n\0':
            raise OptionError(
                "invalid_separator",
                "[[sep]] must be one ASCII character, 'tab' or 'space', not {value}.",
                value=repr(sep),
            )
    if decimal not in (None, ".", ","):
        raise OptionError("invalid_decimal_mark", "[[decimal]] must be '.' or ',', not {value}.", value=repr(decimal))
    if skip is not None and (not isinstance(skip, int) or skip < 0):
        raise OptionError("invalid_skip", "[[skip]] must be a non-negative line count, not {value}.", value=repr(skip))
    na = options.get("na")
    na_values = () if na is None else na if isinstance(na, Iterable) and not isinstance(na, str) else (na,)
    return ReaderConfig(
        sep=sep,
        decimal=decimal,
        encoding=_validate_encoding(options.get("encoding") or "utf-8"),
        na=tuple(str(value).strip() for value in na_values),
        names=_validate_names(options.get("names")),
        skip=skip,
        sheet=None if sheet is None else str(sheet),
        date_format=_validate_date_format(options.get("date_format")),
    )


def _validate_encoding(encoding: str) -> str:
    """Return the canonical name of `encoding`."""
    try:
        "".encode(encoding)
    except (LookupError, ValueError):
        raise OptionError(
            "unknown_encoding",
            "[[encoding={encoding!r}]] isn't a known text encoding. Try utf-8, gbk, big5, utf-16 or cp1252.",
            encoding=encoding,
        ) from None
    return codecs.lookup(encoding).name


def _validate_names(value: str | Sequence[str] | None) -> tuple[str, ...] | None:
    if value is None:
        return None
    names = tuple(str(name).strip() for name in (value.split(",") if isinstance(value, str) else value))
    if not names or not all(names) or len(set(names)) < len(names):
        raise OptionError(
            "invalid_names",
            "[[names]] needs a unique name for each column, such as a,b,c, not {value}.",
            value=repr(value),
        )
    return names


def _is_date_format(date_format: str) -> bool:
    if "%" not in date_format:
        return False
    try:
        pl.Series([""]).str.to_datetime(date_format, strict=False)
    except pl.exceptions.PolarsError:
        return False
    return True


def _validate_date_format(date_format: str | None) -> str | None:
    if date_format is not None and not _is_date_format(date_format):
        raise OptionError(
            "invalid_date_format",
            "[[date_format={date_format!r}]] isn't a valid strftime format. An example is '%d/%m/%Y'.",
            date_format=date_format,
        )
    return date_format
