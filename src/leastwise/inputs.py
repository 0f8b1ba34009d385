"""Turns whatever the caller passes into a source and a model specification."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from leastwise.data.adapter import SourceAdapter, add_columns
from leastwise.data.dask import ClusterFileSource, connect_to_scheduler, create_dask_source, is_dask
from leastwise.data.io import ReadOptions, scan
from leastwise.data.memory import MemorySource, generate_names, is_sparse, is_table, to_column, to_numeric_array
from leastwise.data.source import ColumnRequest, ParseOptions, Source
from leastwise.design.binding import ColumnRoles, bind_formula, get_matrix_spec
from leastwise.design.model_spec import ModelSpec
from leastwise.exceptions import DataError, OptionError
from leastwise.fitting.plan import Dataset
from leastwise.formula.expressions import Name
from leastwise.options import validate_flag

READ_OPTION_NAMES = frozenset({*ReadOptions.__annotations__, "scheduler"})
_KIND_DESCRIPTIONS = {
    "number": "numbers",
    "boolean": "booleans",
    "date": "dates",
    "text": "text",
    "other": "values of an unsupported type",
}


class RoleArrays(NamedTuple):
    """The columns that a caller passes beside the data of a fitted model."""

    y: Any = None
    weights: Any = None
    by: Any = None


_NO_ARRAYS = RoleArrays()


def _is_paths(data: Any) -> bool:
    paths = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(path, str | os.PathLike) for path in paths)


def _has_column_names(data: Any) -> bool:
    if isinstance(data, np.ndarray):
        return False
    return (
        isinstance(data, Source) or _is_paths(data) or (hasattr(data, "columns") if is_dask(data) else is_table(data))
    )


def _create_table_source(data: Any, extra: Mapping[str, Any], parse_options: ParseOptions | None = None) -> Source:
    if is_dask(data):
        return create_dask_source(data, None, extra)
    source = data if isinstance(data, Source) else scan(data) if _is_paths(data) else MemorySource.from_table(data)
    source = source if parse_options is None else source.with_parse_options(parse_options)
    return add_columns(source, {name: to_column(values, name) for name, values in extra.items()})


def _to_matrix(data: Any, expected_column_count: int | None = None) -> Any:
    """A one-dimensional array is one column, or one row if the model expects several columns."""
    if is_sparse(data):
        if data.ndim != 2 or data.dtype.kind not in "fiub":
            raise DataError(
                "invalid_sparse_matrix",
                "A sparse X must be a two-dimensional matrix of real numbers, not {dtype} of shape {shape}.",
                dtype=str(data.dtype),
                shape=str(data.shape),
            )
        matrix = data.tocsr()
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        return matrix
    matrix = data if is_dask(data) else to_numeric_array(data, "X")
    if matrix.ndim == 1:
        return matrix[None, :] if expected_column_count not in (None, 1) else matrix[:, None]
    if matrix.ndim != 2:
        raise DataError(
            "invalid_shape",
            "X must have rows and columns, but its shape is {shape}. Reshape it.",
            shape=str(matrix.shape),
        )
    return matrix


def _create_matrix_source(matrix: Any, names: tuple[str, ...], extra: Mapping[str, Any]) -> Source:
    if is_dask(matrix):
        return create_dask_source(matrix, names, extra)
    return MemorySource("X", {name: to_column(values, name) for name, values in extra.items()}, matrix, names)


def _split_targets(y: Any) -> dict[str, Any]:
    is_series = hasattr(type(y), "to_frame")  # a Dask Series has `columns` too
    if not is_series and hasattr(y, "columns"):
        return {str(name): y[name] for name in getattr(y, "column_names", y.columns)}
    if is_series or hasattr(y, "__arrow_c_stream__"):
        return {name if isinstance(name := getattr(y, "name", None), str) and name else "y": y}
    y = y if is_dask(y) else to_numeric_array(y.toarray() if is_sparse(y) else y, "y")
    if y.ndim == 1 or y.shape[1:] == (1,):
        return {"y": y if y.ndim == 1 else y[:, 0]}
    if y.ndim != 2 or not y.shape[1]:
        raise DataError(
            "invalid_shape",
            "y must be one value for each row, or a column for each target, but its shape is {shape}.",
            shape=str(y.shape),
        )
    return {name: y[:, index] for index, name in enumerate(generate_names("y", y.shape[1]))}


def make_unique_name(name: str, existing: Collection[str]) -> str:
    while name in existing:
        name += "_"
    return name


def _require_formula_or_arrays(formula_or_X: Any, data_or_y: Any) -> None:
    if formula_or_X is None or data_or_y is None:
        raise OptionError(
            "missing_arguments", "Give a formula and data, as in fit('price ~ area', 'houses.csv'), or X and y."
        )
    if isinstance(formula_or_X, str) and not _has_column_names(data_or_y):
        raise DataError(
            "formula_needs_names",
            "A formula needs named columns: a file's path or a table, not {type_name}. For arrays use fit(X, y).",
            type_name=type(data_or_y).__name__,
        )
    if not isinstance(formula_or_X, str) and isinstance(data_or_y, str):
        raise OptionError("argument_order", "The formula comes first: fit({formula!r}, data).", formula=data_or_y)


def _resolve_roles(keywords: Mapping[str, Any], names: tuple[str, ...], extra: dict[str, Any]) -> ColumnRoles:
    """Return each role's column. A role that is given as an array is added to `extra`."""
    roles = {}
    for role in ColumnRoles._fields:
        value = keywords.get(role)
        if isinstance(value, list | tuple) and 0 < len(value) <= len(names) and all(v in names for v in value):
            raise OptionError(
                "several_columns",
                "{option:option} takes one column, such as {example!r}. To use several, join them into one first.",
                option=role,
                example=value[0],
            )
        if isinstance(value, str):
            roles[role] = value
        elif value is not None:
            roles[role] = make_unique_name(role, (*names, *extra))
            extra[roles[role]] = value
    return ColumnRoles(**roles)


def create_dataset(formula_or_X: Any, data_or_y: Any, keywords: Mapping[str, Any]) -> Dataset:
    """`keywords` supplies the roles and `intercept`."""
    _require_formula_or_arrays(formula_or_X, data_or_y)
    is_formula = isinstance(formula_or_X, str)
    data = data_or_y if is_formula else formula_or_X
    matrix = None if is_formula or _has_column_names(data) else _to_matrix(data)
    if matrix is None and not is_dask(data):
        data = _create_table_source(data, {})
        data = data.drop_duplicate_files() if is_formula else data
    names = tuple(map(str, data.columns)) if matrix is None else generate_names("x", matrix.shape[1])
    extra = (
        {} if is_formula else {make_unique_name(k, names): values for k, values in _split_targets(data_or_y).items()}
    )
    targets = tuple(extra)
    roles = _resolve_roles(keywords, names, extra)
    source = _create_table_source(data, extra) if matrix is None else _create_matrix_source(matrix, names, extra)
    has_intercept = validate_flag("intercept", keywords.get("intercept"), default=True)

    has_no_role_in_x = roles.by is None and roles.cluster is None and (roles.weights is None or roles.weights in extra)
    if not is_formula and has_no_role_in_x and source.parse_options == ParseOptions():
        columns = (source.columns[name] for name in (source.columns if matrix is None else extra))
        if all(column.kind == "number" and not column.deferred_error for column in columns):  # binding would be slower
            return Dataset(get_matrix_spec(names, targets, roles.weights, has_intercept=has_intercept), source)
    spec, notes = bind_formula(formula_or_X if is_formula else targets, source, roles, has_intercept=has_intercept)
    return Dataset(spec, source, tuple(notes))


@contextmanager
def open_dataset(formula_or_X: Any, data: Any, y: Any, keywords: Mapping[str, Any]) -> Iterator[Dataset]:
    """As `create_dataset`, with the keywords that say how and where files are read."""
    if y is not None and (data is not None or isinstance(formula_or_X, str)):
        raise OptionError(
            "target_given_twice", "y= is given, but the formula or the second argument names the target. Remove one."
        )
    data_or_y = y if data is None else data
    read_options = {name: value for name, value in keywords.items() if name in READ_OPTION_NAMES and value is not None}
    if not read_options:
        yield create_dataset(formula_or_X, data_or_y, keywords)
        return
    if not _is_paths(data_or_y):
        raise OptionError(
            "read_option_without_files",
            "{option:option} applies to files given by their paths. Remove it.",
            option=next(iter(read_options)),
        )
    scheduler = read_options.pop("scheduler", None)
    files = scan(data_or_y, **read_options)
    with nullcontext() if scheduler is None else connect_to_scheduler(scheduler):
        yield create_dataset(formula_or_X, files if scheduler is None else ClusterFileSource(files), keywords)


def _name_role_arrays(spec: ModelSpec, arrays: RoleArrays) -> dict[str, Any]:
    extra: dict[str, Any] = {}
    if arrays.y is not None:
        given, expected = _split_targets(arrays.y), [t.name for t in spec.targets if isinstance(t, Name)]
        if not len(given) == len(expected) == len(spec.targets):
            raise DataError(
                "target_mismatch",
                "y doesn't match the model's target, {targets:list}. Pass a table with its columns.",
                targets=list(spec.target_labels),
            )
        extra = given if given.keys() == set(expected) else dict(zip(expected, given.values(), strict=True))
    group_column = None if spec.group_key is None else getattr(spec.group_key.variable, "name", None)
    for role, values, column in (("weights", arrays.weights, spec.weights_column), ("by", arrays.by, group_column)):
        if values is not None and column is None:
            raise OptionError(
                "role_not_in_model",
                "The model was fitted without {option:option}, so new rows can't have it. Fit it again with "
                "that option.",
                option=role,
            )
        if values is not None and column is not None:
            extra[column] = values
    return extra


def _require_kind(source: Source, name: str, expected: str) -> None:
    kind = source.columns[name].kind
    if kind == expected or {kind, expected} == {"number", "boolean"} or (kind == "text" and not source.is_in_memory):
        return  # a file's reader names the first cell that isn't a number
    if kind == "other" or not source.read_sample(ColumnRequest(labels=(name,))).get_missing_mask(name).all():
        raise DataError(
            "column_type_mismatch",
            "Column {column!r} of {source} holds {actual}, but the model was fitted on {expected}. Convert it.",
            column=name,
            source=source.name,
            actual=_KIND_DESCRIPTIONS[kind],
            expected=_KIND_DESCRIPTIONS[expected],
        )


def create_source_for_model(
    spec: ModelSpec,
    data: Any,
    request: ColumnRequest,
    arrays: RoleArrays = _NO_ARRAYS,
    optional: Collection[str | None] = (),
) -> Source:
    """Return new `data` for a fitted model, with the columns of `request` under the names that `spec` uses.

    The columns in `optional` are matched in the same way, but may be absent.
    """
    extra, has_names = _name_role_arrays(spec, arrays), _has_column_names(data)
    if has_names:
        source = _create_table_source(data, extra, spec.parse_options)
    else:
        matrix = _to_matrix(data, len(spec.input_names))
        if matrix.shape[1] != len(spec.input_names):
            raise DataError(
                "column_count_mismatch",
                "X has {column_count:count column}, but the model takes {expected_count:,}: {names:list}. "
                "Pass those in that order, or a table with their names.",
                column_count=matrix.shape[1],
                expected_count=len(spec.input_names),
                names=list(spec.input_names),
            )
        source = _create_matrix_source(matrix, spec.input_names, extra)
        if request is spec.predict_request and spec.group_key is None:
            return source
        if absent := [n for n in (*request.numbers, *request.labels) if n not in source.columns and n not in optional]:
            role = "weights" if absent[0] == spec.weights_column else "by" if absent[0] in request.labels else "y"
            raise DataError(
                "missing_role_array", "The model needs {option:option} beside an array X. Pass it.", option=role
            )
    required = [name for name in (*request.numbers, *request.labels, *request.verbatim) if name not in optional]
    present = [name for name in optional if name is not None and source.has_column(name)]
    actual_names, kinds = {name: source.find_column(name) for name in (*required, *present)}, dict(spec.inputs)
    for name in (name for name in request.numbers if has_names and name in actual_names):
        _require_kind(source, actual_names[name], kinds.get(name, "number"))
    aliases = {name: actual for name, actual in actual_names.items() if name != actual}
    return SourceAdapter(source, aliases, {}) if aliases else source
