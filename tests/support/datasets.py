"""Test data. Each function that draws random numbers seeds its own generator, or takes the test's."""

import numpy as np
import polars as pl
from scipy import sparse

from tests.support.paths import EXAMPLES_DIRECTORY

TABLE_FORMULAS = [
    "y ~ x + z",
    "y ~ poly(x, 3) + z",
    "y ~ x^2",
    "y ~ x + g",
    "y ~ x * g + z",
    "y ~ g * h + x",
    "y ~ 0 + x + z",
    "y ~ 0 + g + x:g",
    "y ~ x:z + h + log(z)",
]


def create_table(row_count=400, seed=0):
    """Return targets y and y2, features x and z, categories g and h, weights w and cluster labels k."""
    rng = np.random.default_rng(seed)
    x, z = rng.normal(3, 2, row_count), rng.uniform(1, 9, row_count)
    g, h = rng.choice(["a", "b", "c"], row_count), rng.choice(["u", "v"], row_count)
    noise = rng.normal(size=row_count) * (0.5 + z / 4)
    y = 4 + 2 * x - z + 0.3 * x**2 + 3 * (g == "b") - x * (g == "c") + (h == "v") + noise
    extra = {"w": rng.uniform(0.2, 5, row_count), "k": rng.integers(0, 35, row_count)}
    return pl.DataFrame({"y": y, "y2": z - x + rng.normal(size=row_count), "x": x, "z": z, "g": g, "h": h} | extra)


def insert_missing_values(frame, **periods):
    """Set each column in `periods` to null in the rows whose index is 1 modulo its period."""
    row_index = pl.int_range(pl.len())
    return frame.with_columns(
        pl.when(row_index % period != 1).then(pl.col(name)).alias(name) for name, period in periods.items()
    )


def create_incomplete_table(row_count=400):
    """Return `create_table` with missing values and zero weights."""
    frame = create_table(row_count).with_columns(w=pl.col("w") * (pl.int_range(pl.len()) % 29 != 3))
    return insert_missing_values(frame, x=17, g=23, y=31)


def split_frame(frame, *boundaries):
    return [frame[start:stop] for start, stop in zip((0, *boundaries), (*boundaries, len(frame)), strict=True)]


def write_parts(directory, parts, suffix="csv"):
    paths = [directory / f"part{index:02}.{suffix}" for index in range(len(parts))]
    for part, path in zip(parts, paths, strict=True):
        getattr(part, f"write_{suffix}")(path)
    return paths


def create_conditioned_matrix(rng, row_count, column_count, condition_number):
    rotation = np.linalg.qr(rng.normal(size=(column_count, column_count)))[0]
    return (rng.normal(size=(row_count, column_count)) * np.geomspace(1, 1 / condition_number, column_count)) @ rotation


def create_collinear_table_with_many_levels(seed, level_count=260):
    """Return 3,000 rows with nearly collinear integer features x and z, a category g and a target y."""
    rng = np.random.default_rng(seed)
    g, x = np.arange(3000) % level_count, rng.integers(0, 900, 3000)
    z = x + rng.integers(0, 2, 3000)
    return {"x": x, "z": z, "g": [f"s{level:03}" for level in g], "y": x - z + g + rng.integers(0, 5000, 3000)}


def create_integer_arrays():
    """Return a (300, 9) X of integer values below 100, y and weights."""
    rng = np.random.default_rng(0)
    X = rng.integers(0, 100, (300, 9)).astype(float)
    return X, X @ rng.normal(size=9) + 20 * rng.normal(size=300), rng.uniform(0.1, 5, 300)


def create_unscaled_arrays():
    """Return a (200, 3) X whose columns differ in scale by five orders of magnitude, and y."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3)) * [800, 1, 0.01] + [2000, 3, 0]
    return X, X @ [130, -9000, 1e6] + 9e4 + 2e4 * rng.normal(size=200)


def create_mostly_zero_arrays():
    """Return a (3000, 60) X with constant columns and a missing value, y and weights."""
    rng = np.random.default_rng(1)
    x = sparse.random_array((3000, 60), density=0.1, rng=rng).toarray() * np.geomspace(1e-3, 1e3, 60)
    x[:, 5], x[:, 6], x[:, 7] = 0, 2.5, 1e5 + rng.normal(size=3000)
    y = (x - x.mean(axis=0)) / np.maximum(x.std(axis=0), 1e-9) @ rng.normal(size=60) + rng.normal(size=3000)
    x[9, 3], y[11] = np.nan, np.nan
    return x, y, rng.uniform(0, 2, 3000) * (np.arange(3000) != 20)


def create_regression_arrays(row_count=60, column_count=4, dependence=None):
    """Return X, y and weights. `dependence` ("one-hot" or "repeated") appends linearly dependent columns."""
    rng = np.random.default_rng(row_count + column_count)
    X = rng.normal(size=(row_count, column_count)) + 2
    if dependence == "one-hot":
        X = np.column_stack([X, np.eye(3)[np.arange(row_count) % 3]])
    elif dependence == "repeated":
        X = np.column_stack([X, 4 * X[:, 0], np.full(row_count, 7.0), np.zeros(row_count)])
    return X, X @ rng.normal(size=X.shape[1]) + 5 + rng.normal(size=row_count), rng.uniform(0.01, 30, row_count)


def create_formula_table():
    """Return a positive target y, positive features a and b, and categories g and h."""
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "y": rng.normal(size=120) + 9,
            "a": rng.uniform(1, 3, 120),
            "b": rng.uniform(1, 3, 120),
            "g": rng.choice(["p", "q", "r"], 120),
            "h": rng.choice(["u", "v"], 120),
        }
    )


def create_degenerate_groups():
    """Return a table whose groups, in the column `store`, have too few rows, full rank or dependent terms."""
    frame = create_table(60).select("y", "x", "z")
    parts = {
        "empty": frame[:2].with_columns(y=pl.lit(None, pl.Float64)),
        "exactly determined": frame[2:5],
        "full rank": frame[5:25],
        "has constant": frame[25:40].with_columns(z=0.1),
        "one row": frame[40:41],
        "proportional": frame[41:].with_columns(z=2 * pl.col("x")),
    }
    return pl.concat(part.with_columns(store=pl.lit(key)) for key, part in parts.items())


def read_houses():
    return pl.read_csv(EXAMPLES_DIRECTORY / "houses.csv")
