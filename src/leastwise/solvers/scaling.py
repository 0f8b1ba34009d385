"""Feature scaling, (x − mean) / s, applied to the Gram matrix."""

import numpy as np

from leastwise.array_types import FloatArray, IndexArray
from leastwise.linalg.double_double import to_float64
from leastwise.options import Options, Scale
from leastwise.solvers.gram_system import GramSystem
from leastwise.solvers.quadratic import ExplicitQuadratic, FeatureScaling
from leastwise.solvers.solution import Solution


def compute_scales(scale: Scale, deviations: FloatArray, ranges: FloatArray, row_count: int) -> FloatArray:
    """Return the s of (x − mean) / s, which is 1 for a constant column."""
    if scale == "none":
        return np.ones(len(deviations))
    correction = (row_count / max(row_count - 1, 1)) ** 0.5 if scale == "sample-std" else 1.0
    spread = ranges if scale == "range" else deviations * correction
    return np.where(spread > 0, spread, 1.0)


def build_scaled_quadratic(
    system: GramSystem, exact: Solution, columns: IndexArray, ranges: FloatArray, options: Options
) -> ExplicitQuadratic:
    """Return the cost over `columns`, whose `ranges` are maximum − minimum. The target isn't scaled."""
    target_column, scale = system.term_count + exact.target, options.iteration.scale
    row_count, weight_sum = int(system.row_count), float(to_float64(system.weight_sum))
    column_units, target_unit = system.scales[columns], system.scales[target_column]
    is_centered = system.has_intercept and scale != "none"
    all_means, all_deviations = system.compute_means(), system.compute_standard_deviations()
    means = all_means[columns] / column_units if is_centered else np.zeros(len(columns))
    deviations = all_deviations[columns] / column_units
    scales = compute_scales(scale, deviations, ranges, row_count)

    gram, divisors = to_float64(system.compute_user_gram(centered=is_centered)), column_units * scales
    matrix = gram[np.ix_(columns, columns)] / weight_sum / divisors / divisors[:, None]
    right_side = gram[columns, target_column] / weight_sum / divisors / target_unit
    minimizer = (exact.coefficients * system.compute_coefficient_units(exact.target))[columns] * scales
    if is_centered:
        means[0], matrix[0, 0] = 0.0, 1.0
        right_side[0] = minimizer[0] = all_means[target_column] / target_unit
    penalties = options.ridge / row_count * (deviations / scales) ** 2
    matrix[np.diag_indices_from(matrix)] += penalties
    mean_squared_residual = np.nan_to_num(exact.rss) / weight_sum / target_unit / target_unit
    return ExplicitQuadratic(
        matrix=matrix,
        right_side=right_side,
        scaling=FeatureScaling(means, scales, system.has_intercept),
        minimizer=minimizer,
        minimum_cost=float(mean_squared_residual + penalties @ minimizer**2) / 2,
        column_deviations=np.sqrt(system.total_squares[columns] / weight_sum) / divisors,
        target_deviation=float(all_deviations[target_column] / target_unit),
    )
