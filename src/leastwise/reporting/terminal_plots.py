"""Cost curves as text, for a terminal."""

from collections.abc import Sequence

import numpy as np

from leastwise.reporting.descent_plots import CostCurve, compute_cost_limits

_PLOT_WIDTH = 60
_MARKERS = "123456789abcdefghijklmnopqrstuvwxyz"


def render_cost_curves(curves: Sequence[CostCurve]) -> str:
    """Draw a single curve as a line. Several get a marker character each, because piped output has no color."""
    from uniplot import plot_to_string  # deferred: few commands need it

    curves = [curve for curve in curves if len(curve.iterations)]
    if not curves:
        return "There is no finite cost to plot."
    lower, upper = compute_cost_limits(curves)
    markers = [_MARKERS[index % len(_MARKERS)] for index in range(len(curves))]
    marker_options = {"character_set": "ascii", "force_ascii_characters": markers} if len(curves) > 1 else {}
    text = plot_to_string(
        [np.log10(np.maximum(curve.costs, lower)) for curve in curves],
        [curve.iterations for curve in curves],
        title="log10 of the cost J, against the iteration",
        lines=True,
        color=False,
        width=_PLOT_WIDTH,
        height=14,
        x_min=0,
        x_max=max(1, *(curve.iterations[-1] for curve in curves)),
        y_min=np.log10(lower),
        y_max=np.log10(upper),
        x_gridlines=[],
        y_gridlines=[],
        **marker_options,
    )
    legend = [
        f"{marker}: {curve.label}" if marker_options else curve.label
        for marker, curve in zip(markers, curves, strict=True)
    ]
    return "\n".join([str(text).rstrip(), *legend])
