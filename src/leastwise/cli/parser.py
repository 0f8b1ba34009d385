"""The table of commands. It uses argparse, which imports in a few milliseconds."""

import argparse
from collections.abc import Callable
from typing import Any, NamedTuple

import leastwise
from leastwise.cli import arguments, commands, plot_commands, row_commands
from leastwise.cli.arguments import Parser


class Command(NamedTuple):
    run: Callable[[argparse.Namespace], None]
    add_arguments: Callable[[Parser], None]
    help: str
    example: str  # the arguments after the command's name


COMMANDS = {
    "fit": Command(
        commands.run_fit,
        arguments.add_fit_arguments,
        help="fit a model and print its summary",
        example="'price ~ area + district' houses.csv -o model.json",
    ),
    "show": Command(commands.run_show, arguments.add_show_arguments, help="print a saved model", example="model.json"),
    "predict": Command(
        row_commands.run_predict,
        arguments.add_predict_arguments,
        help="predict each row of a file",
        example="model.json new.csv --keep id -o priced.csv",
    ),
    "ladder": Command(
        commands.run_ladder,
        arguments.add_ladder_arguments,
        help="try gradient descent at several learning rates",
        example="price houses.csv --plot ladder.png",
    ),
    "select": Command(
        commands.run_select,
        arguments.add_select_arguments,
        help="choose degree, ridge or terms by cross-validation",
        example="'price ~ area + age' houses.csv --degree 1..4 -o best.json",
    ),
    "evaluate": Command(
        commands.run_evaluate,
        arguments.add_evaluate_arguments,
        help="measure a model's errors on new rows",
        example="model.json holdout.csv",
    ),
    "diagnose": Command(
        row_commands.run_diagnose,
        arguments.add_diagnose_arguments,
        help="compute each row's residual, leverage and influence",
        example="model.json houses.csv --keep id -o rows.csv",
    ),
    "report": Command(
        plot_commands.run_report,
        arguments.add_report_arguments,
        help="write an HTML report of a model",
        example="model.json houses.csv -o report.html",
    ),
    "plot": Command(
        plot_commands.run_plot,
        arguments.add_plot_arguments,
        help="write a plot of a model",
        example="fit model.json houses.csv --feature age -o fit.png",
    ),
    "update": Command(
        commands.run_update,
        arguments.add_update_arguments,
        help="add the rows of new files to a saved model",
        example="model.json 'days/*.parquet' -o model.json",
    ),
    "merge": Command(
        commands.run_merge,
        arguments.add_merge_arguments,
        help="merge models that were fitted on different rows",
        example="east.json west.json -o all.json",
    ),
    "export": Command(
        commands.run_export,
        arguments.add_export_arguments,
        help="write a model as SQL",
        example="model.json --sql duckdb --table sales",
    ),
    "completion": Command(
        commands.run_completion,
        arguments.add_completion_arguments,
        help="print a script for shell completion",
        example="bash > ~/.local/share/bash-completion/completions/leastwise",
    ),
}


def build_parser() -> Parser:
    settings: dict[str, Any] = {"formatter_class": argparse.RawDescriptionHelpFormatter, "allow_abbrev": False}
    parser = Parser(
        "leastwise", description=leastwise.__doc__, epilog="example:\n  leastwise fit price houses.csv", **settings
    )
    parser.add_argument("--version", action="version", version=f"leastwise {leastwise.__version__}")
    parser.set_defaults(build_parser=build_parser)
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, command in COMMANDS.items():
        description = f"{command.help[0].upper()}{command.help[1:]}."
        epilog = f"example:\n  leastwise {name} {command.example}"
        subparser = subparsers.add_parser(name, help=command.help, description=description, epilog=epilog, **settings)
        subparser.set_defaults(run=command.run)
        command.add_arguments(subparser)
    return parser
