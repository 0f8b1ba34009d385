"""The result of a fit for one target, in the user's terms, order and units. NaN means undefined."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import polars as pl

from leastwise.array_types import FloatArray, IndexArray
from leastwise.data.source import Fingerprint
from leastwise.design.internal_columns import Levels
from leastwise.design.model_spec import ModelSpec
from leastwise.design.usable_rows import DroppedRowCounts
from leastwise.exceptions import ModelError
from leastwise.messages import Message
from leastwise.moments.moments import Moments
from leastwise.moments.origin import Origin
from leastwise.moments.problem import SolvedProblem
from leastwise.options import Options
from leastwise.solvers.solution import DescentHistory

GroupStatus = Literal["ok", "dependent terms", "other reference", "too few rows", "ill-conditioned"]
GROUP_STATUSES: tuple[GroupStatus, ...] = get_args(GroupStatus)
WARNING_CODES = frozenset({"more_terms_than_rows", "low_accuracy", "unresolved_rss", "ill_conditioned_groups"})


class Estimates(NamedTuple):
    """Each has shape (terms,), or (groups, terms)."""

    coef: FloatArray
    std_err: FloatArray
    vif: FloatArray
    sd_ratio: FloatArray  # the term's standard deviation over the target's


class Totals(NamedTuple):
    """Each has shape (), or (groups,)."""

    row_count: FloatArray
    weight_sum: FloatArray
    log_weight_sum: FloatArray
    rank: FloatArray
    df_residual: FloatArray
    residual_norm: FloatArray  # √RSS, which is finite where RSS would overflow
    total_norm: FloatArray  # √TSS; NaN for a constant target
    digits: FloatArray
    status: FloatArray  # an index into GROUP_STATUSES


class EstimabilityConstraints(NamedTuple):
    """The relations that dropped terms had. A new row is predictable if |vectors @ its columns| ≤ tolerances."""

    vectors: FloatArray  # (constraints, feature columns)
    tolerances: FloatArray
    groups: IndexArray  # the group of each constraint, sorted


class Predictor(NamedTuple):
    """The hypothesis as `offset` + `coefficients` @ feature columns, a form that doesn't cancel.

    The feature columns are the internal columns other than the targets.
    """

    origin: Origin  # of the features
    levels: Levels
    coefficients: FloatArray  # (groups?, feature columns)
    offset: FloatArray  # (groups?,) the target's shift
    minimum: FloatArray  # of each feature, in the training rows
    maximum: FloatArray
    constraints: EstimabilityConstraints | None = None

    def fold_offset(self) -> FloatArray:
        """Return `coefficients`, with `offset` added to the constant's."""
        coefficients = self.coefficients.copy()
        coefficients.T[0] += self.offset
        return coefficients


class CovarianceFactor(NamedTuple):
    """Matrices F for which F @ F.T is the covariance of the coefficients: on the terms, or on the feature columns."""

    terms: FloatArray
    feature_columns: FloatArray


class RobustCovariance(NamedTuple):
    f_statistic: float | None
    cluster_count: int | None
    factor: CovarianceFactor | None  # None if it is undefined, or the model was saved without moments


class TermTest(NamedTuple):
    term: str
    df: int
    f_statistic: float | None


class Provenance(NamedTuple):
    """Which rows the model holds. Unlike the other notes, these persist through an update."""

    dropped_rows: DroppedRowCounts
    notes: tuple[Message, ...] = ()
    files: tuple[Fingerprint, ...] = ()


class MomentStore:
    """A fit's moments and their solution, shared by its targets. A loaded or unpickled model solves on first use."""

    def __init__(
        self, moments: Moments, solve: Callable[[Moments], SolvedProblem], solved: SolvedProblem | None = None
    ) -> None:
        self.moments, self._solve, self._solved = moments, solve, solved

    def get_solved(self) -> SolvedProblem:
        if self._solved is None:
            self._solved = self._solve(self.moments)
        return self._solved

    def __reduce__(self) -> tuple[Any, ...]:
        return MomentStore, (self.moments, self._solve)  # the solution is several times the size of the moments


@dataclass(frozen=True, kw_only=True, eq=False)
class FitResult:
    spec: ModelSpec  # with one target
    options: Options
    solver: Literal["normal", "descent", "cg"]
    term_names: tuple[str, ...]
    estimates: Estimates
    totals: Totals
    predictor: Predictor
    provenance: Provenance
    store: MomentStore | None  # None for a matrix-free fit, or a model saved without moments
    dropped_terms: dict[str, str] = field(default_factory=dict)  # name to relation
    notes: tuple[Message, ...] = ()
    group_keys: pl.Series | None = None
    descent: DescentHistory | None = None
    robust: RobustCovariance | None = None
    term_tests: tuple[TermTest, ...] | None = None  # None until requested, where the moments can give them

    @property
    def is_matrix_free(self) -> bool:
        return bool(np.isnan(self.totals.rank).all())

    @property
    def has_std_err(self) -> bool:
        return bool(np.isfinite(self.estimates.std_err).any())

    @property
    def warnings(self) -> list[Message]:
        """The notes that Python also emits as warnings."""
        return [note for note in self.notes if note.code in WARNING_CODES]

    def require_store(self, operation: str) -> MomentStore:
        if self.store is not None:
            return self.store
        if self.is_matrix_free:
            raise ModelError(
                "too_wide_for_moments",
                "{operation} needs the model's moments (X'X), and this model is too wide for them. "
                "Fit all the rows at once, or use fewer terms.",
                operation=operation,
            )
        raise ModelError(
            "saved_without_moments",
            "{operation} needs the model's moments (X'X), and this model was saved with [[moments=False]]. "
            "Fit it again, and save it with its moments.",
            operation=operation,
        )

    def get_solved(self, operation: str) -> tuple[SolvedProblem, int]:
        """Return the solved problem and this target's index in it. `operation` is for the error if there is none."""
        store = self.require_store(operation)
        return store.get_solved(), store.moments.spec.targets.index(self.spec.targets[0])
