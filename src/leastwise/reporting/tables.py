"""A fit result as a data frame, and as a dict of JSON types."""

import math
from typing import Any

import numpy as np
import polars as pl

from leastwise.array_types import FloatArray
from leastwise.formula.expressions import format_variable
from leastwise.inference.fit_result import GROUP_STATUSES, FitResult
from leastwise.inference.hypothesis_tests import compute_term_tests
from leastwise.inference.statistics import Statistics, import_special
from leastwise.messages import Message

_SCALAR_STATISTICS = (
    "cost",
    "r_squared",
    "adj_r_squared",
    "f_statistic",
    "f_p_value",
    "residual_sd",
    "log_likelihood",
    "aic",
    "bic",
)


def to_optional_float(value: Any) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def to_optional_int(value: FloatArray) -> int | None:
    return int(value) if math.isfinite(value) else None


def collect_notes(result: FitResult) -> list[Message]:
    reasons = result.provenance.dropped_rows.describe()
    dropped_notes = [Message("dropped_rows", "Dropped {reasons:list}.", reasons=reasons)] if reasons else []
    return [*result.notes, *dropped_notes, *result.provenance.notes]


def get_group_key_name(result: FitResult) -> str:
    assert result.spec.group_key is not None
    return format_variable(result.spec.group_key.variable)


def get_group_keys(result: FitResult) -> pl.Series:
    """Return the group keys: as numbers, if the key column was numeric and the conversion is lossless."""
    assert result.group_keys is not None
    assert result.spec.group_key is not None
    keys = result.group_keys.alias("")  # polars treats a name such as `^a$` as a regex
    for dtype in (pl.Int64, pl.Float64) if result.spec.group_key.is_numeric else ():
        numeric_keys = keys.cast(dtype, strict=False)
        if numeric_keys.cast(pl.String).str.strip_suffix(".0").equals(keys):
            return numeric_keys
    return keys


def build_coefficient_table(result: FitResult, level: float = 0.95) -> pl.DataFrame:
    """Return a row for each term, or for each group and term. Undefined values are null."""
    estimates, statistics = result.estimates, Statistics(result)
    lower, upper = statistics.compute_interval(level)
    arrays = {
        "coef": estimates.coef,
        "std_err": estimates.std_err,
        "t_value": statistics.t_value,
        "p_value": statistics.p_value,
        "lower": lower,
        "upper": upper,
    }
    terms = pl.Series("term", result.term_names, dtype=pl.String)
    if result.group_keys is None:
        arrays |= {"standardised": estimates.coef * estimates.sd_ratio, "vif": estimates.vif}
        return pl.DataFrame({"term": terms, **arrays}, nan_to_null=True)
    group_indices, term_indices = np.divmod(np.arange(estimates.coef.size, dtype=np.uint32), len(terms))
    columns = {
        "term": terms.gather(term_indices),
        **{name: values.ravel() for name, values in arrays.items()},
        "rows": result.totals.row_count.astype(np.int64)[group_indices],
        "r_squared": statistics.r_squared[group_indices],
        "status": pl.Series(GROUP_STATUSES).gather(result.totals.status.astype(np.uint32)[group_indices]),
    }
    name, keys = get_group_key_name(result), get_group_keys(result).gather(group_indices)
    return pl.DataFrame({f"{name}_group" if name in columns else name: keys, **columns}, nan_to_null=True)


def build_term_test_table(result: FitResult) -> pl.DataFrame:
    tests = compute_term_tests(result)
    df = np.array([test.df for test in tests], dtype=np.int64)
    f_statistic = np.array([test.f_statistic for test in tests], dtype=np.float64)
    p_value = import_special().fdtrc(df, Statistics(result).df_tests, f_statistic)
    terms = pl.Series([test.term for test in tests], dtype=pl.String)
    return pl.DataFrame({"term": terms, "df": df, "f_statistic": f_statistic, "p_value": p_value}, nan_to_null=True)


def _map_terms_to_values(
    result: FitResult, values: FloatArray, coef: FloatArray, first_index: int = 0
) -> dict[str, float | None]:
    """Omit the terms before `first_index`, and the dropped ones, whose `coef` is NaN."""
    entries = zip(
        result.term_names[first_index:], values[first_index:].tolist(), coef[first_index:].tolist(), strict=True
    )
    return {term: to_optional_float(value) for term, value, estimate in entries if not math.isnan(estimate)}


def _build_common_fields(result: FitResult) -> dict[str, Any]:
    return {
        "formula": result.spec.formula,
        "rows_used": int(result.totals.row_count.sum()),
        "rows_dropped": result.provenance.dropped_rows.total,
    }


def get_std_err_kind(result: FitResult) -> str:
    return "clustered" if result.spec.cluster_column is not None else result.options.se


def build_fit_dict(result: FitResult) -> dict[str, Any]:
    estimates, statistics = result.estimates, Statistics(result)
    coef, first_index = estimates.coef, int(result.spec.has_intercept)
    lower, upper = statistics.compute_interval(0.95)
    arrays = {
        "coef": coef,
        "std_err": estimates.std_err,
        "t_value": statistics.t_value,
        "p_value": statistics.p_value,
        "lower": lower,
        "upper": upper,
    }
    tests = {
        term: {"df": df, "f_statistic": to_optional_float(f_statistic), "p_value": to_optional_float(p_value)}
        for term, df, f_statistic, p_value in build_term_test_table(result).iter_rows()
    }
    descent = {}
    if result.descent is not None:
        descent["descent"] = {name: value for name, value in result.descent._asdict().items() if value is not None}
    return {
        **_build_common_fields(result),
        "rank": to_optional_int(result.totals.rank),
        "df_residual": to_optional_int(result.totals.df_residual),
        "solver": result.solver,
        "se": get_std_err_kind(result),
        **{name: _map_terms_to_values(result, values, coef) for name, values in arrays.items()},
        "standardised": _map_terms_to_values(result, coef * estimates.sd_ratio, coef, first_index),
        "vif": _map_terms_to_values(result, estimates.vif, coef, first_index),
        "term_tests": tests,
        "dropped_terms": dict(result.dropped_terms),
        "digits": to_optional_float(result.totals.digits),
        **{name: to_optional_float(getattr(statistics, name)) for name in _SCALAR_STATISTICS},
        **descent,
        "notes": list(map(str, collect_notes(result))),
    }


def build_groups_dict(result: FitResult) -> dict[str, Any]:
    assert result.group_keys is not None
    estimates, statistics = result.estimates, Statistics(result)
    arrays = {"coef": estimates.coef, "std_err": estimates.std_err, "p_value": statistics.p_value}
    groups = {
        key: {
            "status": GROUP_STATUSES[int(result.totals.status[index])],
            "rows_used": int(result.totals.row_count[index]),
            **{
                name: _map_terms_to_values(result, values[index], estimates.coef[index])
                for name, values in arrays.items()
            },
            **{name: to_optional_float(getattr(statistics, name)[index]) for name in ("r_squared", "residual_sd")},
        }
        for index, key in enumerate(result.group_keys)
    }
    return {
        **_build_common_fields(result),
        "by": get_group_key_name(result),
        "groups": groups,
        "notes": list(map(str, collect_notes(result))),
    }
