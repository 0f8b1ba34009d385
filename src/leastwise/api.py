"""The public functions. Each parses its options, opens the data, and calls the fit pipeline."""

import numbers
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeVar, Unpack, cast, overload

import numpy as np

from leastwise.array_types import IndexArray
from leastwise.data.io import ReadOptions, scan
from leastwise.exceptions import ModelError, OptionError
from leastwise.fitting.cross_validation import assign_folds
from leastwise.fitting.learning_rate_sweep import DEFAULT_ALPHAS, DEFAULT_ITERATION_COUNT, sweep_learning_rates
from leastwise.fitting.pipeline import fit_dataset
from leastwise.fitting.selection import SearchSpace, select_model
from leastwise.fitting.update import merge_results
from leastwise.formula.terms import MAX_EXPONENT
from leastwise.inputs import READ_OPTION_NAMES, open_dataset
from leastwise.models import AnyModel, GroupModels, Model, Path, TargetModels, create_model, emit_warnings, get_results
from leastwise.options import (
    ITERATION_OPTION_NAMES,
    FitKeywords,
    GradientDescent,
    Options,
    parse_options,
    validate_flag,
    validate_integer,
    validate_number,
)
from leastwise.results import Ladder, Selection
from leastwise.serialization.model_file import load_results

__all__ = [
    "GradientDescent",
    "GroupModels",
    "Ladder",
    "Model",
    "Selection",
    "TargetModels",
    "fit",
    "fold_numbers",
    "ladder",
    "load",
    "merge",
    "scan",
    "select",
]

ModelT = TypeVar("ModelT", bound=AnyModel)


class Keywords(FitKeywords, ReadOptions, total=False):
    scheduler: str | None


def _parse_fit_options(keywords: Mapping[str, Any]) -> Options:
    return parse_options({name: value for name, value in keywords.items() if name not in READ_OPTION_NAMES})


def _reject_options(keywords: Mapping[str, Any], names: Iterable[str], job: str) -> None:
    if name := next((name for name in names if keywords.get(name) is not None), None):
        raise OptionError(
            "option_not_for_job", "{option:option} doesn't apply to {job}. Remove it.", option=name, job=job
        )


def _to_list(values: Any) -> list[Any]:
    return [values] if isinstance(values, numbers.Number | str) else list(values)


@overload
def fit(
    formula_or_X: Any, data: Any = None, *, y: Any = None, by: None = None, **options: Unpack[Keywords]
) -> Model: ...
@overload
def fit(
    formula_or_X: Any, data: Any = None, *, y: Any = None, by: object, **options: Unpack[Keywords]
) -> GroupModels: ...
def fit(
    formula_or_X: Any, data: Any = None, *, y: Any = None, by: object = None, **options: Unpack[Keywords]
) -> AnyModel:
    """Fit a linear model: `fit("price ~ area + district", data)` or `fit(X, y)`.

    `data` is a path, a glob or a list of them, a `scan`, or a polars, pandas, Arrow or Dask table. X is an array,
    a SciPy sparse matrix or a table. The result is a `Model` or, with `by`, `GroupModels`. Several targets give
    `TargetModels`, which a type checker can't infer from a formula: narrow the result with `isinstance`.
    """
    keywords: Mapping[str, Any] = options if by is None else {**options, "by": by}
    fit_options = _parse_fit_options(keywords)
    with open_dataset(formula_or_X, data, y, keywords) as dataset:
        results = fit_dataset(dataset, fit_options)
    emit_warnings(results)
    return create_model(results)


def ladder(
    formula_or_X: Any,
    data: Any = None,
    *,
    y: Any = None,
    alphas: Iterable[float] | None = None,
    **options: Unpack[Keywords],
) -> Ladder:
    """Run gradient descent at each of `alphas` for `max_iter` iterations (400 by default), from one pass."""
    _reject_options(options, ("alpha", "solver", "by", "cluster", "se", "singular", "positive"), "the ladder")
    max_iter = DEFAULT_ITERATION_COUNT if options.get("max_iter") is None else options["max_iter"]
    fit_options = _parse_fit_options({**options, "max_iter": max_iter, "solver": "descent"})
    with open_dataset(formula_or_X, data, y, options) as dataset:
        return Ladder(
            sweep_learning_rates(dataset, fit_options, DEFAULT_ALPHAS if alphas is None else _to_list(alphas))
        )


def _parse_degrees(degree: int | Iterable[int]) -> list[int]:
    degrees = set()
    for value in [degree] if isinstance(degree, numbers.Number | str | int) else degree:
        degrees.add(validate_integer("degree", value, 1))
        if value > MAX_EXPONENT:  # checked as they come, because a range can be huge
            break
    if not 1 <= max(degrees, default=0) <= MAX_EXPONENT:
        raise OptionError(
            "invalid_degrees",
            "Give at least one degree, from 1 to {limit}, as in [[degree=range(1, 5)|--degree 1..4]].",
            limit=MAX_EXPONENT,
        )
    return sorted(degrees)


def _parse_ridges(ridge: float | Iterable[float] | str | None) -> list[float] | None:
    if isinstance(ridge, str) and ridge == "auto":
        return None
    if ridges := [validate_number("ridge", value) for value in _to_list(0.0 if ridge is None else ridge)]:
        return ridges
    raise OptionError("no_penalties", "Give at least one penalty to try, or use [[ridge=auto]].")


def select(
    formula_or_X: Any,
    data: Any = None,
    *,
    y: Any = None,
    degree: int | Iterable[int] | None = None,
    ridge: float | Iterable[float] | Literal["auto"] | None = None,
    prune: bool = False,
    folds: int = 5,
    seed: int = 0,
    **options: Any,
) -> Selection:
    """Choose the polynomial degree, the ridge penalty and (with `prune`) the terms by k-fold cross-validation.

    With none of the three given, degrees 1 to 3 are tried. The other options are those of `fit`.
    """
    _reject_options(options, ("by", "solver", "singular", "positive", *ITERATION_OPTION_NAMES), "select")
    prune, ridges = validate_flag("prune", prune, default=False), _parse_ridges(ridge)
    # The largest penalty stands in for the chosen one, so that conflicting options are refused before the search.
    fit_options = _parse_fit_options({**options, "ridge": 1.0 if ridges is None else max(ridges)})
    if degree is None and ridge is None and not prune:
        degree = range(1, 4)
    space = SearchSpace(
        degrees=None if degree is None else _parse_degrees(degree),
        ridges=ridges,
        prune=prune,
        fold_count=validate_integer("folds", folds, 2),
        seed=validate_integer("seed", seed),
    )
    with open_dataset(formula_or_X, data, y, options) as dataset:
        selection = select_model(dataset, fit_options, space)
    emit_warnings([selection.result])
    return Selection(selection)


def fold_numbers(rows: int, folds: int = 5, seed: int = 0) -> IndexArray:
    """Return the fold that `select` assigns to each row, for comparison with other tools."""
    row_indices = np.arange(validate_integer("rows", rows))
    return assign_folds(row_indices, validate_integer("folds", folds, 2), validate_integer("seed", seed))


def merge(models: Iterable[ModelT]) -> ModelT:
    """Return one model that equals a fit of all the models' rows. They must share a formula, and no files."""
    if not (parts := [get_results(model) for model in models]):
        raise ModelError("no_models", "There are no models to merge. Pass a list of at least one.")
    results = merge_results(parts)
    emit_warnings(results)
    return cast(ModelT, create_model(results))


def load(path: Path) -> AnyModel:
    """Return the model that `save` wrote to `path`."""
    return create_model(load_results(path))
