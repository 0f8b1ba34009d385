"""Upgrades the JSON of an earlier format to the current one. It uses no run-time type."""

from typing import Any

import msgspec
import numpy as np

from leastwise.serialization.arrays import decode_array, encode_array
from leastwise.serialization.schema import Array

Json = dict[str, Any]

_DEFAULT_SPELLING = {"na": [], "decimal_commas": False}  # the field is optional in format 1


def _rename(record: Json | None, **names: str) -> Json | None:
    """Return the fields of `record` that `names` lists as new=old."""
    return None if record is None else {new: record[old] for new, old in names.items()}


def _upgrade_notes(texts: list[str]) -> list[Json]:
    codes = ("more_terms_than_rows" if text.startswith("MORE TERMS THAN ROWS") else "text" for text in texts)
    return [{"code": code, "template": "{text}", "values": {"text": t}} for code, t in zip(codes, texts, strict=True)]


def _upgrade_factor(factor: Json | None) -> Json | None:
    if factor is None or factor["type"] != "category":
        return factor
    return _rename(
        factor, type="type", variable="variable", reference="reference", level_order="order", is_numeric="numeric"
    )


def _upgrade_spec(design: Json) -> Json:
    return {
        "targets": design["targets"],
        "terms": [[_upgrade_factor(factor) for factor in term] for term in design["terms"]],
        "has_intercept": design["intercept"],
        "inputs": design["inputs"],
        "weights_column": design["weights"],
        "cluster_column": design["cluster"],
        "group_key": _upgrade_factor(design["by"]),
        "group_kind": design["by_kind"],
        "imputed_means": design["fills"],
        "parse_options": _rename(
            design.get("spelling", _DEFAULT_SPELLING), na="na", has_decimal_commas="decimal_commas"
        ),
    }


def _upgrade_target(target: Json) -> Json:
    estimates, predictor, robust = target["estimates"], target["predictor"], target["robust"]
    row_count, rank = (decode_array(msgspec.convert(estimates[name], Array)) for name in ("rows", "rank"))
    if robust is not None:
        factor = _rename(robust["uncertainty"], terms="terms", feature_columns="internal")
        robust = {"f_statistic": robust["f_statistic"], "cluster_count": robust["clusters"], "factor": factor}
    return {
        "estimates": _rename(estimates, coef="coef", std_err="std_err", vif="vif", sd_ratio="deviations"),
        "totals": {
            **{name: estimates[name] for name in ("rank", "residual_norm", "total_norm", "digits", "status")},
            "row_count": estimates["rows"],
            "weight_sum": estimates["weight"],
            "log_weight_sum": estimates["log_weights"],
            "df_residual": msgspec.to_builtins(encode_array(np.asarray(row_count - rank))),
        },
        "predictor": {
            "origin": {"shifts": predictor["shifts"], "scales": predictor["gains"], "weight_scale": 1.0},
            "levels": predictor["levels"],
            "coefficients": predictor["coefficients"],
            "offset": msgspec.to_builtins(encode_array(np.zeros(row_count.shape))),  # it is in the coefficients
            "minimum": predictor["low"],
            "maximum": predictor["high"],
            "constraints": predictor["relations"],
        },
        "dropped_terms": target["dropped"],
        "notes": _upgrade_notes(target["notes"]),
        "descent": target["descent"],
        "robust": robust,
        "term_tests": target["term_tests"],
    }


def _upgrade_moments(moments: Json) -> Json:
    return {
        "origin": _rename(moments, shifts="shifts", scales="gains", weight_scale="weight_gain"),
        "sums": moments["sums"],
        "row_count": moments["rows"],
        "log_weight_sum": moments["log_weights"],
        "ranges": _rename(moments, minimum="low", maximum="high", products="spans"),
        "errors": _rename(moments, sums="errors", relative="precision", inputs="epsilons"),
    }


def upgrade_format_1(model: Json) -> Json:
    dropped_rows = dict(zip(("missing", "zero_weight", "missing_by_column"), model["omitted"], strict=True))
    return {
        **{name: model[name] for name in ("formula", "terms", "solver")},
        "targets": [_upgrade_target(target) for target in model["targets"]],
        "group_keys": model["groups"],
        "provenance": {
            "dropped_rows": dropped_rows,
            "notes": _upgrade_notes(model["source_notes"]),
            "files": model["files"],
        },
        "options": {**model["options"], "feature_error": 0.0},
        "spec": _upgrade_spec(model["design"]),
        "moments": None if model["moments"] is None else _upgrade_moments(model["moments"]),
    }
