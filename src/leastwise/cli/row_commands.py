"""The commands that write an output row for each input row."""

from argparse import Namespace
from collections.abc import Collection, Iterator

import numpy as np
import polars as pl

from leastwise import api
from leastwise.cli.common import open_data_files, print_note, print_target_scale_notes, require_single_model
from leastwise.data.block import Block
from leastwise.data.source import ColumnRequest, Source
from leastwise.exceptions import OptionError
from leastwise.inference.diagnostics import DIAGNOSTIC_COLUMNS, iter_diagnostics
from leastwise.inference.prediction import BlockPredictor, IntervalRequest, find_extrapolated_rows, get_prediction_names
from leastwise.inputs import create_source_for_model
from leastwise.messages import Message
from leastwise.models import get_results
from leastwise.output import write_table
from leastwise.parallel import ordered_map, single_threaded_blas


def _build_keep_request(args: Namespace, source: Source, output_names: Collection[str]) -> ColumnRequest:
    """Return the request for the --keep columns. Each value is a column name, or else a comma-separated list."""
    names = [
        source.find_column(name)
        for value in args.keep
        for name in ([value] if value in source.columns else value.split(","))
    ]
    if conflicts := [name for name in names if name in output_names]:
        raise OptionError(
            "kept_column_conflict",
            "[[keep={column}]] would conflict with the output column {column!r}. Rename it, or remove it.",
            column=conflicts[0],
        )
    return ColumnRequest(verbatim=tuple(dict.fromkeys(names)))


def _prepend_kept_columns(block: Block, keep_request: ColumnRequest, table: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame([*map(block.get_verbatim, keep_request.verbatim), *table])


def _describe_predictions(missing_count: int, extrapolated_count: int, *, allows_unseen: bool) -> Iterator[Message]:
    if missing_count:
        yield Message(
            "rows_without_prediction",
            "No prediction for {row_count:count row}: an input is missing, or the training data say nothing about it."
            if allows_unseen
            else "No prediction for {row_count:count row}: an input is missing.",
            row_count=missing_count,
        )
    if extrapolated_count:
        yield Message(
            "extrapolated_rows",
            "Outside the training range in some feature: {row_count:count row}. Those predictions are extrapolations.",
            row_count=extrapolated_count,
        )


def run_predict(args: Namespace) -> None:
    results = get_results(api.load(args.model))
    if args.level is not None and args.interval is None:
        raise OptionError(
            "level_without_interval",
            "[[level]] applies to an interval. Add [[interval=prediction]] or [[interval=confidence]].",
        )
    interval = args.interval and IntervalRequest(args.interval, 0.95 if args.level is None else args.level)
    spec, files = results[0].spec, open_data_files(args, [args.model])
    source = create_source_for_model(spec, files, spec.predict_request, optional=[spec.weights_column])
    predictors = [
        BlockPredictor(result, source, unseen=args.unseen, interval=interval, target_scale=args.target_scale)
        for result in results
    ]
    prediction_names = get_prediction_names(results)
    keep_request = _build_keep_request(args, source, [*prediction_names, *(("lower", "upper") if interval else ())])
    missing_count = extrapolated_count = 0

    def predict_block(block: Block) -> tuple[pl.DataFrame, int, int]:
        """Return the output rows, and the counts of missing and of extrapolated predictions."""
        predictions, columns = [predictor(block) for predictor in predictors], {}
        for prediction, name in zip(predictions, prediction_names, strict=True):
            columns.update(prediction.to_columns(name))
        is_missing = np.isnan(predictions[0].values)
        is_extrapolated = find_extrapolated_rows(results[0], predictions[0].encoded) & ~is_missing
        table = _prepend_kept_columns(block, keep_request, pl.DataFrame(columns))
        return table, int(is_missing.sum()), int(is_extrapolated.sum())

    def iter_tables() -> Iterator[pl.DataFrame]:
        nonlocal missing_count, extrapolated_count
        blocks = source.iter_blocks(predictors[0].request.union(keep_request))
        for table, block_missing_count, block_extrapolated_count in ordered_map(predict_block, blocks):
            missing_count += block_missing_count
            extrapolated_count += block_extrapolated_count
            yield table

    with single_threaded_blas():
        write_table(iter_tables(), args.output)
    allows_unseen = args.unseen == "missing" or results[0].group_keys is not None
    prediction_notes = _describe_predictions(missing_count, extrapolated_count, allows_unseen=allows_unseen)
    for note in (*source.get_notes(), *prediction_notes):
        print_note(note)
    print_target_scale_notes(results, args)


def run_diagnose(args: Namespace) -> None:
    (result,) = get_results(require_single_model(api.load(args.model), "diagnose"))
    spec, files = result.spec, open_data_files(args, [args.model])
    source = create_source_for_model(spec, files, spec.fit_request, optional=[spec.cluster_column])
    keep_request = _build_keep_request(args, source, DIAGNOSTIC_COLUMNS)
    diagnostics = iter_diagnostics(result, source, print_note, keep_request)
    write_table((_prepend_kept_columns(block, keep_request, table) for block, table in diagnostics), args.output)
