"""The public model classes. They wrap a FitResult for each target, and only delegate."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from leastwise.array_types import FloatArray
from leastwise.data.block import format_levels
from leastwise.data.memory import to_numeric_array
from leastwise.data.source import Source
from leastwise.design.model_spec import ModelSpec
from leastwise.exceptions import LeastwiseWarning, ModelError, UnknownKeyError
from leastwise.export.sql import Dialect, to_sql
from leastwise.fitting.group_extraction import extract_group
from leastwise.fitting.update import get_joint_spec, get_mergeable_moments, update_results
from leastwise.inference.covariance import compute_cost, compute_covariance
from leastwise.inference.diagnostics import iter_diagnostics
from leastwise.inference.evaluation import Evaluation, evaluate_predictions
from leastwise.inference.fit_result import FitResult
from leastwise.inference.prediction import BlockPredictor, IntervalRequest, get_prediction_names
from leastwise.inference.statistics import Statistics
from leastwise.inputs import RoleArrays, create_source_for_model
from leastwise.messages import Message
from leastwise.model_plots import PlotMixin
from leastwise.options import IntervalKind, TargetScale, Unseen, validate_flag
from leastwise.parallel import single_threaded_blas
from leastwise.reporting import summary, tables
from leastwise.reporting.layout import Part, Printable
from leastwise.serialization.model_file import save_results
from leastwise.solvers.solution import DescentHistory

Path = str | os.PathLike[str]


def _to_read_only(values: FloatArray) -> FloatArray:
    view = np.asarray(values).view()
    view.flags.writeable = False
    return view


class _BaseModel(Printable):
    """The members that a model and a collection of models share."""

    _results: tuple[FitResult, ...]  # one for each target

    def __init__(self, results: Sequence[FitResult]) -> None:
        self.__dict__["_results"] = tuple(results)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"A model is immutable, so {name} can't be set.")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._results,)

    @cached_property
    def _spec(self) -> ModelSpec:
        return get_joint_spec(self._results)

    @property
    def formula(self) -> str:
        return self._spec.formula

    @property
    def terms(self) -> list[str]:
        return list(self._results[0].term_names)

    @property
    def notes(self) -> list[str]:
        """The summary's notes, as sentences."""
        return list(dict.fromkeys(str(note) for result in self._results for note in tables.collect_notes(result)))

    @property
    def rows_used(self) -> int:
        return int(self._results[0].totals.row_count.sum())

    @property
    def rows_dropped(self) -> int:
        return self._results[0].provenance.dropped_rows.total

    def _stack_estimates(self, name: str) -> FloatArray:
        arrays = [getattr(result.estimates, name) for result in self._results]
        return _to_read_only(arrays[0] if len(arrays) == 1 else np.stack(arrays))

    @property
    def coef(self) -> FloatArray:
        """θ, aligned with `terms` along the last axis. NaN for a dropped term."""
        return self._stack_estimates("coef")

    @property
    def std_err(self) -> FloatArray:
        return self._stack_estimates("std_err")

    def predict(
        self, data: Any, *, by: Any = None, unseen: Unseen = "error", target_scale: TargetScale = "formula"
    ) -> FloatArray:
        """Return a value for each row, or NaN where an input is missing. Several targets give a column each.

        `by` holds each row's group key, for a model that was fitted with `by` as an array.
        """
        source = create_source_for_model(self._spec, data, self._spec.predict_request, RoleArrays(by=by))
        if len(self._results) > 1:
            source.require_rereadable("Predicting several targets in Python")
        columns = [
            BlockPredictor(result, source, unseen=unseen, target_scale=target_scale).predict_all()
            for result in self._results
        ]
        return columns[0] if len(columns) == 1 else np.column_stack(columns)

    def update(self, data: Any, y: Any = None, *, weights: Any = None, by: Any = None) -> Self:
        """Return a new model that equals a fit of the old rows and these. Files that it already holds are skipped."""
        get_mergeable_moments(self._results, "An update")  # raises before any data is read
        source = create_source_for_model(self._spec, data, self._spec.fit_request, RoleArrays(y, weights, by))
        results = update_results(self._results, source)
        emit_warnings(results)
        return type(self)(results)

    def save(self, path: Path, *, moments: bool = True) -> None:
        """Without `moments` the file discloses less about the rows, but can't be updated or give intervals."""
        with single_threaded_blas():
            save_results(self._results, path, with_moments=validate_flag("moments", moments, default=True))

    def to_sql(self, dialect: Dialect, *, table: str = "data", target_scale: TargetScale = "formula") -> str:
        """Return a SELECT of the columns of `table`, followed by `prediction`."""
        return to_sql(self._results, get_prediction_names(self._results), dialect, table, target_scale)


class Model(_BaseModel, PlotMixin):
    """A fitted linear model. It is immutable, keeps no rows, and prints as its summary."""

    @property
    def _result(self) -> FitResult:
        return self._results[0]

    @cached_property
    def _statistics(self) -> Statistics:
        return Statistics(self._result)

    def _build_parts(self) -> list[Part]:
        return summary.build_fit_summary(self._result)

    def _open_training_rows(self, data: Any, y: Any, weights: Any) -> Source:
        spec = self._spec
        return create_source_for_model(spec, data, spec.fit_request, RoleArrays(y, weights), [spec.cluster_column])

    @property
    def intercept(self) -> float:
        return float(self.coef[0]) if self._spec.has_intercept else 0.0

    @property
    def slopes(self) -> FloatArray:
        """The coefficients after the intercept, with 0 where dropped, so that X @ slopes + intercept predicts."""
        slopes = self._result.estimates.coef[self._spec.has_intercept :]
        return _to_read_only(np.where(np.isnan(slopes), 0.0, slopes))

    @property
    def p_value(self) -> FloatArray:
        return _to_read_only(self._statistics.p_value)

    @property
    def vif(self) -> FloatArray:
        return self._stack_estimates("vif")

    @property
    def standardised(self) -> FloatArray:
        """Each coefficient, in standard deviations of the target per standard deviation of its term."""
        return _to_read_only(self.coef * self._result.estimates.sd_ratio)

    @cached_property
    def cov(self) -> FloatArray:
        with single_threaded_blas():
            return _to_read_only(compute_covariance(self._result))

    @property
    def rank(self) -> int | None:
        return tables.to_optional_int(self._result.totals.rank)

    @property
    def df_residual(self) -> int | None:
        return tables.to_optional_int(self._result.totals.df_residual)

    @property
    def digits(self) -> float | None:
        """A lower bound on the number of correct digits in the standardised coefficients."""
        return tables.to_optional_float(self._result.totals.digits)

    @property
    def cost(self) -> float:
        return float(self._statistics.cost)

    @property
    def r_squared(self) -> float:
        return float(self._statistics.r_squared)

    @property
    def residual_sd(self) -> float:
        return float(self._statistics.residual_sd)

    @property
    def dropped_terms(self) -> dict[str, str]:
        return dict(self._result.dropped_terms)

    @property
    def solver(self) -> str:
        return self._result.solver

    @property
    def descent(self) -> DescentHistory | None:
        """The learning rate, scaling and costs, if the fit used gradient descent."""
        return self._result.descent

    def conf_int(self, level: float = 0.95) -> FloatArray:
        """Return each coefficient's lower and upper confidence bound, with shape (terms, 2)."""
        return _to_read_only(np.column_stack(self._statistics.compute_interval(level)))

    def cost_at(self, theta: Any) -> float:
        """Return J at the coefficients `theta`, in the order of `terms`."""
        return compute_cost(self._result, to_numeric_array(theta, "theta").astype(np.float64).ravel())

    def table(self, level: float = 0.95) -> pl.DataFrame:
        return tables.build_coefficient_table(self._result, level)

    def term_tests(self) -> pl.DataFrame:
        """Return a joint F test for each formula term, which tests all the levels of a category together."""
        return tables.build_term_test_table(self._result)

    def to_dict(self) -> dict[str, Any]:
        return tables.build_fit_dict(self._result)

    def predict_interval(
        self,
        data: Any,
        kind: IntervalKind = "prediction",
        level: float = 0.95,
        *,
        weights: Any = None,
        unseen: Unseen = "error",
        target_scale: TargetScale = "formula",
    ) -> pl.DataFrame:
        """Return the columns `prediction`, `lower` and `upper`: for a row's value or, with "confidence", its mean."""
        spec, interval = self._spec, IntervalRequest(kind, level)
        source = create_source_for_model(
            spec, data, spec.predict_request, RoleArrays(weights=weights), [spec.weights_column]
        )
        predictor = BlockPredictor(self._result, source, unseen=unseen, interval=interval, target_scale=target_scale)
        return pl.concat([pl.DataFrame(prediction.to_columns()) for prediction in predictor.iter_predictions()])

    def evaluate(
        self,
        data: Any,
        y: Any = None,
        *,
        weights: Any = None,
        level: float = 0.95,
        unseen: Unseen = "error",
        target_scale: TargetScale = "formula",
    ) -> Evaluation:
        """Return `rmse`, `mae`, `r_squared`, and the `coverage` of the prediction intervals, on other rows."""
        spec = self._spec.replace(cluster_column=None)
        source = create_source_for_model(spec, data, spec.fit_request, RoleArrays(y, weights), [spec.weights_column])
        return evaluate_predictions(self._result, source, level=level, unseen=unseen, target_scale=target_scale)

    def diagnose(self, data: Any, y: Any = None, *, weights: Any = None) -> pl.DataFrame:
        """Return the residual, leverage, studentised residual and Cook's distance of each training row."""
        notes: list[Message] = []
        blocks = iter_diagnostics(self._result, self._open_training_rows(data, y, weights), notes.append)
        table = pl.concat([table for _, table in blocks])
        for note in notes:
            warnings.warn(str(note), LeastwiseWarning, stacklevel=2)
        return table


class GroupModels(_BaseModel, Mapping[Any, Model]):
    """A model for each group, by its key. `coef` and `std_err` have a row for each."""

    def _build_parts(self) -> list[Part]:
        return summary.build_groups_summary(self._results[0])

    @cached_property
    def _indices(self) -> dict[str, int]:
        keys = self._results[0].group_keys
        return {key: index for index, key in enumerate([] if keys is None else keys.to_list())}

    def __iter__(self) -> Iterator[Any]:
        return iter(tables.get_group_keys(self._results[0]))

    def __len__(self) -> int:
        return len(self._results[0].totals.row_count)

    def _find_index(self, key: Any) -> int | None:
        return self._indices.get(key if isinstance(key, str) else format_levels(pl.Series([key]))[0])

    def __contains__(self, key: object) -> bool:
        return self._find_index(key) is not None

    def __getitem__(self, key: Any) -> Model:
        """A group that couldn't be fitted gives a model whose coefficients and predictions are NaN."""
        if (index := self._find_index(key)) is None:
            raise UnknownKeyError(
                "unknown_group",
                "There is no group {key}. The groups are {keys:list}.",
                key=repr(key),
                keys=list(self._indices),
            )
        return Model(extract_group(self._results[0], index))

    def table(self, level: float = 0.95) -> pl.DataFrame:
        """Return a row for each group and term, with the group's `status`."""
        return tables.build_coefficient_table(self._results[0], level)

    def to_dict(self) -> dict[str, Any]:
        return tables.build_groups_dict(self._results[0])


class TargetModels(_BaseModel, Mapping[str, Model | GroupModels]):
    """A model for each target, by its name. `coef` and `std_err` have a row for each."""

    def _build_parts(self) -> list[Part]:
        return [part for model in self.values() for part in model._build_parts()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._spec.target_labels)

    def __len__(self) -> int:
        return len(self._results)

    def __getitem__(self, key: str | int) -> Model | GroupModels:
        names = self._spec.target_labels
        if key not in (*names, *range(len(names))):
            raise UnknownKeyError(
                "unknown_target",
                "There is no target {key}. The targets are {names:list}.",
                key=repr(key),
                names=list(names),
            )
        result = self._results[names.index(key) if isinstance(key, str) else key]
        return Model([result]) if result.group_keys is None else GroupModels([result])

    def table(self, level: float = 0.95) -> pl.DataFrame:
        """Return the targets' tables concatenated, with a first column `target`."""
        return pl.concat(
            model.table(level)
            .rename({"target": "target_group"}, strict=False)
            .select(pl.lit(name).alias("target"), pl.all())
            for name, model in self.items()
        )

    def to_dict(self) -> dict[str, Any]:
        return {"formula": self.formula, "targets": {name: model.to_dict() for name, model in self.items()}}


AnyModel = Model | GroupModels | TargetModels


def create_model(results: Sequence[FitResult]) -> AnyModel:
    if len(results) > 1:
        return TargetModels(results)
    return Model(results) if results[0].group_keys is None else GroupModels(results)


def get_results(model: object) -> tuple[FitResult, ...]:
    """Return the model's result for each target, for the command and the estimators."""
    if not isinstance(model, _BaseModel):
        raise ModelError(
            "not_a_model",
            "A fitted model is needed here, not {type_name}. Use fit() or load() to get one.",
            type_name=type(model).__name__,
        )
    return model._results


def emit_warnings(results: Sequence[FitResult]) -> None:
    """Emit the results' warnings, attributed to the caller's caller."""
    for text in dict.fromkeys(str(message) for result in results for message in result.warnings):
        warnings.warn(text, LeastwiseWarning, stacklevel=3)
