"""From the exact solution of an ungrouped fit to the results that the options ask for."""

from dataclasses import replace

import numpy as np

from leastwise.array_types import BoolArray, IndexArray
from leastwise.exceptions import DataError, SingularError
from leastwise.fitting import notes
from leastwise.fitting.result_builder import build_predictor, build_result, summarize_problem
from leastwise.inference.fit_result import FitResult, MomentStore
from leastwise.messages import Message
from leastwise.moments.problem import SolvedProblem
from leastwise.options import Options
from leastwise.solvers.evaluation import replace_coefficients
from leastwise.solvers.iterative import solve_iteratively
from leastwise.solvers.minimum_norm import solve_minimum_norm
from leastwise.solvers.nnls import solve_nonnegative
from leastwise.solvers.quadratic import ExplicitQuadratic
from leastwise.solvers.scaling import build_scaled_quadratic
from leastwise.solvers.solution import Solution


def find_searched_terms(solved: SolvedProblem) -> tuple[BoolArray, IndexArray]:
    """Return which terms an iterative solver works on, in the user's order, and their columns."""
    order = solved.problem.basis.display_order
    is_searched = solved.factorization.is_kept[order]
    return is_searched, order[is_searched]


def build_quadratic(solved: SolvedProblem, target: int, options: Options) -> ExplicitQuadratic:
    """Return the cost over the independent terms, in the user's order."""
    (minimum, maximum), (_, columns) = solved.problem.compute_column_ranges(), find_searched_terms(solved)
    ranges = (maximum - minimum)[columns]
    return build_scaled_quadratic(solved.problem.system, solved.solutions[target], columns, ranges, options)


def _run_iterative_solver(solved: SolvedProblem, exact: Solution, options: Options) -> Solution:
    problem, (is_searched, columns) = solved.problem, find_searched_terms(solved)
    quadratic, coefficients = build_quadratic(solved, exact.target, options), np.zeros(problem.system.term_count)
    outcome = solve_iteratively(quadratic, options, is_searched)
    units = problem.system.compute_coefficient_units(exact.target)
    coefficients[columns] = quadratic.scaling.unscale(outcome.theta) / units[columns]
    solver_notes = outcome.notes
    if options.iteration.scale == "none":
        bounds = (bound[problem.basis.display_order] for bound in problem.compute_column_ranges())
        solver_notes += notes.describe_unscaled_features(problem.basis.term_names, *bounds)
    solution = replace_coefficients(problem.system, exact, coefficients, options.ridge)
    return replace(solution, history=outcome.history, notes=tuple(solver_notes))


def _apply_options(solved: SolvedProblem, exact: Solution, options: Options) -> Solution:
    system, solution = solved.problem.system, exact
    if options.positive:
        return solve_nonnegative(system, exact, options.ridge)
    if options.is_iterative:
        solution = _run_iterative_solver(solved, exact, options)
    elif exact.rss == 0:  # rounding error in place of a 0 would have an infinite t
        is_zero = np.abs(exact.coefficients) <= exact.errors.coefficients
        solution = replace(exact, coefficients=np.where(is_zero, 0.0, exact.coefficients))
    if options.singular.startswith("pinv") and not exact.is_estimated.all():
        exclude_intercept = options.singular == "pinv-slopes" and system.has_intercept
        solution = solve_minimum_norm(system, solution, exclude_intercept=exclude_intercept)
    return solution


def _describe_result(result: FitResult, solved: SolvedProblem, relations: dict[str, str]) -> list[Message]:
    options, totals, messages = result.options, result.totals, []
    is_saturated = bool(relations) and totals.df_residual == 0
    if is_saturated:
        messages.append(notes.describe_too_many_terms(len(result.term_names), int(totals.row_count)))
    if not result.notes:  # a solver's own note states its distance from the minimum
        messages += notes.describe_accuracy(float(totals.digits), 8 if options.is_iterative else 10)
    if relations and not is_saturated:
        messages.append(notes.describe_dependence(relations, options))
    elif result.dropped_terms:
        messages.append(notes.describe_dropped_terms(list(relations)))
    return [
        *messages,
        *result.notes,
        *notes.describe_multicollinearity(solved, result.estimates.vif),
        *notes.describe_residuals(result),
        *notes.describe_options(options),
        *notes.describe_levels(result.spec, result.predictor.levels),
    ]


@np.errstate(all="ignore")  # an undefined statistic is NaN
def build_single_results(solved: SolvedProblem, options: Options, store: MomentStore) -> list[FitResult]:
    """Return a result for each target, with classical standard errors."""
    problem, relations, results = solved.problem, notes.format_relations(solved), []
    if relations and options.singular == "error":
        row_count = int(problem.system.row_count)
        if solved.factorization.is_kept.sum() == row_count:
            raise SingularError.from_message(notes.describe_too_many_terms(problem.system.term_count, row_count))
        raise SingularError.from_message(notes.describe_dependence(relations, options))
    for exact in solved.solutions:
        solution = _apply_options(solved, exact, options)
        summary, predictor = summarize_problem(problem, exact.target), build_predictor(problem, solution)
        result = build_result(summary, solution, predictor, options, store)
        if np.count_nonzero(np.isfinite(result.estimates.coef)) < np.count_nonzero(solution.is_estimated):
            raise DataError(
                "coefficient_overflow",
                "The coefficients overflow float64. Bring the columns' units closer together, or lower the degree.",
            )
        if relations and not solution.is_estimated.all():
            result = replace(result, dropped_terms=relations)
        messages = _describe_result(result, solved, relations)
        results.append(replace(result, notes=tuple(messages)) if messages else result)
    return results
