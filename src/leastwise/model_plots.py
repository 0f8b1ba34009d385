"""The methods of `Model` that plot it and write its report."""

import os
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from leastwise.data.source import Source
from leastwise.fitting.cost_surface import compute_cost_surface
from leastwise.inference.fit_result import FitResult
from leastwise.inference.partial_residuals import compute_partial_residuals
from leastwise.inference.residual_summary import ResidualSummary, summarize_residuals
from leastwise.reporting import descent_plots, fit_plots
from leastwise.reporting.html_report import write_report

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class PlotMixin(ABC):
    """Each plot is a matplotlib figure. `data`, `y` and `weights` are the training rows, as in `diagnose`."""

    @property
    @abstractmethod
    def _result(self) -> FitResult: ...

    @abstractmethod
    def _open_training_rows(self, data: Any, y: Any, weights: Any) -> Source: ...

    def _summarize_residuals(self, data: Any, y: Any, weights: Any) -> ResidualSummary:
        return summarize_residuals(self._result, self._open_training_rows(data, y, weights))

    def report(self, data: Any, path: str | os.PathLike[str], *, y: Any = None, weights: Any = None) -> None:
        """Write the findings, the coefficients and the plots to one self-contained HTML file."""
        write_report(self._result, self._open_training_rows(data, y, weights), path)

    def plot_cost(self) -> "Figure":
        """Plot J against the iteration of gradient descent."""
        return descent_plots.plot_cost(self._result)

    def plot_contours(self, a: str | None = None, b: str | None = None) -> "Figure":
        """Plot J over the coefficients of terms `a` and `b` (by default the first slopes), with any descent path."""
        return descent_plots.plot_contours(self._result, compute_cost_surface(self._result), a, b)

    def plot_coefficients(self) -> "Figure":
        """Plot the largest standardised coefficients, with their 95% confidence intervals."""
        return fit_plots.plot_coefficients(self._result)

    def plot_fit(self, data: Any, feature: str | None = None, *, y: Any = None, weights: Any = None) -> "Figure":
        """Plot the data and the fitted curve along one numeric input, with any others held at typical values."""
        source = self._open_training_rows(data, y, weights)
        return fit_plots.plot_fit(compute_partial_residuals(self._result, source, feature))

    def plot_residuals(self, data: Any, y: Any = None, *, weights: Any = None) -> "Figure":
        """Plot residuals against fitted values."""
        return fit_plots.plot_residuals(self._summarize_residuals(data, y, weights))

    def plot_qq(self, data: Any, y: Any = None, *, weights: Any = None) -> "Figure":
        """Plot the residuals' quantiles against those of the normal distribution."""
        return fit_plots.plot_qq(self._summarize_residuals(data, y, weights))

    def plot_influence(self, data: Any, y: Any = None, *, weights: Any = None) -> "Figure":
        """Plot studentised residuals against leverage, with the three largest Cook's distances numbered."""
        return fit_plots.plot_influence(self._summarize_residuals(data, y, weights))

    def plot_actual(self, data: Any, y: Any = None, *, weights: Any = None) -> "Figure":
        """Plot actual against fitted values."""
        return fit_plots.plot_actual(self._summarize_residuals(data, y, weights))
