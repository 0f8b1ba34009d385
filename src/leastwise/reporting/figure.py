"""A matplotlib figure with its own style. This is the only module that imports matplotlib."""

import io
import warnings
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

# matplotlib falls back from font to font, but only among those that it is given.
_CJK_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "Noto Sans SC",
    "Source Han Sans SC",
    "PingFang SC",
    "Hiragino Sans GB",
    "Microsoft YaHei",
    "SimHei",
    "WenQuanYi Micro Hei",
    "WenQuanYi Zen Hei",
    "Droid Sans Fallback",
    "Arial Unicode MS",
)


@cache
def _find_font_families() -> list[str]:
    installed = {font.name for font in fontManager.ttflist}
    return ["DejaVu Sans", *[name for name in _CJK_FONTS if name in installed][:1], "sans-serif"]


def use_style() -> AbstractContextManager[None]:
    settings: Any = {
        "text.parse_math": False,  # a $ in a name is literal
        "text.usetex": False,
        "font.family": _find_font_families(),
        "font.sans-serif": ["DejaVu Sans", "Verdana"],  # of equal width, for SVG viewers
        "font.size": 9.5,
        "svg.fonttype": "none",  # the viewer renders the text, with its own fonts
        "svg.hashsalt": "leastwise",  # makes the output deterministic
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.edgecolor": "#8a939c",
        "axes.grid": True,
        "axes.axisbelow": True,
        "axes.titlelocation": "left",
        "axes.titlesize": 11,
        "axes.titleweight": "bold",
        "grid.color": "#e9ecef",
        "legend.frameon": False,
    }
    return matplotlib.rc_context(settings)


class StyledFigure(Figure):
    """A figure that keeps its style when saved or drawn later, and displays in a notebook without pyplot."""

    def draw(self, renderer: Any) -> None:
        with use_style():
            super().draw(renderer)

    def savefig(self, fname: Any, **options: Any) -> None:
        with use_style(), warnings.catch_warnings():
            if str(options.get("format") or fname).lower().endswith("svg"):
                warnings.filterwarnings("ignore", "Glyph .* missing from")
            super().savefig(fname, **options)

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()
