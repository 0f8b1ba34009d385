"""The estimators, with their parameters and their specific fitted attributes."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from leastwise.array_types import FloatArray
from leastwise.inference.fit_result import FitResult
from leastwise.linalg.double_double import to_float64
from leastwise.messages import Message
from leastwise.models import get_results
from leastwise.options import GradientDescent, Options, Scale, validate_number
from leastwise.sklearn.base import BaseRegressor
from leastwise.sklearn.validation import require_booleans

# A scaler removes a column's offset, and with it the evidence of the column's rounding error.
_FEATURE_ERROR = 1e-11
_MINIMUM_NORM_OPTIONS = Options(singular="pinv-slopes", missing="error", feature_error=_FEATURE_ERROR)
_POSITIVE_OPTIONS = Options(positive=True, missing="error", feature_error=_FEATURE_ERROR)


class LinearRegression(BaseRegressor):
    """Least squares, as a drop-in replacement for `sklearn.linear_model.LinearRegression`.

    fit_intercept: whether the model has a constant term.
    copy_X, tol: accepted, with no effect. X is never modified, and the rank needs no tolerance.
    n_jobs: the maximum number of threads. By default, as many as BLAS may use.
    positive: constrain the slopes to be non-negative. X must be dense.

    A fit sets `coef_`, `intercept_`, `rank_`, `singular_`, `n_features_in_`, `feature_names_in_` (for a
    frame) and `model_`, the leastwise model, which has the standard errors and the summary.
    """

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.tol = tol
        self.n_jobs = n_jobs
        self.positive = positive

    def _build_options(self) -> Options:
        require_booleans(self, "copy_X", "positive")
        validate_number("tol", self.tol)
        return _POSITIVE_OPTIONS if self.positive else _MINIMUM_NORM_OPTIONS

    def _accepts_sparse(self) -> bool:
        return not self.positive

    def _require_moments(self, attribute: str) -> FitResult:
        check_is_fitted(self, "model_")
        result = get_results(self.model_)[0]
        if result.is_matrix_free:
            raise AttributeError(f"{attribute} needs the moments (X'X), and this X was too wide for them.")
        return result

    @property
    def rank_(self) -> int:
        """The rank of X: centered, if there is an intercept."""
        result = self._require_moments("rank_")
        return int(result.totals.rank) - result.spec.has_intercept

    @property
    def singular_(self) -> FloatArray:
        """The singular values of X, largest first: centered, if there is an intercept, and multiplied by √weight."""
        result = self._require_moments("singular_")
        problem, rank = result.get_solved("singular_")[0].problem, self.rank_
        system = problem.system
        features = slice(int(system.has_intercept), system.term_count)
        gram = to_float64(system.compute_user_gram(centered=system.has_intercept))[features, features]
        # Factoring at unit scale preserves small columns' singular values, which the eigenvalues of X'X would lose.
        norms = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
        eigenvalues, eigenvectors = np.linalg.eigh(gram / np.outer(norms, norms))
        factor = (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0.0)))[:, ::-1][:, :rank]
        scales = norms / system.scales[features] / problem.moments.origin.weight_scale**0.5
        singular_values = np.zeros(min(int(result.totals.row_count) + result.provenance.dropped_rows.total, len(gram)))
        singular_values[:rank] = np.linalg.svd(factor * scales[:, None], compute_uv=False)
        return singular_values


class GradientDescentRegressor(BaseRegressor):
    """Least squares by batch gradient descent.

    alpha (the learning rate), scale, start, max_iter, tol, min_decrease: as in `leastwise.GradientDescent`.
    random_state: seeds `start="random"`.
    fit_intercept, n_jobs: as in `LinearRegression`.

    A fit sets `coef_`, `intercept_` and `model_`; `n_iter_`, the iteration count; and `loss_curve_`, the cost J
    before the first iteration and after each. With several targets, the last two have an entry for each.
    """

    def __init__(
        self,
        *,
        alpha: float | None = None,
        scale: Scale = "std",
        start: Any = "zero",
        max_iter: int | None = None,
        tol: float | None = None,
        min_decrease: float | None = None,
        random_state: Any = None,
        fit_intercept: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.scale = scale
        self.start = start
        self.max_iter = max_iter
        self.tol = tol
        self.min_decrease = min_decrease
        self.random_state = random_state
        self.fit_intercept = fit_intercept
        self.n_jobs = n_jobs

    def _build_options(self) -> Options:
        is_random = isinstance(self.start, str) and self.start == "random"
        seed = check_random_state(self.random_state).randint(2**31 - 1) if is_random else None
        settings = GradientDescent(
            alpha=self.alpha,
            scale=self.scale,
            start=self.start,
            seed=seed,
            max_iter=self.max_iter,
            tol=self.tol,
            min_decrease=self.min_decrease,
        )
        return Options(
            singular="pinv-slopes", missing="error", feature_error=_FEATURE_ERROR, solver="descent", iteration=settings
        )

    def _set_fitted_attributes(self, results: Sequence[FitResult], *, is_y_1d: bool) -> None:
        super()._set_fitted_attributes(results, is_y_1d=is_y_1d)
        histories = [result.descent for result in results if result.descent is not None]
        self.n_iter_ = histories[0].iterations if is_y_1d else np.array([history.iterations for history in histories])
        self.loss_curve_ = list(histories[0].costs) if is_y_1d else [list(history.costs) for history in histories]
        if self.tol != 0 and not all(history.converged for history in histories):
            message = Message(
                "max_iter_reached",
                "Gradient descent stopped at [[max_iter={max_iter}]], before it converged. Increase it or "
                "remove it; model_.notes gives the remaining error.",
                max_iter=str(self.max_iter),
            )
            warnings.warn(str(message), ConvergenceWarning, stacklevel=4)
