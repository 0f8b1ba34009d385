"""Notes and errors as a code with values. Text is rendered last, for Python or for the command.

A template has `str.format` fields, with three more format specifications:

    {names:list}, {names:list 20}   "a, b and c", truncated after 8 (or 20) items
    {row_count:count row}           "1 row", "1,200 rows"
    {name:option}                   the option that the value names

Double brackets hold text that depends on the interface:

    template                   Python              command
    [[max_iter]]               max_iter=           --max-iter
    [[missing=impute]]         missing="impute"    --missing impute
    [[alpha={rate:g}]]         alpha=0.1           --alpha 0.1
    [[positive=True]]          positive=True       --positive
    [[moments=False]]          moments=False       --no-moments
    [[table()|--json]]         table()             --json

Users' text goes in the values, which are never parsed.
"""

import re
import string
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal

from leastwise.text import format_count, format_list

Interface = Literal["python", "command"]

_interface: ContextVar[Interface] = ContextVar("interface", default="python")
_MARKUP = re.compile(r"\[\[(.+?)\]\]")


@contextmanager
def use_interface(interface: Interface) -> Iterator[None]:
    """Render messages for `interface` within the context."""
    token = _interface.set(interface)
    try:
        yield
    finally:
        _interface.reset(token)


def format_option(name: str, value: str = "") -> str:
    """Return option `name`, with `value` if given, in the syntax of the current interface."""
    if _interface.get() == "python":
        is_string = value[:1].isalpha() and value not in ("True", "False")
        return f'{name}="{value}"' if is_string else f"{name}={value}"
    flag = f"--{'no-' if value == 'False' else ''}{name.replace('_', '-')}"
    return flag if value in ("", "True", "False") else f"{flag} {value}"


def _expand_markup(match: re.Match[str]) -> str:
    python_text, separator, command_text = match[1].partition("|")
    if separator:
        return python_text if _interface.get() == "python" else command_text
    name, _, value = match[1].partition("=")
    return format_option(name, value)


class _Formatter(string.Formatter):
    def get_field(self, field_name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, str]:
        # No attribute or item access, because a template can come from a model file.
        return kwargs[field_name], field_name

    def format_field(self, value: Any, format_spec: str) -> str:
        kind, _, argument = format_spec.partition(" ")
        if kind == "list":
            return format_list([str(item) for item in value], int(argument or 8))
        if kind == "count":
            return format_count(value, argument)
        if kind == "option":
            return format_option(value)
        if re.search(r"\d{3}", format_spec):
            raise ValueError(f"the format specification {format_spec!r} has a width above 99")
        return format(value, format_spec)


class Message:
    """A stable snake_case `code`, its `values`, and the template that `str` renders.

    A value is a string, a number, another `Message`, or a list of those.
    """

    __slots__ = ("code", "template", "values")

    def __init__(self, code: str, template: str, /, **values: Any) -> None:
        self.code, self.template, self.values = code, template, values

    def __str__(self) -> str:
        return _Formatter().vformat(_MARKUP.sub(_expand_markup, self.template), (), self.values)

    def __repr__(self) -> str:
        return f"Message({self.code!r}, {self.values!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Message) and (self.code, self.values) == (other.code, other.values)

    def __hash__(self) -> int:
        return hash(self.code)
