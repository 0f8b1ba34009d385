"""The commands that fit, update, print and export models."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from leastwise import api
from leastwise.cli.common import (
    get_options,
    open_data_files,
    print_note,
    print_target_scale_notes,
    require_single_model,
    validate_outputs,
)
from leastwise.cli.plot_commands import validate_plot_and_report, validate_plot_path, write_cost_plot
from leastwise.data.dask import ClusterFileSource, connect_to_scheduler
from leastwise.data.source import Source
from leastwise.messages import Message
from leastwise.models import AnyModel, get_results
from leastwise.options import FIT_OPTION_NAMES
from leastwise.output import open_atomic, write_table
from leastwise.reporting.layout import render_text
from leastwise.reporting.summary import build_evaluation_summary
from leastwise.results import Ladder, Selection
from leastwise.text import escape_control_characters


def _print_result(result: AnyModel | Ladder | Selection, args: Namespace) -> None:
    print(json.dumps(result.to_dict(), allow_nan=False) if args.json else result)


@contextmanager
def _open_training_data(args: Namespace) -> Iterator[Source]:
    files = open_data_files(args)
    if args.scheduler is None:
        yield files
    else:
        with connect_to_scheduler(args.scheduler):
            yield ClusterFileSource(files)


def _save_if_requested(model: AnyModel, args: Namespace) -> None:
    if args.output is not None:
        model.save(args.output, moments=not args.no_moments)


def run_fit(args: Namespace) -> None:
    with _open_training_data(args) as source:
        options = get_options(args, FIT_OPTION_NAMES)
        validate_plot_and_report(args, source, options)
        model = api.fit(args.formula, source, **options)
        _save_if_requested(model, args)
        if args.report is not None:
            model.report(source, args.report)
    _print_result(model, args)
    write_cost_plot(model, args.plot, use_stderr=args.json)


def run_ladder(args: Namespace) -> None:
    validate_plot_path(args.plot)
    with _open_training_data(args) as source:
        ladder = api.ladder(args.formula, source, **get_options(args, ("alphas", *FIT_OPTION_NAMES)))
    _print_result(ladder, args)
    write_cost_plot(ladder, args.plot, use_stderr=args.json)


def run_select(args: Namespace) -> None:
    options = get_options(args, ("degree", "prune", "folds", *FIT_OPTION_NAMES))
    with _open_training_data(args) as source:
        selection = api.select(args.formula, source, **options)
    _save_if_requested(selection.model, args)
    _print_result(selection, args)


def _save_and_print(model: AnyModel, args: Namespace) -> None:
    _save_if_requested(model, args)
    _print_result(model, args)
    if args.output is None:
        print_note(Message("model_not_saved", "Nothing was saved. Add -o MODEL to save this model."))


def run_update(args: Namespace) -> None:
    model = api.load(args.model)
    with _open_training_data(args) as source:
        _save_and_print(model.update(source), args)


def run_merge(args: Namespace) -> None:
    validate_outputs(args, [])
    _save_and_print(api.merge(map(api.load, args.models)), args)


def run_show(args: Namespace) -> None:
    model = api.load(args.model)
    validate_outputs(args, [args.model])
    if args.output is not None:
        write_table([model.table()], args.output)
    if args.output is None or args.json:
        _print_result(model, args)


def run_export(args: Namespace) -> None:
    validate_outputs(args, [args.model])
    model = api.load(args.model)
    query = model.to_sql(args.sql, table=args.table, target_scale=args.target_scale) + ";\n"
    print_target_scale_notes(get_results(model), args)
    if args.output is not None:
        with open_atomic(args.output) as file:
            file.write(query.encode())
    else:
        sys.stdout.write("\n".join(map(escape_control_characters, query.split("\n"))) if sys.stdout.isatty() else query)


def run_evaluate(args: Namespace) -> None:
    model = require_single_model(api.load(args.model), "evaluate")
    evaluation = model.evaluate(open_data_files(args), **get_options(args, ("level", "unseen", "target_scale")))
    summary = build_evaluation_summary(get_results(model)[0], evaluation, args.target_scale)
    print(json.dumps(evaluation) if args.json else render_text(summary))
    print_target_scale_notes(get_results(model), args)


def run_completion(args: Namespace) -> None:
    import shtab  # deferred: no other command needs it

    print(shtab.complete(args.build_parser(), args.shell))
