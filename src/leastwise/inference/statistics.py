"""The summary statistics, by R's conventions, computed on first use. They work on a batch of groups too."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.array_types import FloatArray
from leastwise.inference.fit_result import FitResult
from leastwise.options import validate_level
from leastwise.parallel import ordered_map

_GROUP_CHUNK_SIZE = 2048


def import_special() -> Any:
    import scipy.special  # imported late, because that takes as long as importing NumPy

    return scipy.special


def _statistic(compute: Callable[["Statistics"], Any]) -> "cached_property[FloatArray]":
    """A cached property that is NaN, without a warning, where it is undefined."""
    return cached_property(np.errstate(all="ignore")(compute))


class Statistics:
    def __init__(self, result: FitResult) -> None:
        self.result, self.estimates, self.totals = result, result.estimates, result.totals
        self._one_if_ordinary = 1.0 if result.options.is_ordinary else math.nan

    @_statistic
    def _positive_df_residual(self) -> Any:
        return np.where(self.totals.df_residual > 0, self.totals.df_residual, np.nan)

    @_statistic
    def df_model(self) -> Any:
        return self.totals.rank - self.result.spec.has_intercept

    @_statistic
    def df_tests(self) -> Any:
        """The denominator degrees of freedom of t and F tests."""
        cluster_count = None if self.result.robust is None else self.result.robust.cluster_count
        return np.array(cluster_count - 1.0) if cluster_count else self._positive_df_residual

    @_statistic
    def cost(self) -> Any:
        return (self.totals.residual_norm / np.sqrt(self.totals.weight_sum)) ** 2 / 2

    @_statistic
    def residual_sd(self) -> Any:
        return self.totals.residual_norm / np.sqrt(self._positive_df_residual)

    @_statistic
    def _unexplained_fraction(self) -> Any:
        return (self.totals.residual_norm / self.totals.total_norm) ** 2

    @_statistic
    def r_squared(self) -> Any:
        return np.where(self.df_model == 0, 0.0 * self._unexplained_fraction, 1 - self._unexplained_fraction)

    @_statistic
    def adj_r_squared(self) -> Any:
        ratio = (self.totals.row_count - self.result.spec.has_intercept) / self._positive_df_residual
        return 1 - (1 - self.r_squared) * ratio * self._one_if_ordinary

    @_statistic
    def f_statistic(self) -> Any:
        if self.result.robust is not None:
            return np.array(self.result.robust.f_statistic, dtype=np.float64)
        ratio = self._positive_df_residual / self.df_model
        return self.r_squared / self._unexplained_fraction * ratio * self._one_if_ordinary

    @_statistic
    def f_p_value(self) -> Any:
        return import_special().fdtrc(self.df_model, self.df_tests, np.maximum(self.f_statistic, 0.0))

    @_statistic
    def log_likelihood(self) -> Any:
        row_count, log_rss = self.totals.row_count, 2 * np.log(self.totals.residual_norm)
        return 0.5 * (self.totals.log_weight_sum - row_count * (np.log(2 * np.pi / row_count) + 1 + log_rss))

    @_statistic
    def aic(self) -> Any:
        return (2 * (self.totals.rank + 1) - 2 * self.log_likelihood) * self._one_if_ordinary

    @_statistic
    def bic(self) -> Any:
        penalty = np.log(self.totals.row_count) * (self.totals.rank + 1)
        return (penalty - 2 * self.log_likelihood) * self._one_if_ordinary

    @_statistic
    def t_value(self) -> Any:
        return self.estimates.coef / self.estimates.std_err

    @_statistic
    def p_value(self) -> Any:
        df, t_value, cdf = np.asarray(self.df_tests)[..., None], -np.abs(self.t_value), import_special().stdtr
        if t_value.ndim == 1:
            return 2 * cdf(df, t_value)
        chunks = (slice(start, start + _GROUP_CHUNK_SIZE) for start in range(0, len(df), _GROUP_CHUNK_SIZE))
        return 2 * np.concatenate(list(ordered_map(lambda chunk: cdf(df[chunk], t_value[chunk]), chunks)))

    def compute_critical_value(self, level: float) -> FloatArray:
        """Return the t quantile for a two-sided interval at confidence `level`."""
        distinct_df, inverse = np.unique(self.df_tests, return_inverse=True)  # groups share few values
        quantiles = -import_special().stdtrit(distinct_df, (1 - validate_level(level)) / 2)
        return np.asarray(quantiles[inverse].reshape(np.shape(self.df_tests)))

    def compute_interval(self, level: float) -> tuple[FloatArray, FloatArray]:
        margin = self.compute_critical_value(level)[..., None] * self.estimates.std_err
        return self.estimates.coef - margin, self.estimates.coef + margin
