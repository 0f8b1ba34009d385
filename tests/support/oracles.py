"""Independent float64 implementations to compare with."""

import numpy as np
import polars as pl
import statsmodels.api as sm
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler


def build_design_matrix(frame, terms):
    """Return a column for each of `terms`, built from its name alone."""

    def build_factor(name):
        if name == "Intercept":
            return np.ones(len(frame))
        if name.endswith("]"):
            column, level = name[:-1].split("[")
            return (frame[column] == level).to_numpy() * 1.0
        column, _, power = name.partition("^")
        return frame[column].to_numpy() ** int(power or 1)

    return np.column_stack([np.prod([build_factor(name) for name in term.split(":")], axis=0) for term in terms])


def fit_statsmodels(model, frame, weights=None, se="classical", cluster=None):
    """Return the statsmodels fit of the terms that `model` kept, on the usable rows of `frame`."""
    frame = frame.drop_nulls([name for name in frame.columns if name in model.formula or name == cluster])
    frame = frame if weights is None else frame.filter(pl.col(weights) > 0)
    X = build_design_matrix(frame, [term for term in model.terms if term not in model.dropped_terms])
    sqrt_weights = np.ones(len(frame)) if weights is None else np.sqrt(frame[weights].to_numpy())
    ols = sm.OLS(frame["y"].to_numpy() * sqrt_weights, X * sqrt_weights[:, None])
    if cluster:
        return ols.fit("qr", cov_type="cluster", cov_kwds={"groups": frame[cluster].to_numpy()}, use_t=True)
    return ols.fit("qr", cov_type="nonrobust" if se == "classical" else se.upper(), use_t=True)


def fit_scaled_ridge(X, y, alpha, weights=None):
    """Return the intercept and slopes of StandardScaler followed by Ridge, in the units of X."""
    weights = None if weights is None else weights / weights.mean()
    scaler = StandardScaler().fit(X, sample_weight=weights)
    ridge = Ridge(alpha, solver="svd").fit(scaler.transform(X), y, sample_weight=weights)
    slopes = ridge.coef_ / scaler.scale_
    return np.append(ridge.intercept_ - slopes @ scaler.mean_, slopes)


def run_textbook_descent(columns, y, alpha, iteration_count, scale="std", has_intercept=True, weights=None, start=None):
    """Return the final scaled theta, the cost at each iteration and the fitted values of batch gradient descent."""
    weights = np.ones(len(y)) if weights is None else weights / weights.mean()
    mean = np.average(columns, axis=0, weights=weights)
    deviation = np.average((columns - mean) ** 2, axis=0, weights=weights) ** 0.5
    divisor = {
        "std": deviation,
        "sample-std": deviation * (len(y) / (len(y) - 1)) ** 0.5,
        "range": np.ptp(columns, axis=0),
        "none": 1,
    }[scale]
    scaled = (columns - mean * (has_intercept and scale != "none")) / divisor
    scaled = np.column_stack([np.ones(len(y)), scaled]) if has_intercept else scaled
    theta, costs = np.zeros(scaled.shape[1]) if start is None else start, []
    for iteration in range(iteration_count + 1):
        residuals = scaled @ theta - y
        costs.append(weights @ residuals**2 / (2 * len(y)))
        theta = theta - (iteration < iteration_count) * alpha / len(y) * scaled.T @ (weights * residuals)
    return theta, costs, residuals + y
