"""Fitted models of every kind."""

import polars as pl

import leastwise as lw
from tests.support.datasets import create_table, insert_missing_values

MODEL_TABLE = insert_missing_values(create_table(90), x=20).with_columns(
    total=pl.col("x") + pl.col("z"), constant=2.0, 价格=pl.col("y")
)
MODEL_KINDS = {
    "plain": ("y ~ x + z", {}),
    "intercept only": ("y ~ 1", {}),
    "terms": ('价格 ~ 0 + poly(x, 2) * C(g, ref="b") + log(z + 1) + C(abs(k - k))', {"weights": "w"}),
    "dropped": ("y ~ x + z + total + g", {}),
    "pinv": ("y ~ x + z + total", {"singular": "pinv"}),
    "constant target": ("constant ~ x + g", {"se": "hc1"}),
    "robust": ("y ~ x + g", {"se": "hc3"}),
    "undefined robust": ("y ~ x + C(k)", {"se": "hc3"}),
    "clustered": ("y ~ x + g", {"cluster": "k"}),
    "ridge": ("y ~ x + g", {"ridge": 2}),
    "positive": ("y ~ x + z", {"positive": True}),
    "imputed": ("y ~ x + g", {"missing": "impute"}),
    "descent": ("y ~ x + x^2", {"solver": "descent", "scale": "range"}),
    "cg": ("y ~ x + z", {"solver": "cg"}),
    "groups": ("y ~ x + h", {"by": "k"}),
    "targets": ("cbind(y, y2) ~ x + g", {}),
    "targets and groups": ("cbind(y, y2) ~ x", {"by": "g"}),
}


def fit_model_of_kind(kind):
    formula, options = MODEL_KINDS[kind]
    return lw.fit(formula, MODEL_TABLE, **options)


def fit_incrementally(formula, parts, **options):
    """Fit the first of `parts`, and update with each of the others."""
    model = lw.fit(formula, parts[0], **options)
    for part in parts[1:]:
        model = model.update(part)
    return model
