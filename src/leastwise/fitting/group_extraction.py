"""One group of a grouped fit, as a model of its own."""

from dataclasses import replace

import msgspec
import numpy as np

from leastwise.design.usable_rows import DroppedRowCounts
from leastwise.fitting.pipeline import fit_moments
from leastwise.fitting.precision_limits import PriorKnowledge
from leastwise.formula.factors import Factor
from leastwise.inference.fit_result import GROUP_STATUSES, Estimates, FitResult, Provenance, Totals
from leastwise.messages import Message
from leastwise.moments.transforms import restrict_moments, sort_levels


def extract_group(result: FitResult, index: int) -> list[FitResult]:
    """Return one group as an ungrouped model. If it lacks an explicit reference level, its first level is used."""
    if np.isnan(result.estimates.coef[index]).all():
        return [_extract_unfitted_group(result, index)]
    moments = restrict_moments(result.require_store("One group's model").moments, result.spec)
    moments = sort_levels(moments.extract_group(index))
    replacements: dict[Factor, Factor] = {
        category: msgspec.structs.replace(category, reference=None)
        for category, levels in zip(moments.spec.categories, moments.get_level_names(), strict=True)
        if category.reference not in levels
    }
    terms = tuple(tuple(replacements.get(factor, factor) for factor in term) for term in moments.spec.terms)
    knowledge = PriorKnowledge(has_residuals=bool(np.isnan(result.totals.residual_norm[index])))
    return fit_moments(replace(moments, spec=moments.spec.replace(terms=terms)), result.options, knowledge)


def _extract_unfitted_group(result: FitResult, index: int) -> FitResult:
    """Return a model with NaN for every estimate and prediction."""
    predictor, totals = result.predictor, Totals(*(np.asarray(array[index]) for array in result.totals))
    origin = predictor.origin._replace(shifts=np.zeros(len(predictor.origin.scales)))
    note = Message(
        "unfitted_group",
        "This group has no coefficients. Its status is {status!r}.",
        status=GROUP_STATUSES[int(totals.status)],
    )
    return replace(
        result,
        spec=result.spec.replace(group_key=None),
        estimates=Estimates(*(array[index] for array in result.estimates)),
        totals=totals,
        predictor=predictor._replace(
            origin=origin, coefficients=predictor.coefficients[index], offset=np.zeros(()), constraints=None
        ),
        provenance=Provenance(DroppedRowCounts()),
        store=None,
        notes=(note,),
        group_keys=None,
    )
