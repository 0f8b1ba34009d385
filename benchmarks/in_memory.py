"""Workloads on arrays and frames. Each `build_` function returns a `Workload`."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import polars_ds
from scipy import sparse
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import leastwise as lw
import leastwise.sklearn
from benchmarks import peers
from benchmarks.harness import Workload
from benchmarks.roofline import measure_limit_seconds


def generate_data(row_count, column_count, correlation=0.0, noise=1.0):
    rng = np.random.default_rng(row_count + column_count)
    X = rng.standard_normal((row_count, column_count))
    if correlation:
        X = X * (1 - correlation) ** 0.5 + rng.standard_normal((row_count, 1)) * correlation**0.5
    return X, X @ rng.standard_normal(column_count) + 3 + noise * rng.standard_normal(row_count)


INPUT_FORMATS = {
    "C": np.asarray,
    "Fortran": np.asfortranarray,
    "float32": lambda X: X.astype(np.float32),
    "int32": lambda X: (X * 100).astype(np.int32),
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "polars": pl.DataFrame,
    "pandas": pd.DataFrame,
    "Arrow": lambda X: pl.DataFrame(X).to_arrow(),
}


def build_dense_fit(row_count, column_count, input_format="C", *, weighted=False, **data_options):
    X, y = generate_data(row_count, column_count, **data_options)
    weights = np.random.default_rng(0).uniform(0.5, 2, row_count) if weighted else None
    leastwise_input = INPUT_FORMATS[input_format](X)
    X = leastwise_input if isinstance(leastwise_input, np.ndarray) else X
    limit_seconds = measure_limit_seconds(X.nbytes + y.nbytes, row_count * column_count**2 + 2 * column_count**3 / 3)
    return Workload(
        lambda: lw.fit(leastwise_input, y, weights=weights).coef, peers.build_array_peers(X, y, weights), limit_seconds
    )


def build_small_fit(row_count, column_count):
    X, y = generate_data(row_count, column_count)
    return Workload(lambda: lw.fit(X, y).coef, peers.build_standard_peers(X, y))


def build_small_formula_fit():
    import statsmodels.formula.api as smf

    X, y = generate_data(200, 3)
    frame = peers.build_frame(X, y, g=np.array(list("abcd") * 50)).to_pandas()
    formula = "y ~ g + x1 + x2 + x3"
    return Workload(lambda: lw.fit(formula, frame).coef, {"statsmodels": lambda: smf.ols(formula, frame).fit().params})


def build_estimator_fit(row_count, column_count):
    X, y = generate_data(row_count, column_count)
    baselines = {"lw.fit": lambda: lw.fit(X, y).coef} if row_count > 10_000 else peers.build_standard_peers(X, y)
    return Workload(lambda: peers.get_coefficients(leastwise.sklearn.LinearRegression().fit(X, y)), baselines)


def build_missing_values_fit():
    X, y = generate_data(2_000_000, 10)
    X[np.random.default_rng(0).random(X.shape) < 0.005] = np.nan
    frame = peers.build_frame(X, y).fill_nan(None)
    baselines = {
        "polars-ds": lambda: peers.fit_polars_ds(frame, "qr"),
        "polars-ols": lambda: peers.fit_polars_ols(frame),
    }
    return Workload(lambda: lw.fit("y", frame).coef, baselines, measure_limit_seconds(X.nbytes))


def build_polynomial_fit():
    X, y = generate_data(1_000_000, 6)
    frame = peers.build_frame(X, y)
    pipeline = make_pipeline(StandardScaler(), PolynomialFeatures(3, include_bias=False), Ridge(0, solver="cholesky"))
    return Workload(
        lambda: lw.fit("y ~ poly(., 3)", frame).predict(frame.head(9)),
        {"scikit-learn pipeline": lambda: pipeline.fit(X, y).predict(X[:9])},
        measure_limit_seconds(X.nbytes, len(X) * 84**2),
    )


def build_category_fit(row_count, level_count, formula="y ~ .", *, as_strings=True):
    import glum
    import pyfixest

    X, y = generate_data(row_count, 10)
    codes = np.random.default_rng(0).integers(0, level_count, row_count)
    frame = peers.build_frame(
        X, y + codes % 7, g=pl.Series([f"level {index:05}" for index in range(level_count)])[codes]
    )
    pandas_frame = frame.to_pandas().astype({"g": "category"})
    features, numeric_terms = pandas_frame.drop(columns="y"), " + ".join(frame.columns[:10])
    settings = {"alpha": 0, "drop_first": True, "gradient_tol": 1e-9}
    baselines = {
        "pyfixest": lambda: pyfixest.feols(f"y ~ {numeric_terms} | g", pandas_frame, vcov="iid", lean=True).coef(),
        "glum": lambda: glum.GeneralizedLinearRegressor(**settings).fit(features, pandas_frame["y"]).coef_[:10],
    }
    if formula != "y ~ .":
        interaction_model = glum.GeneralizedLinearRegressor(**settings, formula=f"y ~ {numeric_terms} + g + x1:g")
        baselines = {"glum": lambda: interaction_model.fit(pandas_frame).predict(pandas_frame.head(9))}
        return Workload(
            lambda: lw.fit(formula, frame).predict(frame.head(9)), baselines, measure_limit_seconds(X.nbytes)
        )
    leastwise_input = frame if as_strings else pandas_frame
    return Workload(lambda: lw.fit(formula, leastwise_input).slopes[:10], baselines, measure_limit_seconds(X.nbytes))


def build_level_effects_fit(level_count, *, fixed_column=False):
    """The levels' effects are far larger than the slopes, so float64 alone can't reach the guaranteed accuracy."""
    import pyfixest

    X, noise = generate_data(1_000_000, 2)
    codes = np.random.default_rng(0).integers(0, level_count, len(X))
    X[:, 1] = codes % 9 if fixed_column else X[:, 1]
    frame = peers.build_frame(X, noise / 1000 + codes % 3, g=pl.Series(codes).cast(pl.String))
    pandas_frame = frame.to_pandas().astype({"g": "category"})
    baselines = {
        "pyfixest": lambda: pyfixest.feols("y ~ x1 + x2 | g", pandas_frame, vcov="iid", lean=True).coef()["x1"]
    }
    return Workload(lambda: lw.fit("y ~ x1 + x2 + g", frame).slopes[:1], baselines)


def build_prediction(row_count, column_count, input_format="C"):
    X, y = generate_data(max(row_count, 2000), column_count)
    model = lw.fit(INPUT_FORMATS[input_format](X), y)
    peer_model = LinearRegression().fit(X[: 2 * column_count + 9], y[: 2 * column_count + 9])
    peer_model.intercept_, peer_model.coef_, X = model.intercept, model.slopes, X[:row_count]
    X_new = INPUT_FORMATS[input_format](X)
    baselines = {"scikit-learn": lambda: peer_model.predict(X)}
    return Workload(
        lambda: model.predict(X_new),
        baselines,
        measure_limit_seconds(X.nbytes + 8 * row_count) if row_count > 1 else None,
    )


def build_descent_fit(*, ladder=False):
    X, y = generate_data(1_000_000, 50)
    solver = lw.GradientDescent(alpha=0.01, max_iter=400, tol=0)

    def run_textbook_descent():
        scaled = np.column_stack([np.ones(len(y)), (X - X.mean(axis=0)) / X.std(axis=0)])
        theta = np.zeros(scaled.shape[1])
        for _ in range(400):
            theta -= 0.01 / len(y) * (scaled.T @ (scaled @ theta - y))
        return theta

    if ladder:
        return Workload(
            lambda: lw.ladder(X, y).runs[0].costs,
            {"one descent fit": lambda: lw.fit(X, y, solver=solver).descent.costs},
        )
    return Workload(
        lambda: lw.fit(X, y, solver=solver).descent.theta_scaled,
        {"NumPy loop": run_textbook_descent},
        measure_limit_seconds(X.nbytes, 50**2 * 1e6),
    )


def build_wide_dense_fit():
    X, y = generate_data(24_000, 12_000)
    pipeline = make_pipeline(StandardScaler(), Ridge(0, solver="lsqr", tol=1e-10))
    baselines = {"scaler and Ridge, LSQR": lambda: pipeline.fit(X, y)[1].coef_ / pipeline[0].scale_}
    return Workload(lambda: lw.fit(X, y).slopes, baselines, 60 * measure_limit_seconds(X.nbytes))


def build_sparse_fit(row_count, column_count, entries_per_row):
    rng = np.random.default_rng(0)
    X = sparse.random_array((row_count, column_count), density=entries_per_row / column_count, rng=rng, format="csr")
    y = X @ rng.standard_normal(column_count) + rng.standard_normal(row_count)
    baselines = {"scikit-learn": lambda: LinearRegression(tol=1e-10).fit(X, y).coef_}
    return Workload(lambda: lw.fit(X, y).slopes, baselines)


def build_grouped_fit(group_count, rows_per_group, *, shuffled=False):
    X, y = generate_data(group_count * rows_per_group, 5)
    keys = np.repeat(np.arange(group_count), rows_per_group)
    frame = peers.build_frame(X, y, g=np.random.default_rng(0).permutation(keys) if shuffled else keys)
    expression = polars_ds.lin_reg(*frame.columns[:5], target="y", add_bias=True).alias("coef")

    def fit_polars_ds():
        return np.roll(
            frame.group_by("g").agg(expression).sort("g")["coef"].explode().to_numpy().reshape(-1, 6), 1, axis=1
        )

    return Workload(
        lambda: lw.fit("y", frame, by="g").table()["coef"].to_numpy(),
        {"polars-ds": fit_polars_ds},
        measure_limit_seconds(X.nbytes),
    )


def build_robust_fit(se):
    X, y = generate_data(2_000_000, 10)
    frame = peers.build_frame(X, y)
    report = polars_ds.lin_reg_report(*frame.columns[:10], target="y", add_bias=True, std_err=se)
    baselines = {
        "polars-ds": lambda: peers.move_intercept_first(frame.select(report).to_series().struct.unnest()[:, 2])
    }
    return Workload(lambda: lw.fit("y", frame, se=se).std_err, baselines, 2 * measure_limit_seconds(X.nbytes))


def build_clustered_fit():
    import pyfixest

    X, y = generate_data(2_000_000, 10)
    frame = peers.build_frame(X, y, c=np.random.default_rng(0).integers(0, 5000, len(y)))
    pandas_frame, formula = frame.to_pandas(), f"y ~ {' + '.join(frame.columns[:10])}"
    baselines = {"pyfixest": lambda: pyfixest.feols(formula, pandas_frame, vcov={"CRV1": "c"}, lean=True).se()}
    return Workload(lambda: lw.fit("y", frame, cluster="c").std_err, baselines, 2 * measure_limit_seconds(X.nbytes))


def build_selection():
    X, y = generate_data(200_000, 4)
    pipeline = make_pipeline(StandardScaler(), PolynomialFeatures(include_bias=False), Ridge(0, solver="cholesky"))
    folds = PredefinedSplit(lw.fold_numbers(len(y)))
    search = GridSearchCV(
        pipeline, {"polynomialfeatures__degree": [1, 2, 3, 4]}, cv=folds, scoring="neg_mean_squared_error"
    )
    baselines = {"GridSearchCV": lambda: -search.fit(X, y).cv_results_["mean_test_score"]}
    return Workload(lambda: lw.select(X, y, degree=range(1, 5)).table()["mse"].to_numpy(), baselines)


def build_multi_target_fit():
    X, y = generate_data(1_000_000, 20)
    Y = y[:, None] + np.random.default_rng(0).standard_normal((len(y), 10))
    baselines = {"scikit-learn Ridge": lambda: Ridge(0, solver="cholesky").fit(X, Y).coef_}
    return Workload(lambda: lw.fit(X, Y).coef[:, 1:], baselines, measure_limit_seconds(X.nbytes + Y.nbytes))


WORKLOADS = {
    **{f"5M × 10, {name}": partial(build_dense_fit, 5_000_000, 10, name) for name in INPUT_FORMATS},
    "5M × 10, weights": partial(build_dense_fit, 5_000_000, 10, weighted=True),
    "5M × 10, correlation 0.999999": partial(build_dense_fit, 5_000_000, 10, correlation=0.999999),
    "5M × 10, no noise": partial(build_dense_fit, 5_000_000, 10, noise=0),
    "50M × 1": partial(build_dense_fit, 50_000_000, 1),
    "100k × 20": partial(build_dense_fit, 100_000, 20),
    "1M × 37": partial(build_dense_fit, 1_000_000, 37),
    "500k × 100": partial(build_dense_fit, 500_000, 100),
    "500k × 100, correlation 0.99": partial(build_dense_fit, 500_000, 100, correlation=0.99),
    "500k × 100, correlation 0.999999": partial(build_dense_fit, 500_000, 100, correlation=0.999999),
    "200k × 300": partial(build_dense_fit, 200_000, 300),
    "50k × 1,000": partial(build_dense_fit, 50_000, 1000),
    "20k × 5,000": partial(build_dense_fit, 20_000, 5000),
    "small, 50 × 3": partial(build_small_fit, 50, 3),
    "small, 1,000 × 5": partial(build_small_fit, 1000, 5),
    "small, 10,000 × 20": partial(build_small_fit, 10_000, 20),
    "small, formula on 200 pandas rows": build_small_formula_fit,
    "estimator, 1,000 × 5": partial(build_estimator_fit, 1000, 5),
    "estimator, 5M × 10": partial(build_estimator_fit, 5_000_000, 10),
    "estimator, 500k × 100": partial(build_estimator_fit, 500_000, 100),
    "missing values, 2M × 10": build_missing_values_fit,
    "10 targets, 1M × 20": build_multi_target_fit,
    "poly(., 3), 1M × 6": build_polynomial_fit,
    "category, 2M × 10, 500 text levels": partial(build_category_fit, 2_000_000, 500),
    "category, 2M × 10, 5,000 pandas levels": partial(build_category_fit, 2_000_000, 5000, as_strings=False),
    "category, 1M × 2, 5,000 levels with large effects": partial(build_level_effects_fit, 5000),
    "category, 1M × 2, 2,000 levels that fix a column": partial(build_level_effects_fit, 2000, fixed_column=True),
    "category interaction, 1M × 10, 50 levels": partial(build_category_fit, 1_000_000, 50, "y ~ . + x1:g"),
    "predict, 2M × 10": partial(build_prediction, 2_000_000, 10),
    "predict, 2M × 10, polars": partial(build_prediction, 2_000_000, 10, "polars"),
    "predict, 200k × 300": partial(build_prediction, 200_000, 300),
    "predict, one row": partial(build_prediction, 1, 10),
    "descent, 400 iterations, 1M × 50": build_descent_fit,
    "ladder, 1M × 50": partial(build_descent_fit, ladder=True),
    "wide, dense 24,000 × 12,000": build_wide_dense_fit,
    "sparse 1M × 50,000": partial(build_sparse_fit, 1_000_000, 50_000, 20),
    "sparse 1M × 1,000": partial(build_sparse_fit, 1_000_000, 1000, 10),
    "groups, 10,000 × 200 × 5": partial(build_grouped_fit, 10_000, 200),
    "groups, the same shuffled": partial(build_grouped_fit, 10_000, 200, shuffled=True),
    "groups, 1M × 12 × 5": partial(build_grouped_fit, 1_000_000, 12),
    "HC1, 2M × 10": partial(build_robust_fit, "hc1"),
    "HC3, 2M × 10": partial(build_robust_fit, "hc3"),
    "clustered, 2M × 10": build_clustered_fit,
    "select, degree 1 to 4, 200k × 4": build_selection,
}
