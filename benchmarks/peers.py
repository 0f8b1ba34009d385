"""Other libraries' fits. Each gets its native input, built outside the timing, and returns [intercept, *slopes]."""

import importlib.util

import numpy as np
import polars as pl
import polars_ds
import polars_ols
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression, Ridge

from benchmarks.harness import Implementation


def get_coefficients(estimator) -> np.ndarray:
    return np.append(estimator.intercept_, estimator.coef_)


def move_intercept_first(values) -> np.ndarray:
    return np.roll(np.asarray(values), 1)


def build_frame(X, y, **extra_columns) -> pl.DataFrame:
    return pl.DataFrame(
        {f"x{index + 1}": np.ascontiguousarray(X[:, index]) for index in range(X.shape[1])} | {"y": y, **extra_columns}
    )


def fit_polars_ds(frame: pl.DataFrame, solver: str, weights: str | None = None) -> np.ndarray:
    feature_names = [name for name in frame.columns if name.startswith("x")]
    expression = polars_ds.lin_reg(*feature_names, target="y", add_bias=True, solver=solver, weights=weights)
    return move_intercept_first(frame.select(expression).item())


def fit_polars_ols(frame: pl.DataFrame, weights: str | None = None) -> np.ndarray:
    feature_names = [name for name in frame.columns if name.startswith("x")]
    settings = polars_ols.OLSKwargs(solve_method="chol", null_policy="drop" if frame["x1"].has_nulls() else "ignore")
    expression = polars_ols.compute_least_squares(
        "y", *feature_names, sample_weights=weights, add_intercept=True, mode="coefficients", ols_kwargs=settings
    )
    return move_intercept_first(list(frame.select(expression).item().values()))


def build_standard_peers(X, y, weights=None) -> dict[str, Implementation]:
    X_with_constant = sm.add_constant(X)
    return {
        "scikit-learn": lambda: get_coefficients(LinearRegression().fit(X, y, weights)),
        "statsmodels": lambda: (
            (sm.OLS(y, X_with_constant) if weights is None else sm.WLS(y, X_with_constant, weights)).fit().params
        ),
    }


def build_array_peers(X, y, weights=None) -> dict[str, Implementation]:
    """The fastest come first, so that the slow ones get fewer runs."""
    frame = build_frame(X, y, **({} if weights is None else {"w": weights}))
    weights_column = None if weights is None else "w"
    peers: dict[str, Implementation] = {
        "polars-ds": lambda: fit_polars_ds(frame, "qr", weights_column),
        "polars-ds, Cholesky": lambda: fit_polars_ds(frame, "cholesky", weights_column),
        "scikit-learn Ridge": lambda: get_coefficients(Ridge(alpha=0, solver="cholesky").fit(X, y, weights)),
        "polars-ols": lambda: fit_polars_ols(frame, weights_column),
    }
    if weights is None and importlib.util.find_spec("sklearnex"):
        from sklearnex.linear_model import LinearRegression as IntelexLinearRegression

        peers["intelex"] = lambda: get_coefficients(IntelexLinearRegression().fit(X, y))
    return peers | {"scikit-learn": lambda: get_coefficients(LinearRegression().fit(X, y, weights))}
