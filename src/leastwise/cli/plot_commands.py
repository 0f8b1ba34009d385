"""The commands and options that write plots and reports."""

import sys
import warnings
from argparse import Namespace
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from leastwise import api
from leastwise.cli.common import open_data_files, print_note, require_single_model, validate_outputs
from leastwise.data.source import Source
from leastwise.exceptions import OptionError
from leastwise.inputs import create_dataset
from leastwise.messages import Message, format_option
from leastwise.models import Model, get_results
from leastwise.reporting.descent_plots import build_cost_curve, build_sweep_curves
from leastwise.reporting.html_report import validate_report_path
from leastwise.reporting.plotting import get_image_format, save_figure
from leastwise.reporting.terminal_plots import render_cost_curves
from leastwise.results import Ladder

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MODEL_PLOT_KINDS = ("cost", "contours", "coefficients")
DATA_PLOT_KINDS = ("fit", "residuals", "qq", "influence", "actual")
_TERMINAL_PATH = "-"


def validate_plot_path(path: str | None) -> None:
    if path is not None and path != _TERMINAL_PATH:
        get_image_format(path)


def validate_plot_and_report(args: Namespace, source: Source, fit_options: Mapping[str, Any]) -> None:
    """Reject a --plot or --report that would otherwise fail only after the fit."""
    validate_plot_path(args.plot)
    if args.plot is not None and args.solver != "descent":
        raise OptionError(
            "plot_needs_descent", "[[plot]] shows the cost of gradient descent. Add [[solver=descent]], or remove it."
        )
    if args.report is not None:
        validate_report_path(args.report)
        source.require_rereadable(format_option("report"))
    if args.plot is None and args.report is None:
        return
    if args.by is not None or len(create_dataset(args.formula, source, fit_options).spec.targets) > 1:
        raise OptionError(
            "option_needs_single_model",
            "{option:option} takes one model, and this fit gives a collection of them. "
            "Fit one target without [[by]], or remove {option:option}.",
            option="plot" if args.report is None else "report",
        )


def _save_and_note_missing_glyphs(figure: "Figure", path: str) -> None:
    with warnings.catch_warnings(record=True) as caught:  # matplotlib warns once for each character
        warnings.simplefilter("always", UserWarning)
        save_figure(figure, path)
    if any("missing from font" in str(warning.message) for warning in caught):
        template = "No installed font has all the characters in {path}. Install Noto Sans CJK, or write an .svg."
        print_note(Message("missing_glyphs", template, path=path))


def write_cost_plot(result: Model | Ladder, path: str | None, *, use_stderr: bool = False) -> None:
    """Plot the cost to `path`, if given. A `path` of "-" prints the plot as text."""
    if path == _TERMINAL_PATH:
        if isinstance(result, Ladder):
            curves = build_sweep_curves(result.runs)
        else:
            curves = [build_cost_curve(*get_results(result))]
        print(f"\n{render_cost_curves(curves)}", file=sys.stderr if use_stderr else sys.stdout)
    elif path is not None:
        _save_and_note_missing_glyphs(result.plot() if isinstance(result, Ladder) else result.plot_cost(), path)


def _validate_plot_arguments(args: Namespace) -> None:
    kind = args.kind
    for option, expected_kind in (("feature", "fit"), ("terms", "contours")):
        if getattr(args, option) is not None and kind != expected_kind:
            raise OptionError(
                "option_not_for_plot",
                "{option:option} applies to 'plot {expected_kind}', not 'plot {kind}'. Remove it.",
                option=option,
                expected_kind=expected_kind,
                kind=kind,
            )
    if kind in DATA_PLOT_KINDS and not args.data:
        raise OptionError(
            "plot_needs_data", "'plot {kind}' needs the rows. Give the data file after the model.", kind=kind
        )
    if kind in MODEL_PLOT_KINDS and args.data:
        raise OptionError(
            "plot_takes_no_data", "'plot {kind}' needs only the model. Remove {path}.", kind=kind, path=args.data[0]
        )
    if kind == "cost":
        validate_plot_path(args.output)
    else:
        get_image_format(args.output)
    validate_outputs(args, [args.model])


def run_plot(args: Namespace) -> None:
    _validate_plot_arguments(args)
    model = require_single_model(api.load(args.model), "plot")
    if args.kind == "cost":
        write_cost_plot(model, args.output)
        return
    sources = [open_data_files(args)] if args.data else []
    axis_names = args.terms or ([] if args.feature is None else [args.feature])
    _save_and_note_missing_glyphs(getattr(model, f"plot_{args.kind}")(*sources, *axis_names), args.output)


def run_report(args: Namespace) -> None:
    require_single_model(api.load(args.model), "report").report(open_data_files(args, [args.model]), args.output)
