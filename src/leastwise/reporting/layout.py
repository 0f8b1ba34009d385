"""Numbers, tables and paragraphs, as text in 80 columns or as HTML. Users' text is escaped in both."""

import html
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from leastwise.text import escape_control_characters, get_display_width

MAX_LINE_WIDTH = 80


def format_number(value: float | None, digits: int = 5, exponent_threshold: float = 1e9) -> str:
    """Round to `digits` significant digits, but print all the integer digits below `exponent_threshold`."""
    if value is None or math.isnan(value):
        return "-"
    if 10**digits <= abs(value) < exponent_threshold:
        return f"{value:.0f}"
    return f"{value + 0.0:.{digits}g}".replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")


def format_p_value(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "-"
    return "<1e-16" if value < 1e-16 else format_number(value, 1) if value < 1e-4 else f"{value:.4f}"


def truncate_middle(text: str, max_width: int) -> str:
    """Escape control characters and truncate to `max_width` columns. Names often differ only at their ends."""
    text = escape_control_characters(text)
    if get_display_width(text) <= max_width:
        return text
    end_length = (max_width - 1) // 2
    while get_display_width(text[:end_length] + text[-end_length:]) >= max_width:
        end_length -= 1
    return f"{text[:end_length]}…{text[-end_length:]}"


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_column_count: int = 1  # these leading columns align left, and the rest right


class BulletList(NamedTuple):
    title: str
    items: Sequence[str]


Part = str | Table | BulletList  # a string is a paragraph, whose lines are separated by newlines


def _wrap_text(text: str, initial_indent: str = "", subsequent_indent: str = "") -> list[str]:
    """Like `textwrap.wrap`, which can't measure wide characters."""
    lines = [initial_indent]
    for index, word in enumerate(escape_control_characters(text).split(" ")):
        if index and get_display_width(lines[-1]) + 1 + get_display_width(word) > MAX_LINE_WIDTH:
            lines.append(subsequent_indent)
        elif index:
            lines[-1] += " "
        for fragment in [word] if get_display_width(lines[-1] + word) <= MAX_LINE_WIDTH else word:
            if get_display_width(lines[-1] + fragment) > MAX_LINE_WIDTH:
                lines.append(subsequent_indent)
            lines[-1] += fragment
    return [line.rstrip() for line in lines]


def _render_text_table(table: Table) -> list[str]:
    rows = [[escape_control_characters(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(get_display_width(row[index]) for row in rows) for index in range(len(table.header))]
    spacing = 2 if sum(widths) + 2 * (len(widths) - 1) <= MAX_LINE_WIDTH else 1
    widths[0] = max(min(widths[0], MAX_LINE_WIDTH - sum(widths[1:]) - spacing * (len(widths) - 1)), 4)
    lines = []
    for row in rows:
        if get_display_width(row[0]) > widths[0]:  # a long name gets its own line
            lines += _wrap_text(row[0])
            row[0] = ""
        paddings = [" " * (width - get_display_width(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = [
            cell + padding if index < table.text_column_count else padding + cell
            for index, (cell, padding) in enumerate(zip(row, paddings, strict=True))
        ]
        lines.append((" " * spacing).join(cells).rstrip())
    return lines


def render_text(parts: Sequence[Part]) -> str:
    blocks = []
    for part in parts:
        if isinstance(part, Table):
            blocks.append(_render_text_table(part))
        elif isinstance(part, BulletList):
            if part.items:
                blocks.append([part.title, *(line for item in part.items for line in _wrap_text(item, "- ", "  "))])
        else:
            blocks.append([line for text in part.split("\n") for line in _wrap_text(text, "", "  ")])
    return "\n\n".join("\n".join(lines) for lines in blocks if lines)


def _render_html_row(cells: Sequence[str], tag: str, text_column_count: int) -> str:
    elements = (
        f'<{tag} style="text-align:{"left" if index < text_column_count else "right"}">{html.escape(cell)}</{tag}>'
        for index, cell in enumerate(cells)
    )
    return f"<tr>{''.join(elements)}</tr>"


def render_html(parts: Sequence[Part]) -> str:
    elements = []
    for part in parts:
        if isinstance(part, Table):
            header = _render_html_row(part.header, "th", part.text_column_count)
            body = "".join(_render_html_row(cells, "td", part.text_column_count) for cells in part.rows)
            elements.append(f"<table><thead>{header}</thead><tbody>{body}</tbody></table>")
        elif isinstance(part, BulletList):
            if part.items:
                elements.append(f"<ul>{''.join(f'<li>{html.escape(item)}</li>' for item in part.items)}</ul>")
        else:
            elements.append("<p>" + "<br>".join(map(html.escape, part.split("\n"))) + "</p>")
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(elements)}</div>'  # so that $ doesn't start math


class Printable(ABC):
    """An object whose `repr` is its summary, which a notebook displays as HTML."""

    @abstractmethod
    def _build_parts(self) -> list[Part]: ...

    def __repr__(self) -> str:
        return render_text(self._build_parts())

    def _repr_html_(self) -> str:
        return render_html(self._build_parts())
