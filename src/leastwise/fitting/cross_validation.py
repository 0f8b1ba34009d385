"""The moments of each fold of a cross-validation, from one pass, and a candidate model's errors from those."""

import functools
import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from leastwise.array_types import BoolArray, FloatArray, IndexArray
from leastwise.data.block import Block
from leastwise.data.dask import PartitionedSource
from leastwise.design.basis import Basis, get_basis
from leastwise.design.model_spec import ModelSpec
from leastwise.fitting.plan import FitPlan
from leastwise.fitting.precision import solve_batch
from leastwise.linalg.double_double import compute_quadratic_forms, to_float64
from leastwise.moments.accumulator import MomentAccumulator, create_block_request
from leastwise.moments.merge import merge_moments
from leastwise.moments.moments import Moments, stack_moments
from leastwise.moments.problem import build_problem
from leastwise.moments.transforms import reindex_levels, restrict_moments, sort_levels
from leastwise.options import Options


def assign_folds(rows: IndexArray, fold_count: int, seed: int) -> IndexArray:
    """Rotate each run of `fold_count` rows by a random offset: that is balanced, fair to sorted data and streamable."""
    state = (rows // fold_count).astype(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # the finalizer of SplitMix64
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(multiplier)
    return (rows + (state >> np.uint64(33)).astype(np.int64)) % fold_count


@dataclass(frozen=True)
class _FoldAccumulator:
    accumulator: MomentAccumulator
    fold_count: int
    seed: int

    def __call__(self, block: Block) -> list[Moments]:
        folds = assign_folds(np.arange(block.row_count) + block.row_offset, self.fold_count, self.seed)
        return [self.accumulator(block.take(np.flatnonzero(folds == fold))) for fold in range(self.fold_count)]


def _merge_folds(first: list[Moments], second: list[Moments]) -> list[Moments]:
    return list(map(merge_moments, first, second))


class FoldScores(NamedTuple):
    mean_squared_errors: FloatArray  # (folds,) each under the fit of the other folds
    extra_squares: FloatArray  # (folds, terms) the rise in the training RSS if a column were removed; solving order
    is_kept: BoolArray  # (folds, terms)
    basis: Basis


class FoldMoments:
    """Accumulates the folds of the plan's source in one pass."""

    def __init__(self, plan: FitPlan, fold_count: int, seed: int) -> None:
        source, request = plan.source, create_block_request(plan.spec, plan.source)
        request = request._replace(block_rows=request.block_rows * min(fold_count, 4))
        if isinstance(source, PartitionedSource):  # the folds must not depend on the partitioning
            source = source.with_global_row_offsets(request)
        parts = source.reduce(request, _FoldAccumulator(plan.accumulator, fold_count, seed), _merge_folds)
        self._level, self.total = plan.level, sort_levels(functools.reduce(merge_moments, parts))
        self.parts = [part for part in parts if part.row_count]

    @functools.cached_property
    def _test_and_training(self) -> tuple[Moments, Moments]:
        parts = [reindex_levels(part, self.total.levels) for part in self.parts]
        # Summed afresh, because the total less a fold would leave rounding error where a rare level should be 0.
        prefixes = list(itertools.accumulate(parts, merge_moments))
        suffixes = list(itertools.accumulate(reversed(parts), merge_moments))[::-1]
        training = [suffixes[1], *map(merge_moments, prefixes[:-2], suffixes[2:]), prefixes[-2]]
        return stack_moments(parts, self.total), stack_moments(training, self.total)

    def score(self, spec: ModelSpec, options: Options) -> FoldScores | None:
        """Cross-validate `spec`, whose terms are among the plan's. None if that needs extended sums."""
        test, training = (restrict_moments(moments, spec) for moments in self._test_and_training)
        basis = get_basis(spec, training.get_level_names())
        if (parts := solve_batch(training, basis, options, self._level)) is None:
            return None
        shape = len(self.parts), basis.term_count
        scores = FoldScores(np.empty(len(self.parts)), np.zeros(shape), np.zeros(shape, dtype=np.bool_), basis)
        for indices, _, (problem, (solution,)) in parts:
            system = build_problem(test.select_batch(indices), problem.system.precision, basis=basis).system
            rss, factorization = (
                compute_quadratic_forms(system.gram, solution.relation)[:, 0],
                solution.get_factorization(),
            )
            target_scale = system.scales[-1]
            with np.errstate(all="ignore"):
                mean_squared_errors = np.maximum(rss, 0.0) / to_float64(system.weight_sum) / target_scale / target_scale
                extra_squares = np.where(factorization.is_kept, solution.coefficients**2 / factorization.variances, 0.0)
            scores.mean_squared_errors[indices], scores.extra_squares[indices] = mean_squared_errors, extra_squares
            scores.is_kept[indices] = factorization.is_kept
        return scores
