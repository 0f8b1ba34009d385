"""What all plots share: axes, colors, labels and saving."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from leastwise.exceptions import OptionError
from leastwise.output import open_atomic
from leastwise.reporting.layout import format_number, truncate_middle

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

BLUE, ORANGE, GRAY = "#1f66a8", "#d1570f", "#5c6670"
WIDE_SIZE, SQUARE_SIZE = (7.0, 4.0), (4.8, 4.0)  # inches
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


def format_label(text: str) -> str:
    return truncate_middle(text, 40)


def _format_tick(value: float, _position: object) -> str:
    if 1e4 <= abs(value) < 1e7:
        return f"{value:,.10g}"
    if abs(value) < 1e4:
        return format_number(value, 10)
    return np.format_float_scientific(value, 9, trim="-", exp_digits=1).replace("+", "")


def _set_tick_formatter(axis: "Axis") -> None:
    """matplotlib's default labels use mathtext, which is disabled, or an offset, which is easy to overlook."""
    if type(axis.get_major_formatter()).__name__ != "FuncFormatter":
        axis.set_major_formatter(_format_tick)
        axis.set_minor_formatter("")


@contextmanager
def create_figure(
    title: str, x_label: str, y_label: str, *, size: tuple[float, float] = WIDE_SIZE, footnote: str = ""
) -> Iterator[tuple["Figure", "Axes"]]:
    """Yield a figure and its single axes. The style applies within the context."""
    from leastwise.reporting.figure import StyledFigure, use_style  # deferred: matplotlib takes 0.4 s to import

    with use_style():
        figure = StyledFigure(figsize=size, dpi=130, layout="constrained")
        axes = figure.add_subplot(title=title, xlabel=x_label, ylabel=y_label)
        axes.locator_params(axis="x", nbins=round(size[0]), steps=[1, 2, 5, 10])
        if footnote:
            figure.supxlabel(footnote, fontsize=8, color=GRAY)
        yield figure, axes
        _set_tick_formatter(axes.xaxis)
        _set_tick_formatter(axes.yaxis)


def validate_suffix(path: str | os.PathLike[str], content: str, *suffixes: str) -> str:
    """Return the suffix of `path`, in lower case. `content` describes the file, for the error."""
    suffix = Path(path).suffix.lower()
    if suffix not in suffixes:
        raise OptionError(
            "unsupported_suffix",
            "Can't write {content} to {path}. Use the suffix {suffixes}.",
            content=content,
            path=os.fspath(path),
            suffixes=" or ".join(suffixes),
        )
    return suffix


def get_image_format(path: str | os.PathLike[str]) -> str:
    """Return "png" or "svg". Raises OptionError for any other suffix."""
    return validate_suffix(path, "a plot", ".png", ".svg")[1:]


def render_figure(figure: "Figure", image_format: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=image_format, metadata=cast(Any, _NO_METADATA if image_format == "svg" else None))
    return buffer.getvalue()


def save_figure(figure: "Figure", path: str | os.PathLike[str]) -> None:
    content = render_figure(figure, get_image_format(path))
    with open_atomic(path) as file:
        file.write(content)
