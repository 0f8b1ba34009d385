"""Converts between run-time results and the saved schema, field by field under the schema's names.

So a run-time field that is renamed here fails loudly, and never changes the format.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from leastwise.data.source import Fingerprint, ParseOptions
from leastwise.design.model_spec import ModelSpec
from leastwise.design.usable_rows import DroppedRowCounts
from leastwise.fitting.pipeline import create_store
from leastwise.fitting.update import get_joint_spec
from leastwise.formula.expressions import Call, Name, Number, Operation
from leastwise.formula.factors import Category, Power
from leastwise.inference import fit_result
from leastwise.inference.fit_result import FitResult
from leastwise.inference.hypothesis_tests import compute_term_tests
from leastwise.linalg.double_double import DoubleDouble
from leastwise.messages import Message
from leastwise.moments.moments import MomentErrors, Moments, Ranges
from leastwise.moments.origin import Origin
from leastwise.moments.transforms import restrict_moments
from leastwise.options import GradientDescent, Options
from leastwise.serialization import schema
from leastwise.serialization.arrays import decode_array, encode_array
from leastwise.serialization.validation import require, validate_moments, validate_result, validate_spec
from leastwise.solvers.solution import DescentHistory

RUNTIME_TYPES: dict[type, type] = {
    schema.Name: Name,
    schema.Number: Number,
    schema.Call: Call,
    schema.Operation: Operation,
    schema.Power: Power,
    schema.Category: Category,
    schema.ParseOptions: ParseOptions,
    schema.ModelSpec: ModelSpec,
    schema.GradientDescent: GradientDescent,
    schema.Options: Options,
    schema.DroppedRowCounts: DroppedRowCounts,
    schema.Fingerprint: Fingerprint,
    schema.Provenance: fit_result.Provenance,
    schema.Origin: Origin,
    schema.Ranges: Ranges,
    schema.MomentErrors: MomentErrors,
    schema.Estimates: fit_result.Estimates,
    schema.Totals: fit_result.Totals,
    schema.EstimabilityConstraints: fit_result.EstimabilityConstraints,
    schema.Predictor: fit_result.Predictor,
    schema.DescentHistory: DescentHistory,
    schema.CovarianceFactor: fit_result.CovarianceFactor,
    schema.RobustCovariance: fit_result.RobustCovariance,
    schema.TermTest: fit_result.TermTest,
}
_SCHEMA_TYPES: dict[type, Any] = {runtime: saved for saved, runtime in RUNTIME_TYPES.items()}
_SCALAR_TYPES = frozenset({str, int, float, bool, type(None)})


def _encode(value: Any) -> Any:
    if (kind := type(value)) in _SCALAR_TYPES:
        return value
    if saved_type := _SCHEMA_TYPES.get(kind):
        return saved_type(*[_encode(getattr(value, name)) for name in saved_type.__struct_fields__])
    if isinstance(value, Message):
        return schema.Note(value.code, value.template, _encode(value.values))
    if isinstance(value, np.ndarray):
        return encode_array(value)
    if isinstance(value, np.generic):
        return value.item()
    return {k: _encode(v) for k, v in value.items()} if isinstance(value, Mapping) else kind(map(_encode, value))


def _decode(value: Any) -> Any:
    if (kind := type(value)) in _SCALAR_TYPES:
        return value
    if runtime_type := RUNTIME_TYPES.get(kind):
        return runtime_type(**{name: _decode(getattr(value, name)) for name in value.__struct_fields__})
    if isinstance(value, schema.Note):  # JSON has null for a number that isn't finite
        values = {name: math.nan if item is None else _decode(item) for name, item in value.values.items()}
        return Message(value.code, value.template, **values)
    if isinstance(value, schema.Array):
        return decode_array(value)
    return {k: _decode(v) for k, v in value.items()} if isinstance(value, dict) else kind(map(_decode, value))


def _encode_moments(moments: Moments) -> schema.Moments:
    products = moments.ranges.products and {k: v for k, v in moments.ranges.products.items() if math.isfinite(sum(v))}
    return schema.Moments(
        origin=_encode(moments.origin),
        sums=_encode([[part.hi, part.lo] if isinstance(part, DoubleDouble) else [part] for part in moments.sums]),
        row_count=encode_array(moments.row_count),
        log_weight_sum=encode_array(moments.log_weight_sum),
        ranges=_encode(moments.ranges._replace(products=products)),
        errors=_encode(moments.errors),
    )


def _encode_target(result: FitResult, *, with_moments: bool) -> schema.Target:
    robust = result.robust
    if robust is not None and not with_moments:  # a covariance would disclose the moments
        robust = robust._replace(factor=None)
    return schema.Target(
        estimates=_encode(result.estimates),
        totals=_encode(result.totals),
        predictor=_encode(result.predictor),
        dropped_terms=result.dropped_terms,
        notes=_encode(result.notes),
        descent=_encode(result.descent),
        robust=_encode(robust),
        term_tests=_encode(compute_term_tests(result) if result.group_keys is None else ()),
    )


def encode_results(results: Sequence[FitResult], *, with_moments: bool) -> schema.Model:
    first, spec = results[0], get_joint_spec(results)
    store = first.store if with_moments else None
    return schema.Model(
        formula=spec.formula,
        terms=first.term_names,
        solver=first.solver,
        targets=[_encode_target(result, with_moments=with_moments) for result in results],
        group_keys=None if first.group_keys is None else first.group_keys.to_list(),
        provenance=_encode(first.provenance),
        options=_encode(first.options),
        spec=_encode(spec),
        moments=None if store is None else _encode_moments(restrict_moments(store.moments, spec)),
    )


def decode_results(saved: schema.Model) -> list[FitResult]:
    """Raises ValueError if the parts of `saved` are inconsistent."""
    spec, options, provenance = _decode(saved.spec), _decode(saved.options), _decode(saved.provenance)
    levels, store = saved.targets[0].predictor.levels, None
    validate_spec(spec, levels, saved.terms, saved.group_keys)
    require(all(target.predictor.levels == levels for target in saved.targets), "its targets' levels differ")
    group_keys = None if saved.group_keys is None else pl.Series(saved.group_keys, dtype=pl.String)
    if saved.moments is not None:
        moments = Moments(
            spec=spec,
            origin=_decode(saved.moments.origin),
            levels=tuple(pl.Series(names, dtype=pl.String) for names in levels),
            sums=tuple(DoubleDouble(*parts) if len(parts) > 1 else parts[0] for parts in _decode(saved.moments.sums)),
            row_count=decode_array(saved.moments.row_count),
            log_weight_sum=decode_array(saved.moments.log_weight_sum),
            ranges=_decode(saved.moments.ranges),
            errors=_decode(saved.moments.errors),
            dropped_rows=provenance.dropped_rows,
            group_keys=group_keys,
        )
        validate_moments(moments)
        store = create_store(moments, options)
    results = [
        FitResult(
            spec=spec.replace(targets=(expression,)),
            options=options,
            solver=saved.solver,
            term_names=saved.terms,
            provenance=provenance,
            store=store,
            group_keys=group_keys,
            **{name: _decode(getattr(target, name)) for name in target.__struct_fields__},
        )
        for expression, target in zip(spec.targets, saved.targets, strict=True)
    ]
    for result in results:
        validate_result(result)
    return results
