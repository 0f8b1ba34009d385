"""Linear regression that is fast, right to 13 digits, and says what is wrong with a model."""

import importlib
from typing import TYPE_CHECKING, Any

from leastwise.exceptions import (
    ConvergenceError,
    DataError,
    FormulaError,
    LeastwiseError,
    LeastwiseWarning,
    MissingExtraError,
    ModelError,
    OptionError,
    OutputError,
    SingularError,
)

if TYPE_CHECKING:
    from leastwise.api import (
        GradientDescent,
        GroupModels,
        Ladder,
        Model,
        Selection,
        TargetModels,
        fit,
        fold_numbers,
        ladder,
        load,
        merge,
        scan,
        select,
    )

__version__ = "0.2.0"

__all__ = [
    "ConvergenceError",
    "DataError",
    "FormulaError",
    "GradientDescent",
    "GroupModels",
    "Ladder",
    "LeastwiseError",
    "LeastwiseWarning",
    "MissingExtraError",
    "Model",
    "ModelError",
    "OptionError",
    "OutputError",
    "Selection",
    "SingularError",
    "TargetModels",
    "fit",
    "fold_numbers",
    "ladder",
    "load",
    "merge",
    "scan",
    "select",
]


def __getattr__(name: str) -> Any:
    """Import the API on first use, so that the command can configure the process before NumPy and polars load."""
    if name not in __all__:
        raise AttributeError(f"module 'leastwise' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module("leastwise.api"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
