"""The cost J as a function of the scaled coefficients, with the path of gradient descent over it, for plots."""

from typing import NamedTuple

from leastwise.array_types import FloatArray
from leastwise.fitting.single_fit import build_quadratic, find_searched_terms
from leastwise.inference.fit_result import FitResult
from leastwise.parallel import single_threaded_blas
from leastwise.solvers.iterative import trace_gradient_descent


class CostSurface(NamedTuple):
    """J(θ) = minimum_cost + ½ (θ − minimizer)ᵀ hessian (θ − minimizer), over the independent terms."""

    term_names: list[str]
    hessian: FloatArray
    minimizer: FloatArray
    minimum_cost: float
    path: FloatArray | None  # (iterates, terms), if the fit used gradient descent


def compute_cost_surface(result: FitResult) -> CostSurface:
    """The path is recomputed, because a model stores only the costs along it."""
    solved, target = result.get_solved("A plot of the cost surface")
    is_searched, path = find_searched_terms(solved)[0], None
    with single_threaded_blas():
        quadratic = build_quadratic(solved, target, result.options)
        if result.descent is not None:
            path = trace_gradient_descent(quadratic, result.options.iteration, is_searched, keep_path=True).thetas
    return CostSurface(
        term_names=[name for name, searched in zip(result.term_names, is_searched, strict=True) if searched],
        hessian=quadratic.matrix,
        minimizer=quadratic.minimizer,
        minimum_cost=quadratic.minimum_cost,
        path=path,
    )
