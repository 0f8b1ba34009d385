"""Adds rows to a model, and merges models. The result equals a fit of all the rows, or the request is refused."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from leastwise.data.source import Fingerprint, ParseOptions, Source
from leastwise.design.model_spec import ModelSpec
from leastwise.exceptions import DataError, ModelError
from leastwise.fitting.pipeline import Prior, create_store, fit_moments, run_plan
from leastwise.fitting.plan import PrecisionLevel
from leastwise.fitting.precision import create_plan
from leastwise.fitting.precision_limits import PriorKnowledge
from leastwise.formula.expressions import Name, format_variable
from leastwise.formula.factors import Category, Factor, Power, format_term_label
from leastwise.inference.fit_result import FitResult
from leastwise.linalg.double_double import to_float64
from leastwise.messages import Message
from leastwise.moments.merge import merge_moments
from leastwise.moments.moments import Moments
from leastwise.moments.transforms import restrict_moments, sort_levels
from leastwise.options import ITERATION_OPTION_NAMES
from leastwise.parallel import single_threaded_blas, tree_reduce
from leastwise.text import format_list

Results = Sequence[FitResult]  # of one model: one for each target


def get_joint_spec(results: Results) -> ModelSpec:
    spec = results[0].spec
    return spec if len(results) == 1 else spec.replace(targets=tuple(result.spec.targets[0] for result in results))


def get_mergeable_moments(results: Results, operation: str) -> Moments:
    """Raises ModelError, with `operation` as its subject, if adding rows to the moments wouldn't equal a refit."""
    if results[0].robust is not None:
        cause = "robust or clustered standard errors, which need the old rows' residuals"
    elif results[0].spec.imputed_means is not None:
        cause = "imputed values, and new rows would change the means that were imputed in the old ones"
    else:
        return restrict_moments(results[0].require_store(operation).moments, get_joint_spec(results))
    raise ModelError(
        "not_mergeable",
        "{operation} can't equal a refit: the model has {cause}. Fit all the rows at once.",
        operation=operation,
        cause=cause,
    )


def add_weights_column(results: Results, name: str) -> list[FitResult]:
    """Return an unweighted model ready for weighted rows. Its own rows had a weight of 1."""
    moments = get_mergeable_moments(results, "An update")
    store = create_store(replace(moments, spec=moments.spec.replace(weights_column=name)), results[0].options)
    return [replace(result, spec=result.spec.replace(weights_column=name), store=store) for result in results]


def _set_provenance(
    results: Results, files: Sequence[Fingerprint], source_notes: Sequence[Message], notes: Sequence[Message] = ()
) -> list[FitResult]:
    provenance = results[0].provenance._replace(files=tuple(files), notes=tuple(dict.fromkeys(source_notes)))
    return [replace(result, provenance=provenance, notes=(*result.notes, *notes)) for result in results]


def _find_new_files(held: Sequence[Fingerprint], offered: Sequence[Fingerprint]) -> list[bool]:
    digests, paths, is_new = {file.digest for file in held}, {file.path for file in held}, []
    for file in offered:
        if file.digest not in digests and file.path in paths:
            raise DataError(
                "file_changed",
                "{path} is already in the model, but has changed since. Its old rows can't be removed: fit all the "
                "files again or, if it now holds only new rows, rename it.",
                path=file.path,
            )
        is_new.append(file.digest not in digests)
        digests.add(file.digest)
    return is_new


def _reconcile_spec(
    spec: ModelSpec, categories: Sequence[Category], parse_options: Sequence[ParseOptions]
) -> ModelSpec:
    """Order the levels as a fit of all the data would.

    One part of the data may declare only its own levels, or happen to hold only numbers in a text column.
    """

    def reconcile(category: Category) -> Category:
        versions = [*(other for other in categories if other.variable == category.variable), category]
        order = max((version.level_order for version in versions), key=len)
        if all(list(version.level_order) == sorted(version.level_order) for version in versions):
            order = tuple(sorted({level for version in versions for level in version.level_order}))
        return msgspec.structs.replace(
            category, level_order=order, is_numeric=all(version.is_numeric for version in versions)
        )

    return spec.replace(
        terms=tuple(tuple(f if isinstance(f, Power) else reconcile(f) for f in term) for term in spec.terms),
        group_key=None if spec.group_key is None else reconcile(spec.group_key),
        parse_options=functools.reduce(ParseOptions.union, [*parse_options, spec.parse_options]),
    )


def _describe_source_categories(spec: ModelSpec, source: Source) -> list[Category]:
    columns = {key.variable: source.columns[key.variable.name] for key in spec.keys if isinstance(key.variable, Name)}
    return [
        Category(name, level_order=column.level_order, is_numeric=column.kind == "number")
        for name, column in columns.items()
    ]


def update_results(results: Results, source: Source) -> list[FitResult]:
    moments, options, provenance = (
        get_mergeable_moments(results, "An update"),
        results[0].options,
        results[0].provenance,
    )
    offered, knowledge = source.compute_fingerprints(), PriorKnowledge.from_results(results)
    is_new = _find_new_files(provenance.files, offered)
    skipped = [file.path for file, new in zip(offered, is_new, strict=True) if not new]
    if (new_source := source.select_files(is_new) if skipped else source) is None:
        updated = fit_moments(moments, options, knowledge)
    else:
        spec = _reconcile_spec(
            moments.spec,
            [*moments.spec.keys, *_describe_source_categories(moments.spec, new_source)],
            [new_source.parse_options],
        )
        with single_threaded_blas():
            plan = create_plan(spec, new_source, options, PrecisionLevel.EXTENDED_SUMS)
            updated = run_plan(plan, Prior(restrict_moments(moments, spec), knowledge))
    note = Message(
        "skipped_files",
        "Skipped {file_count:count file} that the model already holds: {paths:list 3}.",
        file_count=len(skipped),
        paths=skipped,
    )
    files = [*provenance.files, *(file for file, new in zip(offered, is_new, strict=True) if new)]
    return _set_provenance(updated, files, (*provenance.notes, *source.get_notes()), [note] * bool(skipped))


def _compare_terms(first: ModelSpec, other: ModelSpec) -> str:
    def strip_data_properties(factor: Factor) -> Factor:
        return factor if isinstance(factor, Power) else Category(factor.variable, factor.reference)

    first_terms, other_terms = (
        {frozenset(map(strip_data_properties, term)): format_term_label(term) for term in spec.terms}
        for spec in (first, other)
    )
    exclusive = {
        "first": [name for key, name in first_terms.items() if key not in other_terms],
        "other": [name for key, name in other_terms.items() if key not in first_terms],
    }
    if exclusive["first"] and sorted(exclusive["first"]) == sorted(exclusive["other"]):
        names = format_list(exclusive["first"])
        return f"{names} is a number in one and a category in the other, or has another reference"
    return " and ".join(f"only the {side} has {format_list(terms)}" for side, terms in exclusive.items() if terms)


def _describe_settings(results: Results) -> dict[str, object]:
    """Return what must match besides the terms, under the names that the error uses."""
    spec, options = get_joint_spec(results), results[0].options
    return {
        "targets": ", ".join(sorted(spec.target_labels)),
        "intercepts": "present" if spec.has_intercept else "absent",
        "weights": spec.weights_column or "none",
        "groups": "none" if spec.group_key is None else format_variable(spec.group_key.variable),
        "date columns": ", ".join(sorted(name for name, kind in spec.inputs if kind == "date")) or "none",
        "solvers": results[0].solver,
        **{f"{name} options": getattr(options, name) for name in ("ridge", "positive", "singular")},
        **{f"{name} options": getattr(options.iteration, name) for name in ITERATION_OPTION_NAMES},
    }


def _require_compatible(models: Sequence[Results]) -> None:
    expected = _describe_settings(models[0])
    for number, results in enumerate(models, start=1):
        actual = _describe_settings(results)
        differences = [
            f"their {n} differ ({expected[n]} and {actual[n]})" for n in expected if expected[n] != actual[n]
        ]
        if difference := _compare_terms(models[0][0].spec, results[0].spec) or next(iter(differences), ""):
            raise ModelError(
                "incompatible_models",
                "Models 1 and {number} can't be merged: {difference}. Fit them with the same formula and options.",
                number=number,
                difference=difference,
            )


def _require_disjoint(models: Sequence[Results]) -> None:
    owners: dict[object, int] = {}
    for number, (result, *_) in enumerate(models, start=1):
        identifiers: dict[object, str] = {id(result): "all their rows"}
        for file in result.provenance.files:
            identifiers |= {file.path: file.path, file.digest: file.path}
        for identifier, description in identifiers.items():
            if owners.setdefault(identifier, number) != number:
                raise ModelError(
                    "overlapping_models",
                    "Models {first} and {second} overlap: both hold {shared}, which would count twice. "
                    "Update one of them with the files that it lacks instead.",
                    first=owners[identifier],
                    second=number,
                    shared=description,
                )


def _get_canonical_key(moments: Moments) -> tuple[object, ...]:
    """Sorts the model with the most rows first, and breaks ties by the contents."""
    contents = (moments.origin.shifts, *map(to_float64, moments.sums))
    return -int(moments.row_count.sum()), moments.spec.formula, [array.tobytes() for array in contents]


def _merge_as(spec: ModelSpec, models: Sequence[Results], parts: Sequence[Moments]) -> list[FitResult]:
    """Merge `parts`, the moments of `models`, with the terms and targets in the order of `spec`."""
    specs = [part.spec for part in parts]
    categories = [key for part_spec in specs for key in part_spec.keys]
    reconciled = _reconcile_spec(spec, categories, [part_spec.parse_options for part_spec in specs])
    with single_threaded_blas():
        moments = sort_levels(tree_reduce(merge_moments, (restrict_moments(part, reconciled) for part in parts)))
    is_strict = any(results[0].options.missing == "error" for results in models)
    options = msgspec.structs.replace(models[0][0].options, missing="error" if is_strict else "drop")
    # A term's independence depends on the terms before it.
    in_same_order = [r for results, s in zip(models, specs, strict=True) if s.formula == spec.formula for r in results]
    merged = fit_moments(moments, options, PriorKnowledge.from_results(in_same_order))
    provenances = [results[0].provenance for results in models]
    return _set_provenance(merged, [f for p in provenances for f in p.files], [n for p in provenances for n in p.notes])


def merge_results(models: Sequence[Results]) -> list[FitResult]:
    """No number depends on the order of `models`, which are merged in a canonical order."""
    parts = [get_mergeable_moments(results, "A merge") for results in models]
    _require_compatible(models)
    _require_disjoint(models)
    first_spec, order = parts[0].spec, sorted(range(len(models)), key=lambda index: _get_canonical_key(parts[index]))
    models, parts = [models[index] for index in order], [parts[index] for index in order]
    merged = _merge_as(first_spec, models, parts)
    # Terms are listed as in the first model, unless their order decides which of them is dropped.
    if first_spec.formula != parts[0].spec.formula and np.isnan(merged[0].estimates.coef).any():
        return _merge_as(parts[0].spec, models, parts)
    return merged
