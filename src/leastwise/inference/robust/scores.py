"""What both precisions share: each cluster's summed scores, and statistics of the residuals."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from leastwise.array_types import BoolArray, FloatArray, IndexArray
from leastwise.backends.numpy_backend import sum_by_cell
from leastwise.data.block import Block
from leastwise.design.levels import factorize, find_indices
from leastwise.exceptions import DataError
from leastwise.inference.block_columns import BlockColumns
from leastwise.inference.fit_result import CovarianceFactor
from leastwise.inference.hypothesis_tests import WhitenedFactor
from leastwise.limits import require_memory
from leastwise.linalg.double_double import Real, assign, map_parts, match_precision
from leastwise.messages import Message
from leastwise.moments.merge import merge_moments
from leastwise.moments.moments import Moments
from leastwise.moments.problem import SolvedProblem

LEVERAGE_EXPONENTS = {"hc2": 1, "hc3": 2}  # squared residuals are divided by (1 − leverage) to this power
_RESIDUAL_SAMPLE_SIZE = 256


class ResidualStatistics(NamedTuple):
    typical_size: float = np.inf  # the smallest lower decile of any block's weighted residuals, in scaled units
    min_complement: float = np.inf  # of 1 − leverage
    min_complement_location: str = ""

    def merge(self, other: "ResidualStatistics") -> "ResidualStatistics":
        extreme = self if self.min_complement <= other.min_complement else other
        return extreme._replace(typical_size=min(self.typical_size, other.typical_size))


def describe_residuals(
    block: Block, values: FloatArray, weights: FloatArray | float, noise: float, complements: FloatArray | None
) -> ResidualStatistics:
    """Weighted residuals up to `noise` are ignored: a level with one row has a residual of 0."""
    rows = slice(None, None, max(len(values) // _RESIDUAL_SAMPLE_SIZE, 1) | 1)
    sizes = np.abs(values[rows]) * np.sqrt(np.broadcast_to(weights, values.shape)[rows])
    sizes = np.sort(sizes[sizes > noise])
    statistics = ResidualStatistics(float(sizes[len(sizes) // 10]) if len(sizes) else np.inf)
    if complements is None or np.isnan(complements).all():
        return statistics
    row = int(np.nanargmin(complements))
    return statistics._replace(min_complement=float(complements[row]), min_complement_location=block.locate_row(row))


class Sandwich(NamedTuple):
    """A robust covariance, before any small-sample correction."""

    factor: CovarianceFactor
    whitened: WhitenedFactor
    std_err: FloatArray  # in the user's order and units
    is_zero: BoolArray  # where the variance is 0 by construction
    cluster_count: int | None


class LeverageOne(NamedTuple):
    """HC2 and HC3 are undefined, because of the row at `location`."""

    location: str


class ClusterScores(NamedTuple):
    clusters: pl.Series
    sums: Real  # (internal columns, clusters)

    def merge(self, other: "ClusterScores") -> "ClusterScores":
        clusters = pl.concat([self.clusters, other.clusters]).unique(maintain_order=True)
        sums, indices = (
            _allocate_scores(self.sums.shape[0], len(clusters), self.sums),
            find_indices(other.clusters, clusters),
        )
        assign(sums, np.s_[:, : len(self.clusters)], self.sums)
        assign(sums, np.s_[:, indices], sums[:, indices] + other.sums)
        return ClusterScores(clusters, sums)

    def require_two_clusters(self, column: str) -> None:
        if len(self.clusters) < 2:
            raise DataError(
                "single_cluster",
                "Column {column!r} has one value, and clustered errors need at least two. Use [[se=hc1]].",
                column=column,
            )


class BlockSummary(NamedTuple):
    sums: Moments | ClusterScores | Real  # the meat, the scores by cluster, or the covariance
    statistics: ResidualStatistics


def merge_summaries(first: BlockSummary, second: BlockSummary) -> BlockSummary:
    merge: Callable[[Any, Any], Any] = operator.add
    if isinstance(first.sums, Moments | ClusterScores):
        merge = merge_moments if isinstance(first.sums, Moments) else ClusterScores.merge
    return BlockSummary(merge(first.sums, second.sums), first.statistics.merge(second.statistics))


def find_indicator_terms(solved: SolvedProblem) -> BoolArray:
    """Flag, in the user's order, the terms with no numeric variable."""
    basis = solved.problem.basis
    return np.asarray(basis.monomial_indices[basis.display_order] == 0)


def _allocate_scores(column_count: int, cluster_count: int, reference: Real) -> Real:
    require_memory(
        32 * column_count * cluster_count * (1 if isinstance(reference, np.ndarray) else 4),
        f"Clustering {column_count:,} terms in {cluster_count:,} clusters",
        Message("use_hc1", "Use [[se=hc1]]."),
    )
    return match_precision(np.zeros((column_count, cluster_count)), reference)


def sum_cluster_scores(
    columns: BlockColumns, labels: pl.Series, multipliers: Real, rows: IndexArray, column_count: int
) -> ClusterScores:
    """Sum each internal column × `multipliers` by cluster, over `rows`, in the precision of `columns`."""
    codes, clusters = factorize(labels[rows])
    scores = map_parts(lambda part: part.take(rows, axis=1), columns.monomials) * multipliers[rows]
    sums = _allocate_scores(column_count, len(clusters), scores)
    cell_columns = [
        (indices[rows] * len(clusters) + codes, monomial) for indices, monomial in columns.find_cell_columns()
    ]
    if isinstance(scores, np.ndarray) and isinstance(sums, np.ndarray):
        for monomial, values in enumerate(scores):
            sums[monomial] = np.bincount(codes, values, len(clusters))
        for indices, monomial in cell_columns:
            np.add.at(sums.reshape(-1), indices, scores[monomial])
    elif len(rows):
        assign(sums, np.s_[: scores.shape[0]], sum_by_cell(scores, codes, len(clusters)).mT)
        for indices, monomial in cell_columns:
            cells, local_codes = np.unique(indices, return_inverse=True)
            assign(
                sums, divmod(cells, len(clusters)), sum_by_cell(scores[monomial, None], local_codes, len(cells))[:, 0]
            )
    return ClusterScores(clusters, sums)
