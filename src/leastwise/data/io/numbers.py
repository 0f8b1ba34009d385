"""Parses formatted numbers, such as `1.234,5`, `$1,200`, `12 %` and `(45)`."""

from typing import cast

import polars as pl

from leastwise.data.block import format_levels

CURRENCY_PATTERN = r"(?:US|HK|NT|[RAC])?[$€£¥￥₹₩₽₺元円]"
_ASCII_EQUIVALENTS = dict(
    zip("０１２３４５６７８９．，＋－％−–\u00a0\u202f\u2009’", "0123456789.,+-%--   '", strict=True)
)


def _build_number_pattern(decimal_mark: str) -> str:
    mark, group_separator = (r"\.", "[, ']") if decimal_mark == "." else (",", "[. ']")
    indian_grouping = r"|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if decimal_mark == "." else ""
    integer = rf"[1-9][0-9]{{0,2}}(?:{group_separator}[0-9]{{3}})+{indian_grouping}|[0-9]+"
    return rf"^[+-]?(?:(?:{integer})(?:{mark}[0-9]*)?|{mark}[0-9]+)(?:[eE][+-]?[0-9]+)?$"


def _to_float_literals(texts: pl.Series, decimal_mark: str) -> pl.Series:
    """Rewrite each number as a float literal with the same digits. Other text gives null."""
    text = pl.first()
    without_currency = (
        text.str.replace_many(_ASCII_EQUIVALENTS)
        .str.replace(rf"^([(+-]?) ?{CURRENCY_PATTERN} ?", "$1")
        .str.replace(rf" ?{CURRENCY_PATTERN}([)-]?)$", "$1")
        .str.replace(r"^\((.+)\)$|^([^-].*)-$", "-$1$2")
    )
    number = text.str.strip_suffix("%").str.strip_chars_end()
    literal = number.str.replace_all("[, '+]" if decimal_mark == "." else "[. '+]", "").str.replace(",", ".")
    # The float parser applies the exponent, so 12.3% gives exactly the same float as 0.123.
    scaled = pl.when(text.str.ends_with("%")).then(literal + "e-2").otherwise(literal)
    is_valid = number.str.contains(_build_number_pattern(decimal_mark))
    return texts.to_frame().select(without_currency).select(pl.when(is_valid).then(scaled))[:, 0]


def cast_numbers(texts: pl.Series, decimal_mark: str) -> pl.Series:
    """The fast path of `parse_numbers`. A cell with spaces, thousands separators or currency symbols gives null."""
    if decimal_mark == ",":
        texts = texts.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)
    return texts.cast(pl.Float64, strict=False)


def parse_numbers(texts: pl.Series, decimal_mark: str) -> pl.Series:
    """Parse `texts` as Float64. An invalid cell gives null."""
    values = cast_numbers(texts, decimal_mark)
    if values.null_count() == texts.null_count():
        return values
    rows = (values.is_null() & texts.str.contains(r"\d")).arg_true()
    if rows.is_empty():
        return values
    return values.scatter(rows, _to_float_literals(texts[rows], decimal_mark).cast(pl.Float64, strict=False))


def _to_integer_literals(texts: pl.Series, decimal_mark: str) -> pl.Series:
    """Rewrite each integer as its sign and digits. Other text gives null."""
    return _to_float_literals(texts, decimal_mark).str.extract(r"^(-?[0-9]+)(?:\.0*)?$")


def contains_large_values(values: pl.Series) -> bool:
    """Return whether a magnitude reaches 2**53, where float64 starts to round integers."""
    return cast(float, values.max() or 0) >= 2**53 or cast(float, values.min() or 0) <= -(2**53)


def restore_large_integers(texts: pl.Series, values: pl.Series, decimal_mark: str) -> pl.Series:
    """Return `texts` as exact Int64 if their parsed `values` include large ones and are all integers in its range.

    Otherwise return `values`.
    """
    if not contains_large_values(values):
        return values
    integers = texts.cast(pl.Int64, strict=False)
    rows = (integers.is_null() & values.is_not_nan()).arg_true()
    if rows.is_empty():
        return integers
    floats = values[rows]
    reparsed = _to_integer_literals(texts[rows].str.strip_chars(), decimal_mark).cast(pl.Int64, strict=False)
    reparsed = reparsed.fill_null(floats.cast(pl.Int64, strict=False))  # for exponent notation, such as 1.8e18
    return integers.scatter(rows, reparsed) if reparsed.cast(pl.Float64).eq_missing(floats).all() else values


def format_number_levels(texts: pl.Series, values: pl.Series, decimal_mark: str) -> pl.Series:
    """Return a level name for each number. Integers keep their digits, so `007` and long IDs stay distinct."""
    return _to_integer_literals(texts, decimal_mark).replace("-0", "0").fill_null(format_levels(values))
