"""A solution at coefficients other than the exact minimum."""

from dataclasses import replace

import numpy as np

from leastwise.array_types import FloatArray
from leastwise.linalg.double_double import compute_quadratic_forms, match_precision
from leastwise.solvers.error_bounds import compute_relative_errors
from leastwise.solvers.gram_system import GramSystem
from leastwise.solvers.solution import Solution


def replace_coefficients(system: GramSystem, exact: Solution, coefficients: FloatArray, ridge: float) -> Solution:
    """Return `exact` moved to `coefficients`, with the RSS and the errors there."""
    step = np.zeros((len(system.scales), 1))
    step[: system.term_count, 0] = exact.coefficients - coefficients
    relation = exact.relation + system.to_user.multiply(match_precision(step, exact.relation))
    errors = exact.errors.coefficients + np.abs(step[: system.term_count, 0])
    targets = slice(exact.target, exact.target + 1)
    relative_error = compute_relative_errors(system, exact.coefficients[:, None], errors[:, None], targets)[..., 0]
    # Away from a penalized minimum, the RSS can be smaller than at it.
    rss = np.maximum(compute_quadratic_forms(system.gram, relation)[..., 0], 0.0 if ridge else exact.rss)
    return replace(
        exact,
        coefficients=coefficients,
        relation=relation,
        rss=np.asarray(rss),
        errors=exact.errors._replace(coefficients=errors, relative=relative_error),
    )
