"""The estimators' base class: `fit`, `partial_fit` and `predict`."""

import numbers
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, Self

import msgspec
import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from leastwise.array_types import FloatArray
from leastwise.data.memory import generate_names, is_sparse
from leastwise.exceptions import DataError, LeastwiseWarning, OptionError
from leastwise.fitting.matrix_free import find_matrix_free_reason
from leastwise.fitting.pipeline import fit_dataset
from leastwise.fitting.plan import Dataset
from leastwise.fitting.update import add_weights_column, get_joint_spec, update_results
from leastwise.inference.fit_result import FitResult
from leastwise.inputs import RoleArrays, create_dataset, create_source_for_model, make_unique_name
from leastwise.models import Model, create_model, get_results
from leastwise.options import Options
from leastwise.parallel import get_thread_count, limit_threads
from leastwise.sklearn import validation

_MIN_DIGITS = 6
_MIN_KERNEL_ELEMENTS = 1 << 19  # below this, a matrix product is faster than the model's threaded kernel


def _get_accuracy_warnings(result: FitResult) -> list[str]:
    """Warn less than the core does: a wide X is normal here, and so are slopes too near 0 to have correct digits."""
    is_inaccurate = (
        result.totals.digits < _MIN_DIGITS and result.totals.residual_norm < (1 - 1e-9) * result.totals.total_norm
    )
    return [str(note) for note in result.warnings if note.code == "low_accuracy"] if is_inaccurate else []


class BaseRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A subclass has `fit_intercept` and `n_jobs`, and converts its other parameters to `Options`."""

    fit_intercept: bool
    n_jobs: int | None

    def _build_options(self) -> Options:
        raise NotImplementedError

    def _accepts_sparse(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._accepts_sparse()
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X (rows, features) and y (rows,) or (rows, targets), discarding any earlier fit."""
        return self._fit_rows(X, y, sample_weight, is_partial=False)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows, with the result of one fit to all the rows so far. A row's default weight is 1."""
        return self._fit_rows(X, y, sample_weight, is_partial=True)

    def _fit_rows(self, X: Any, y: Any, sample_weight: Any, *, is_partial: bool) -> Self:
        validation.require_booleans(self, "fit_intercept")
        options, is_first_fit = self._build_options(), not (is_partial and hasattr(self, "model_"))
        y = validation.validate_targets(self, y)
        X = validation.validate_features(self, X, reset=is_first_fit, accept_sparse=self._accepts_sparse())
        weights = validation.validate_weights(self, sample_weight, X.shape[0])
        if weights is not None and not weights.all():  # the core doesn't validate a row of weight 0
            validation.require_finite(self, X=X, y=y)
            if is_first_fit and not weights.any():
                raise DataError(
                    "all_weights_zero", "All sample weights are zero. Give at least one row a weight above 0."
                )
        try:
            with self._limit_threads():
                if is_first_fit:
                    results = _fit_first_rows(self._create_dataset(X, y, weights), options, for_updates=is_partial)
                else:
                    results = self._update_results(X, y, weights, options)
        except DataError:
            validation.require_finite(self, X=X, y=y, sample_weight=weights)
            raise
        self._set_fitted_attributes(results, is_y_1d=len(y.shape) == 1 if is_first_fit else self.coef_.ndim == 1)
        return self

    def _limit_threads(self) -> AbstractContextManager[Any]:
        if self.n_jobs is None:
            return nullcontext()
        if not isinstance(self.n_jobs, numbers.Integral):
            raise OptionError(
                "invalid_n_jobs", "n_jobs must be an integer or None, not {value}.", value=repr(self.n_jobs)
            )
        return limit_threads(self.n_jobs if self.n_jobs > 0 else get_thread_count() + 1 + self.n_jobs)

    def _create_dataset(self, X: Any, y: Any, weights: FloatArray | None) -> Dataset:
        if hasattr(self, "feature_names_in_"):
            X = validation.create_named_source(X, self.feature_names_in_)
        elif validation.is_frame(X):
            X = validation.create_named_source(X, generate_names("x", X.shape[1]))
        return create_dataset(X, y, {"weights": weights, "intercept": self.fit_intercept})

    def _match_input_names(self, X: Any) -> Any:
        names = get_results(self.model_)[0].spec.input_names
        return validation.create_named_source(X, names) if validation.is_frame(X) else X

    def _update_results(self, X: Any, y: Any, weights: FloatArray | None, options: Options) -> list[FitResult]:
        results = [replace(result, options=options) for result in get_results(self.model_)]
        if results[0].spec.has_intercept != self.fit_intercept:
            raise OptionError(
                "fit_intercept_changed", "fit_intercept can't change between batches. Start again with fit or a clone."
            )
        if results[0].spec.weights_column is None:
            if weights is not None:
                column_name = make_unique_name("weights", get_joint_spec(results).fit_request.numbers)
                results = add_weights_column(results, column_name)
        elif weights is None:
            weights = np.ones(X.shape[0])
        spec = get_joint_spec(results)
        source = create_source_for_model(
            spec, self._match_input_names(X), spec.fit_request, RoleArrays(np.asarray(y), weights)
        )
        return update_results(results, source)

    def _set_fitted_attributes(self, results: Sequence[FitResult], *, is_y_1d: bool) -> None:
        self.model_ = create_model(results)
        models = [Model([result]) for result in results]
        slopes = np.array([model.slopes for model in models])
        intercepts = np.array([model.intercept for model in models])
        self.coef_: FloatArray = slopes[0] if is_y_1d else slopes
        self.intercept_: Any = 0.0 if not self.fit_intercept else intercepts[0] if is_y_1d else intercepts
        for message in dict.fromkeys(message for result in results for message in _get_accuracy_warnings(result)):
            warnings.warn(message, LeastwiseWarning, stacklevel=4)

    def _can_use_kernel(self, X: Any) -> bool:
        """False for a small or sparse X, and if the caller has overwritten `coef_` or `intercept_`."""
        model = getattr(self, "model_", None)
        return (
            X.shape[0] * X.shape[1] >= _MIN_KERNEL_ELEMENTS
            and not is_sparse(X)
            and isinstance(model, Model)
            and np.array_equal(self.coef_, model.slopes)
            and np.array_equal(self.intercept_, model.intercept)
        )

    def predict(self, X: Any) -> FloatArray:
        """Return X @ coef_.T + intercept_."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        X = validation.validate_features(self, X, reset=False)
        if not self._can_use_kernel(X):
            X = np.asarray(X.to_numpy(), dtype=np.float64) if validation.is_frame(X) else X
            validation.require_finite(self, X=X)
            return np.asarray(X @ np.transpose(self.coef_) + self.intercept_)
        try:
            with self._limit_threads():
                predictions = self.model_.predict(self._match_input_names(X))
        except DataError:
            validation.require_finite(self, X=X)
            raise
        if np.isnan(predictions.min()):
            validation.require_finite(self, X=X)
        return predictions


def _fit_first_rows(dataset: Dataset, options: Options, *, for_updates: bool) -> list[FitResult]:
    """The minimum-norm solution needs the moments, so a problem that is too wide for them does without it."""
    default_options = msgspec.structs.replace(options, singular="drop")
    is_matrix_free = not for_updates and find_matrix_free_reason(dataset.spec, dataset.source, default_options)
    return fit_dataset(dataset, default_options if is_matrix_free else options, for_updates=for_updates)
