"""Helpers for the tests of the file readers."""

import math

import pytest

from leastwise.data.io import scan
from leastwise.data.source import ColumnRequest
from leastwise.exceptions import LeastwiseError


def format_column(cells, sep=","):
    """Return delimited text with `cells` in column x and 1 in column y."""
    return f"x{sep}y\n" + "".join(f'"{cell}"{sep}1\n' for cell in cells)


def build_request(source, *names):
    """Request text columns as labels and the others as numbers. The default is every named column."""
    names = names or [name for name, column in source.columns.items() if not column.is_excluded_from_dot]
    labels = tuple(name for name in names if source.columns[name].kind == "text")
    return ColumnRequest(tuple(name for name in names if name not in labels), labels)


def read_request(source, request):
    """Return each requested column as a list, with None for a missing value."""
    columns = {name: [] for name in request.numbers + request.labels}
    for block in source.iter_blocks(request):
        for name in request.numbers:
            columns[name] += [None if math.isnan(value) else value for value in block.get_numbers(name).tolist()]
        for name in request.labels:
            columns[name] += block.get_labels(name).to_list()
    return columns


def read_columns(source, *names):
    return read_request(source, build_request(source, *names))


def get_read_error(path, *names, **options):
    """Return the error that reading `path` raises."""
    with pytest.raises(LeastwiseError) as error_info:
        read_columns(scan(path, **options), *names)
    return error_info.value


def get_read_error_message(path, *names, **options):
    return str(get_read_error(path, *names, **options))
