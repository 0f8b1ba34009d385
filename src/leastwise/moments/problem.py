"""Turns moments into a GramSystem on the working columns, and keeps the way back to the internal ones."""

from typing import NamedTuple

import numpy as np

from leastwise.array_types import FloatArray
from leastwise.design.basis import Basis, get_basis
from leastwise.linalg.basis_transform import BasisTransform
from leastwise.linalg.double_double import EXTENDED_ERROR, Precision, Real, get_diagonal, to_float64
from leastwise.moments.moments import Moments
from leastwise.solvers.gram_system import GramErrors, GramSystem, center_gram
from leastwise.solvers.solution import Factorization, Solution

_TINY = np.finfo(np.float64).tiny
_INPUT_ERROR_FACTOR = 2.0  # a term is dependent if it is within this many input roundings of the earlier terms


class Problem(NamedTuple):
    """A GramSystem, with the moments and the basis that it came from."""

    moments: Moments
    basis: Basis
    system: GramSystem
    to_working: BasisTransform  # working columns = internal columns @ this
    internal_norms: FloatArray

    def convert_to_feature_columns(self, coefficients: Real) -> Real:
        """Convert columns of coefficients on the working columns to the internal columns other than the targets."""
        return self.to_working.multiply(coefficients)[..., self.basis.feature_columns, :]

    def get_target_variable(self, target: int) -> int:
        return len(self.moments.spec.features) + target

    def get_residual_scale(self, target: int) -> float:
        """Return the factor from a weighted residual of `target`, in the user's units, to the system's."""
        origin = self.moments.origin
        return float(origin.scales[self.get_target_variable(target)] * origin.weight_scale**0.5)

    def compute_column_ranges(self) -> tuple[FloatArray, FloatArray]:
        """Return each term's minimum and maximum, in solving order. NaN for a product whose range wasn't tracked."""
        basis, ranges = self.basis, self.moments.ranges
        names, bounds = dict(zip(basis.display_order.tolist(), basis.term_names, strict=True)), []
        for index, (monomial, cell) in enumerate(basis.columns[: basis.term_count]):
            if not monomial:
                bounds.append((0.0 if cell else 1.0, 1.0))
            elif not cell and len(monomial) == 1 and monomial[0][1] == 1:
                bounds.append((ranges.minimum[monomial[0][0]], ranges.maximum[monomial[0][0]]))
            else:
                bounds.append((ranges.products or {}).get(names[index], (np.nan, np.nan)))
        minimum, maximum = np.array(bounds).T
        return minimum, maximum


class SolvedProblem(NamedTuple):
    """A problem and its exact solution for each target."""

    problem: Problem
    solutions: list[Solution]

    @property
    def factorization(self) -> Factorization:
        return self.solutions[0].get_factorization()


def _compute_summation_errors(moments: Moments, basis: Basis, norms: FloatArray) -> FloatArray:
    squares, errors = moments.compute_squares(), moments.errors
    relative = errors.sums / np.maximum(squares, _TINY)
    if len(moments.sums) > 1 or moments.batch_shape:  # one cell or group may hold the least precise rows
        relative[..., 1:] = np.maximum(relative[..., 1:], errors.relative)
    if moments.spec.weights_column is not None and len(basis.internal_to_working.entry_rows):
        relative[..., 0] = errors.relative  # the total weight is rounded, and here shifts multiply it
    return norms * np.sqrt(relative.take(basis.internal.monomial_indices, axis=-1))


def _compute_input_noise(moments: Moments, basis: Basis, norms: FloatArray, feature_error: float) -> FloatArray:
    """A power inherits only its variable's rounding: δ(dᵏ) = k dᵏ⁻¹ × ε|x|, where x = d + shift."""
    column, derivative, variable, exponent = basis.derivatives.T
    relative, absolute = moments.errors.inputs[variable].T
    origin = moments.origin
    offset_error = (relative * np.abs(origin.shifts[..., variable]) + absolute) * origin.scales[variable]
    if feature_error:
        relative = relative + feature_error * (variable < len(moments.spec.features))
    inherited = _INPUT_ERROR_FACTOR * exponent * (relative * norms[..., column] + offset_error * norms[..., derivative])
    noise = 0.9 * EXTENDED_ERROR**0.5 * norms  # what extended sums can't distinguish from 0
    np.add.at(noise.T, column, inherited.T)
    return np.asarray(noise)


def build_problem(
    moments: Moments, precision: Precision, *, basis: Basis | None = None, feature_error: float = 0.0
) -> Problem:
    """`basis` defaults to the one that the specification selects. `feature_error` is that of `Options`."""
    basis = basis or get_basis(moments.spec, moments.get_level_names())
    origin, monomials = moments.origin, basis.internal.monomials
    origin_values = monomials.evaluate(precision.convert(origin.shifts * origin.scales))
    to_working = basis.internal_to_working.fill(origin_values)
    internal_gram = precision.convert(moments.assemble_gram(basis.internal))
    gram, norms = to_working.transform_gram(internal_gram), np.sqrt(np.abs(get_diagonal(to_float64(internal_gram))))
    bounds = np.empty((*norms.shape[:-1], 3, norms.shape[-1]))
    bounds[..., 0, :] = norms
    bounds[..., 1, :] = _compute_summation_errors(moments, basis, norms)
    bounds[..., 2, :] = _compute_input_noise(moments, basis, norms, feature_error)
    bounds = to_float64(to_working.to_absolute().transform_columns(bounds))
    has_intercept, centered_squares = moments.spec.has_intercept, None
    if not has_intercept:
        with np.errstate(all="ignore"):  # a group may have no rows
            centered = basis.internal_to_user.fill(origin_values).transform_gram(center_gram(internal_gram))
        centered_squares = np.maximum(get_diagonal(to_float64(centered)), 0.0)
    system = GramSystem(
        gram=gram,
        column_sums=gram[..., :1, :] if has_intercept else to_working.transform_columns(internal_gram[..., :1, :]),
        to_user=basis.working_to_user.fill(origin_values),
        scales=monomials.evaluate(origin.scales)[basis.monomial_indices],
        term_count=basis.term_count,
        has_intercept=has_intercept,
        row_count=moments.row_count,
        weight_sum=internal_gram[..., 0, 0].copy(),
        errors=GramErrors(bounds[..., 0, :], bounds[..., 1, :], bounds[..., 2, :], moments.errors.relative),
        centered_squares=centered_squares,
    )
    return Problem(moments, basis, system, to_working, norms)
