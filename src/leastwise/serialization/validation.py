"""Checks that the parts of a loaded model are consistent, because the compiled kernels trust their sizes.

Each check raises ValueError with a clause that says what is wrong.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.design.basis import get_basis
from leastwise.design.internal_columns import Levels
from leastwise.design.levels import require_level_count
from leastwise.design.model_spec import ModelSpec
from leastwise.design.monomials import get_monomials
from leastwise.formula.expressions import Name, get_column_names
from leastwise.formula.factors import Power
from leastwise.inference.fit_result import GROUP_STATUSES, FitResult
from leastwise.linalg.double_double import DoubleDouble, to_float64
from leastwise.moments.moments import Moments
from leastwise.moments.origin import Origin


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _require_arrays(shape: tuple[int, ...], *arrays: NDArray[Any], dtype: type = np.float64) -> None:
    for array in arrays:
        require(array.shape == shape, f"an array has shape {array.shape} where {shape} is expected")
        require(array.dtype == dtype, "an array has the wrong type")


def _validate_origin(origin: Origin, variable_count: int, batch_shape: tuple[int, ...]) -> None:
    _require_arrays((*batch_shape, variable_count) if origin.is_per_group else (variable_count,), origin.shifts)
    _require_arrays((variable_count,), origin.scales)
    are_powers_of_two = (np.frexp(np.append(origin.scales, origin.weight_scale))[0] == 0.5).all()
    require(np.isfinite(origin.shifts).all() and are_powers_of_two, "a shift or scale is impossible")


def _is_distinct(values: Sequence[object]) -> bool:
    return 0 < len(values) == len(set(values))


def validate_spec(
    spec: ModelSpec, levels: Levels, term_names: tuple[str, ...], group_keys: Sequence[str] | None
) -> None:
    require(_is_distinct(spec.targets) and _is_distinct(term_names), "its targets or terms are missing or repeated")
    require(all(map(_is_distinct, spec.terms)), "a term has no factors, or repeats one")
    require(all(f.exponent >= 1 for f in spec.iter_factors() if isinstance(f, Power)), "a power is below 1")
    variables = [*spec.variables, *(key.variable for key in spec.keys)]
    require(all(map(get_column_names, variables)), "a variable reads no column")
    used = {name for factor in spec.iter_factors() for name in get_column_names(factor.variable)}
    require(used <= set(spec.input_names), "a term reads a column that is not an input")
    kinds = dict(spec.inputs)
    require(all(kinds.get(name) != "text" for name in spec.fit_request.numbers), "text is used as a number")
    require((group_keys is None) == (spec.group_key is None), "its groups don't match its specification")
    key_levels = [*levels, *([] if group_keys is None else [group_keys])]
    for key, names in zip(spec.keys, key_levels, strict=True):
        require(_is_distinct(names), "levels are missing or repeated")
        is_valid = isinstance(key.variable, Name) or np.isfinite(np.array(names, dtype=np.float64)).all()
        require(is_valid, "a level is not a number")
    if spec.is_plain_matrix:  # which may be too wide for a basis
        expected = ("Intercept",) * spec.has_intercept + (spec.variable_columns or ())[: len(spec.features)]
        require(len(spec.features) == len(spec.terms), "a term is repeated")
    else:
        require_level_count(spec, [len(names) for names in key_levels])
        expected = get_basis(spec, levels).term_names
    require(term_names == expected, "its terms don't match its specification")


def validate_moments(moments: Moments) -> None:
    monomials, variable_count = get_monomials(moments.spec), len(moments.spec.variables)
    batch_shape, errors = () if moments.group_keys is None else (len(moments.group_keys),), moments.errors
    _validate_origin(moments.origin, variable_count, batch_shape)
    _require_arrays((variable_count,), moments.ranges.minimum, moments.ranges.maximum)
    _require_arrays((variable_count, 2), errors.inputs)
    _require_arrays(batch_shape, moments.row_count, dtype=np.int64)
    _require_arrays(batch_shape, moments.log_weight_sum)
    _require_arrays((*moments.origin.shifts.shape[:-1], len(monomials.all)), errors.sums)
    for pair, sums in zip(monomials.pairs, moments.sums, strict=True):
        cells = (len(moments.levels[category]) for category in pair.categories)
        sides = (len(monomials.families[family].monomials) for family in (pair.left, pair.right))
        parts = (sums.hi, sums.lo) if isinstance(sums, DoubleDouble) else (sums,)
        _require_arrays((*batch_shape, *cells, *sides), *parts)
        require(len(parts) == 1 or isinstance(moments.sums[0], DoubleDouble), "its sums differ in precision")
        require(all(np.isfinite(part).all() for part in parts), "a sum is not finite")
    has_weight = to_float64(moments.sums[0])[..., 0, 0] > 0
    require(moments.row_count.any() and (np.sign(moments.row_count) == has_weight).all(), "a row count is impossible")
    bounds = moments.ranges.minimum, moments.ranges.maximum, errors.inputs, errors.sums
    require(all(np.isfinite(array).all() for array in bounds), "a bound is not finite")


def _validate_estimates(result: FitResult, batch_shape: tuple[int, ...]) -> None:
    totals, std_err = result.totals, result.estimates.std_err
    _require_arrays((*batch_shape, len(result.term_names)), *result.estimates)
    _require_arrays(batch_shape, *totals)
    require(np.isin(totals.status, range(len(GROUP_STATUSES))).all(), "a status is unknown")
    require(((totals.row_count >= 0) & (totals.row_count < 2.0**63)).all(), "a row count is impossible")
    if result.is_matrix_free:
        require(result.store is None and not batch_shape and np.isnan(std_err).all(), "its rank is missing")
    else:
        max_rank = np.minimum(len(result.term_names), np.inf if result.options.ridge else totals.row_count)
        require(((totals.rank >= 0) & (totals.rank <= max_rank)).all(), "a rank is impossible")
    is_consistent = np.array_equal(totals.df_residual, totals.row_count - totals.rank, equal_nan=True)
    require(is_consistent, "its degrees of freedom are impossible")
    require(np.isnan(std_err[totals.df_residual <= 0]).all(), "an exact fit has standard errors")
    require(result.dropped_terms.keys() <= set(result.term_names), "a dropped term is unknown")


def validate_result(result: FitResult) -> None:
    spec, predictor = result.spec, result.predictor
    batch_shape = () if result.group_keys is None else (len(result.group_keys),)
    _validate_estimates(result, batch_shape)
    _validate_origin(predictor.origin, len(spec.features), batch_shape)
    _require_arrays((len(spec.features),), predictor.minimum, predictor.maximum)
    column_count = 1 + len(spec.features)
    if not spec.is_plain_matrix:
        column_count = sum(get_monomials(spec).count_family_columns([len(names) for names in predictor.levels])) - 1
    _require_arrays((*batch_shape, column_count), predictor.coefficients)
    _require_arrays(batch_shape, predictor.offset)
    if (constraints := predictor.constraints) is not None:
        count = len(constraints.groups) if batch_shape else len(result.dropped_terms)
        _require_arrays((count, column_count), constraints.vectors)
        _require_arrays((count,), constraints.tolerances)
        _require_arrays((count,), constraints.groups, dtype=np.int64)
        require(
            count and np.isin(constraints.groups, range(max(batch_shape, default=1))).all(), "a relation has no group"
        )
    if result.robust is not None:
        require(not batch_shape and (result.robust.cluster_count or 2) >= 2, "its robust errors are impossible")
        if (factor := result.robust.factor) is not None:
            _require_arrays((len(result.term_names), factor.terms.shape[-1]), factor.terms)
            _require_arrays((column_count, factor.terms.shape[-1]), factor.feature_columns)
    if (descent := result.descent) is not None:
        require(0 < len(descent.costs) == len(descent.steps or descent.costs), "its costs and iterations differ")
    for note in (*result.notes, *result.provenance.notes):
        str(note)  # raises if the template doesn't match the values
