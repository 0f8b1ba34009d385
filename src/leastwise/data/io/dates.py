"""Parses dates and times in common formats, by rewriting them as year-month-day for polars."""

import re

import polars as pl

DAY_FIRST, MONTH_FIRST, YEAR_FIRST = DATE_ORDERS = ("%d/%m/%Y", "%m/%d/%Y", "%y/%m/%d")
DATE_PREFIX_PATTERN = (
    r"^(?:\d{1,4} ?[-/.年] ?\d{1,2} ?[-/.月] ?\d|\d{1,2}[ -][A-Za-z]{3}|[A-Za-z]{3,9}\.? \d{1,2},? \d{4})"
)

_MONTH_NAMES = "JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER"
_MONTH_PATTERN = "|".join(f"{name}|{name[:3]}" for name in _MONTH_NAMES.split()) + "|SEPT"
_MONTH_NUMBERS = {f"-{name[:3]}-": f"-{index + 1}-" for index, name in enumerate(_MONTH_NAMES.split())}
_TIME_FORMATS = (" %T%.f", " %R", " %T%.f%#z", " %R%#z", " %I:%M:%S %p", " %I:%M %p")


def parse_dates(texts: pl.Series, date_format: str) -> pl.Series:
    """Parse `texts` as datetimes, converting any offset to UTC. An invalid cell gives null.

    `date_format` is one of DATE_ORDERS, or the user's strftime format.
    """
    if date_format in DATE_ORDERS:
        return _parse_common_formats(texts, date_format)
    values = _parse_exact_format(texts, date_format)
    values = values.set(values.dt.year() < 1000, None)  # %Y also matches a two-digit year
    if values.null_count() == texts.null_count():
        return values
    first_field = re.search("%-?([dem])|%y", date_format)
    order = YEAR_FIRST if not first_field or not first_field[1] else MONTH_FIRST if first_field[1] == "m" else DAY_FIRST
    return values.fill_null(_parse_common_formats(texts, order))


def _parse_exact_format(texts: pl.Series, date_format: str) -> pl.Series:
    return texts.str.to_datetime(date_format, time_unit="us", strict=False).dt.replace_time_zone(None)


def _parse_common_formats(texts: pl.Series, order: str) -> pl.Series:
    text = pl.first()
    if not texts.str.contains(r"^[0-9]{4}-[0-9]{2}-[0-9]{2}").all():
        text = _rewrite_as_iso(text.str.to_uppercase(), order)
    text = text.str.replace(r"(\d)T(\d)", "$1 $2").str.replace(r" ?(?:Z|UTC)$", "+00:00")
    iso_texts = texts.to_frame().select(text).to_series()
    iso_texts = iso_texts.set(~iso_texts.str.contains("^[0-9]{4}-"), None)
    values = _parse_exact_format(iso_texts, "%F")
    for time_format in _TIME_FORMATS:
        if values.null_count() > iso_texts.null_count():
            values = values.fill_null(_parse_exact_format(iso_texts, "%F" + time_format))
    return values


def _rewrite_as_iso(text: pl.Expr, order: str) -> pl.Expr:
    """Rewrite the date in uppercase `text` as year-month-day. `order` is one of DATE_ORDERS."""
    year_prefix = r"\d\d?[ -][A-Z]+[ -]" + ("" if order == YEAR_FIRST else r"|\d\d?[/-]\d\d?[/-]")
    rewrites = [
        (r"^(\d{4}) ?[-/.年] ?(\d\d?) ?[-/.月] ?(\d\d?)(?: ?日)?", "$1-$2-$3"),
        (r"^(\d{4}-\d+-\d\d)(\d\d:)", "$1 $2"),
        (r"^(\d\d?)\.(\d\d?)\.(\d{4})", "$3-$2-$1"),  # a dot-separated date is never month-first
        (rf"^({year_prefix})(69|[7-9]\d)\b", "${1}19$2"),  # the POSIX rule for two-digit years
        (rf"^({year_prefix})(\d\d)\b", "${1}20$2"),
        (rf"^(\d\d?)[ -]({_MONTH_PATTERN})\.?[ -](\d{{4}})", "$3-$2-$1"),
        (rf"^({_MONTH_PATTERN})\.? (\d\d?),? (\d{{4}})", "$3-$1-$2"),
        (r"^(\d{4}-[A-Z]{3})[A-Z]+", "$1"),
    ]
    if order == YEAR_FIRST:
        month_day = r"[/-](\d\d?)[/-](\d\d?)\b"
        rewrites += [(rf"^(69|[7-9]\d){month_day}", "19$1-$2-$3"), (rf"^(\d\d){month_day}", "20$1-$2-$3")]
    else:
        rewrites += [(r"^(\d\d?)[/-](\d\d?)[/-](\d{4})", "$3-$2-$1" if order == DAY_FIRST else "$3-$1-$2")]
    for pattern, replacement in rewrites:
        text = text.str.replace(pattern, replacement)
    return text.str.replace_many(_MONTH_NUMBERS)
