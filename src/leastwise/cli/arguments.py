"""The arguments of each command."""

import argparse
from collections.abc import Callable
from typing import Any, TypeVar, get_args

from leastwise.cli.plot_commands import DATA_PLOT_KINDS, MODEL_PLOT_KINDS
from leastwise.export.sql import Dialect
from leastwise.options import IntervalKind, Missing, Scale, Singular, SolverName, StandardErrors, TargetScale, Unseen

Parser = argparse.ArgumentParser
AddArgument = Callable[..., argparse.Action]  # the `add_argument` method of an argument group
_ParserT = TypeVar("_ParserT", bound=Callable[[str], Any])


def _set_type_name(name: str) -> Callable[[_ParserT], _ParserT]:
    """argparse reports a parse error as "invalid <the function's name> value"."""

    def decorate(parse: _ParserT) -> _ParserT:
        parse.__name__ = name
        return parse

    return decorate


@_set_type_name("numbers")
def _parse_numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


@_set_type_name("degrees")
def _parse_degrees(text: str) -> range | list[int]:
    first, separator, last = text.partition("..")
    return range(int(first), min(int(last), 1000) + 1) if separator else [int(part) for part in text.split(",")]


@_set_type_name("penalties")
def _parse_penalties(text: str) -> str | list[float]:
    return text if text == "auto" else _parse_numbers(text)


@_set_type_name("start")
def _parse_start(text: str) -> str | list[float]:
    return text if text in ("zero", "random") else _parse_numbers(text)


def _parse_output_path(text: str) -> str | None:
    """Return None for standard output."""
    return None if text == "-" else text


class _StoreOnce(argparse.Action):
    """Rejects a repeated column option, which would otherwise silently replace the first value."""

    def __call__(self, parser: Parser, args: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        if getattr(args, self.dest) is not None:
            parser.error(f"{flag} takes one column. To use several, join their values into one column first.")
        setattr(args, self.dest, value)


def _add_data_arguments(parser: Parser, nargs: str = "+") -> None:
    parser.add_argument("data", nargs=nargs, metavar="DATA", help="files or globs; - is standard input")
    add_argument = parser.add_argument_group("reading files").add_argument
    add_argument("--sep", help="the field separator (default: detected)")
    add_argument("--decimal", help="the decimal mark: . or ,")
    add_argument("--encoding", help="such as gbk, big5, utf-16 or cp1252 (default: UTF-8)")
    add_argument("--na", action="append", metavar="VALUE", help="another string that means a missing value; repeatable")
    add_argument("--names", metavar="A,B,C", help="column names, for a file with no header")
    add_argument("--skip", type=int, metavar="N", help="lines to skip above the header")
    add_argument("--sheet", help="a workbook's sheet")
    add_argument("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y")


def _add_scheduler_argument(parser: Parser) -> None:
    parser.add_argument("--scheduler", metavar="ADDRESS", help="read the files on a running Dask cluster")


def _add_formula_and_data(parser: Parser) -> AddArgument:
    """Return the function that adds to the "model" group."""
    parser.add_argument(
        "formula", metavar="FORMULA", help="such as 'price ~ area + district'; a bare target means 'target ~ .'"
    )
    _add_data_arguments(parser)
    _add_scheduler_argument(parser)
    add_argument = parser.add_argument_group("model").add_argument
    add_argument("--weights", metavar="COL", help="analytic weights, as in R's lm")
    add_argument("--missing", choices=get_args(Missing), help="how to handle missing values (default: drop the row)")
    return add_argument


def _add_std_err_arguments(add_argument: AddArgument) -> None:
    add_argument(
        "--se",
        choices=get_args(StandardErrors),
        type=str.lower,
        help="standard errors; hc0 to hc3 are heteroskedasticity-robust (default: classical)",
    )
    add_argument("--cluster", action=_StoreOnce, metavar="COL", help="clustered standard errors (CR1)")


def _add_descent_arguments(parser: Parser) -> AddArgument:
    """Return the function that adds to the "gradient descent" group."""
    add_argument = parser.add_argument_group("gradient descent").add_argument
    add_argument("--scale", choices=get_args(Scale), help="feature scaling: the s of (x - mean) / s (default: std)")
    add_argument("--start", type=_parse_start, metavar="zero|random|A,B,..", help="the initial θ (default: zero)")
    add_argument("--seed", type=int, metavar="N", help="the random seed for --start random")
    add_argument("--max-iter", type=int, metavar="N", help="the maximum number of iterations")
    add_argument(
        "--tol", type=float, metavar="T", help="stop at this relative error; 0 runs exactly --max-iter iterations"
    )
    add_argument(
        "--min-decrease", type=float, metavar="E", help="stop when the cost J decreases by less than E in an iteration"
    )
    add_argument(
        "--plot", metavar="FILE", help="plot the cost J against the iteration: a .png or .svg, or - for the terminal"
    )
    return add_argument


def _add_json_argument(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of the summary")


def _add_save_arguments(parser: Parser) -> None:
    parser.add_argument("-o", "--output", metavar="MODEL", help="save the model to this JSON file")
    parser.add_argument(
        "--no-moments", action="store_true", help="save it without its moments (X'X): it predicts, but can't be updated"
    )
    _add_json_argument(parser)


def _add_model_argument(parser: Parser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a saved model")


def _add_unseen_and_level(parser: Parser) -> None:
    parser.add_argument(
        "--unseen",
        choices=get_args(Unseen),
        default="error",
        help="how to handle rows that the training data say nothing about, such as a new level",
    )
    parser.add_argument("--level", type=float, help="the confidence level of the intervals (default: 0.95)")


def _add_target_scale_argument(parser: Parser) -> None:
    parser.add_argument(
        "--target-scale",
        choices=get_args(TargetScale),
        default="formula",
        help="'original' inverts the transformation of a target such as log(price)",
    )


def _add_row_output_arguments(parser: Parser) -> None:
    parser.add_argument(
        "--keep", action="append", default=[], metavar="COLS", help="columns to copy to the output; repeatable"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=_parse_output_path,
        metavar="FILE",
        help="a .csv or .parquet (default: CSV on standard output)",
    )


def add_fit_arguments(parser: Parser) -> None:
    add_argument = _add_formula_and_data(parser)
    add_argument("--by", action=_StoreOnce, metavar="COL", help="one model for each value of this column")
    add_argument(
        "--singular",
        choices=get_args(Singular),
        help="for linearly dependent terms; pinv gives the minimum-norm solution (default: drop the later term)",
    )
    add_argument("--solver", choices=get_args(SolverName), help="(default: auto)")
    add_argument("--ridge", type=float, metavar="L", help="an L2 penalty on the standardised coefficients")
    add_argument("--positive", action="store_true", default=None, help="constrain the slopes to be non-negative")
    _add_std_err_arguments(add_argument)
    add_descent_argument = _add_descent_arguments(parser)
    add_descent_argument("--alpha", type=float, metavar="A", help="the learning rate (default: from the data)")
    _add_save_arguments(parser)
    parser.add_argument("--report", metavar="FILE", help="also write an HTML report")


def add_show_arguments(parser: Parser) -> None:
    _add_model_argument(parser)
    _add_json_argument(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="write the coefficients to a .csv or .parquet")


def add_predict_arguments(parser: Parser) -> None:
    _add_model_argument(parser)
    _add_data_arguments(parser)
    _add_row_output_arguments(parser)
    parser.add_argument("--interval", choices=get_args(IntervalKind), help="add the columns lower and upper")
    _add_unseen_and_level(parser)
    _add_target_scale_argument(parser)


def add_ladder_arguments(parser: Parser) -> None:
    _add_formula_and_data(parser)
    add_descent_argument = _add_descent_arguments(parser)
    add_descent_argument(
        "--alphas", type=_parse_numbers, metavar="A,B,..", help="the learning rates (default: 0.01,0.03,0.1,0.3,1,3,10)"
    )
    _add_json_argument(parser)


def add_select_arguments(parser: Parser) -> None:
    _add_std_err_arguments(_add_formula_and_data(parser))
    add_argument = parser.add_argument_group("search").add_argument
    add_argument("--degree", type=_parse_degrees, metavar="1..4", help="polynomial degrees to try")
    add_argument("--ridge", type=_parse_penalties, metavar="auto|A,B,..", help="ridge penalties to try")
    add_argument("--prune", action="store_true", help="try removing terms (backward elimination)")
    add_argument("--folds", type=int, metavar="K", help="the number of cross-validation folds (default: 5)")
    add_argument("--seed", type=int, metavar="N", help="the random seed for assigning rows to folds (default: 0)")
    _add_save_arguments(parser)


def add_update_arguments(parser: Parser) -> None:
    _add_model_argument(parser)
    _add_data_arguments(parser)
    _add_scheduler_argument(parser)
    _add_save_arguments(parser)


def add_merge_arguments(parser: Parser) -> None:
    parser.add_argument("models", nargs="+", metavar="MODEL", help="saved models of one formula")
    _add_save_arguments(parser)


def add_evaluate_arguments(parser: Parser) -> None:
    _add_model_argument(parser)
    _add_data_arguments(parser)
    _add_unseen_and_level(parser)
    _add_target_scale_argument(parser)
    _add_json_argument(parser)


def add_diagnose_arguments(parser: Parser) -> None:
    _add_model_argument(parser)
    _add_data_arguments(parser)
    _add_row_output_arguments(parser)


def add_report_arguments(parser: Parser) -> None:
    _add_model_argument(parser)
    _add_data_arguments(parser)
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="the .html file")


def add_plot_arguments(parser: Parser) -> None:
    kind_help = f"{', '.join(MODEL_PLOT_KINDS)}; or, with DATA: {', '.join(DATA_PLOT_KINDS)}"
    parser.add_argument("kind", choices=MODEL_PLOT_KINDS + DATA_PLOT_KINDS, metavar="KIND", help=kind_help)
    _add_model_argument(parser)
    _add_data_arguments(parser, "*")
    parser.add_argument("--feature", metavar="COL", help="for fit: the input along the x axis (default: the first)")
    parser.add_argument("--terms", nargs=2, metavar=("A", "B"), help="for contours: the two coefficients")
    parser.add_argument(
        "-o", "--output", metavar="FILE", required=True, help="a .png or .svg; for cost, - is the terminal"
    )


def add_export_arguments(parser: Parser) -> None:
    _add_model_argument(parser)
    parser.add_argument("--sql", choices=get_args(Dialect), required=True, help="the SQL dialect")
    parser.add_argument("--table", default="data", help="the table to predict from (default: data)")
    _add_target_scale_argument(parser)
    parser.add_argument("-o", "--output", type=_parse_output_path, metavar="FILE", help="(default: standard output)")


def add_completion_arguments(parser: Parser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "tcsh"))
