"""scikit-learn estimators, usable by changing one import."""

from importlib.util import find_spec

from leastwise.exceptions import MissingExtraError

if find_spec("sklearn") is None:
    raise MissingExtraError.for_extra("sklearn", "leastwise.sklearn")

from leastwise.sklearn.estimators import GradientDescentRegressor, LinearRegression

__all__ = ["GradientDescentRegressor", "LinearRegression"]
