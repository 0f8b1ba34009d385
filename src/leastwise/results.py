"""The return types of `ladder` and `select`."""

from typing import TYPE_CHECKING, Any

import polars as pl

from leastwise.fitting.learning_rate_sweep import SweepResult, SweepRun
from leastwise.fitting.selection import SelectionResult
from leastwise.models import Model
from leastwise.reporting import descent_plots, summary
from leastwise.reporting.layout import Part, Printable
from leastwise.reporting.tables import to_optional_float

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Ladder(Printable):
    """The results of gradient descent at several learning rates."""

    def __init__(self, sweep: SweepResult) -> None:
        self._sweep = sweep
        self.runs: list[SweepRun] = sweep.runs
        self.best_alpha = sweep.best_alpha
        self.max_stable_alpha = sweep.max_stable_alpha

    def _build_parts(self) -> list[Part]:
        return summary.build_sweep_summary(self._sweep)

    def plot(self) -> "Figure":
        """Plot J against the iteration for each learning rate, on log scales."""
        return descent_plots.plot_sweep(self._sweep)

    def table(self) -> pl.DataFrame:
        rows = [
            (run.alpha, run.status, run.converged_at, run.costs[-1], to_optional_float(run.error)) for run in self.runs
        ]
        schema = {
            "alpha": pl.Float64,
            "status": pl.String,
            "converged_at": pl.Int64,
            "cost": pl.Float64,
            "error": pl.Float64,
        }
        return pl.DataFrame(rows, schema, orient="row")

    def to_dict(self) -> dict[str, Any]:
        runs = [
            {"alpha": run.alpha, "status": run.status, "converged_at": run.converged_at, "costs": run.costs}
            | ({"steps": run.steps} if len(run.steps) <= run.steps[-1] else {})
            for run in self.runs
        ]
        normal_equation = {"cost": to_optional_float(self._sweep.normal_cost), "seconds": self._sweep.normal_seconds}
        return {
            "runs": runs,
            "best_alpha": self.best_alpha,
            "max_stable_alpha": to_optional_float(self.max_stable_alpha),
            "normal_equation": normal_equation,
        }


class Selection(Printable):
    """The candidates of a cross-validation, and the chosen one fitted on all the rows."""

    def __init__(self, selection: SelectionResult) -> None:
        self._selection, chosen = selection, selection.candidates[selection.chosen_index]
        self.model = Model([selection.result])
        self.degree, self.ridge, self.removed = chosen.degree, chosen.ridge, list(chosen.removed)

    def _build_parts(self) -> list[Part]:
        return summary.build_selection_summary(self._selection)

    def _build_rows(self) -> list[dict[str, Any]]:
        return [
            {
                "degree": candidate.degree,
                "ridge": candidate.ridge,
                "removed": ", ".join(candidate.removed),
                "terms": candidate.coefficient_count,
                "mse": to_optional_float(candidate.mean_error),
                "std_err": to_optional_float(candidate.std_err),
                "rmse": to_optional_float(candidate.mean_error**0.5),
                "chosen": index == self._selection.chosen_index,
            }
            for index, candidate in enumerate(self._selection.candidates)
        ]

    def table(self) -> pl.DataFrame:
        """Return a row for each candidate. `mse` is the mean over the folds, and `std_err` is its standard error."""
        return pl.DataFrame(self._build_rows(), schema_overrides={"degree": pl.Int64})

    def to_dict(self) -> dict[str, Any]:
        chosen = {"degree": self.degree, "ridge": self.ridge, "removed": self.removed}
        return {**chosen, "candidates": self._build_rows(), "model": self.model.to_dict()}
