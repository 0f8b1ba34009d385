"""One step of iterative refinement, which costs O(n²) where an extended solve costs thirty float64 solves."""

from dataclasses import replace

import numpy as np

from leastwise.linalg.double_double import concatenate, to_extended, to_float64
from leastwise.solvers.cholesky import CholeskyResult
from leastwise.solvers.error_bounds import compute_coefficient_errors, compute_relative_errors
from leastwise.solvers.gram_system import GramSystem
from leastwise.solvers.solution import SolutionErrors, Status


@np.errstate(all="ignore")
def refine_solutions(system: GramSystem, extended_system: GramSystem, first: CholeskyResult) -> CholeskyResult:
    """Return θ − G⁻¹(Gθ − X'y), with the gradient in extended precision. `first` is the float64 solve of `system`."""
    count, factorization = system.term_count, first.solutions[0].get_factorization()
    relations = to_extended(concatenate([solution.relation for solution in first.solutions], axis=1))
    gradient = extended_system.gram @ relations
    directions = to_float64(factorization.relations)[:count, :count]
    relations[:count] -= directions @ (
        (directions.T @ to_float64(gradient)[:count]) * factorization.whitening[:, None] ** 2
    )
    rss, bounds = to_float64(relations.mT @ gradient).diagonal(), first.bounds.after_refinement()
    coefficients = 0.0 - to_float64(extended_system.to_user.solve(relations))[:count]
    errors = compute_coefficient_errors(factorization.variances, bounds, coefficients)
    relative_errors = compute_relative_errors(system, coefficients, errors)
    is_accurate = (bounds.check_coefficients(relative_errors) & bounds.check_rss(rss))[1].all()
    status = np.array(Status.OK if is_accurate and factorization.is_kept.sum() < system.row_count else first.status)
    solutions = [
        replace(
            solution,
            coefficients=coefficients[:, target],
            relation=to_float64(relations)[:, target, None],
            rss=np.array(rss[target]),
            status=status,
            errors=SolutionErrors(
                errors[:, target],
                relative_errors[..., target],
                bounds.fitted[..., 1, target],
                solution.errors.magnitude,
            ),
        )
        for target, solution in enumerate(first.solutions)
    ]
    return CholeskyResult(solutions, bounds, status)
