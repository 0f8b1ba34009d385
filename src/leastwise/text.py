"""String formatting for messages that contain user-supplied text."""

import unicodedata
from collections.abc import Sequence

_BIDI_CONTROLS = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def escape_control_characters(text: str) -> str:
    """Replace control characters with backslash escapes, so that a terminal doesn't interpret them."""
    if text.isprintable():
        return text
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cs", "Zl", "Zp") or char in _BIDI_CONTROLS else char
        for char in text
    )


def get_display_width(text: str) -> int:
    """Return the width of `text` in terminal columns."""
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(char) else 2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text
    )


def format_list(items: Sequence[str], max_items: int = 8) -> str:
    """Return 'a, b and c', truncated after `max_items` items."""
    if len(items) > max_items:
        return f"{', '.join(items[:max_items])} and {len(items) - max_items:,} more"
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def format_count(count: int, noun: str) -> str:
    """Return '1 row' or '1,200 rows'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
