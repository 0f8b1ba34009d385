"""Records the passes and solves of a fit, with the backend and precision that each one used."""

import itertools
from typing import NamedTuple

from leastwise.backends import get_backend
from leastwise.fitting import outliers, precision
from leastwise.inference.robust import estimate
from leastwise.linalg.double_double import DoubleDouble


class _Call(NamedTuple):
    label: str
    row_count: int | None = None  # None unless the call accumulates rows


class FitTrace:
    """Spies on every later fit in this process. The calls and their results are unchanged."""

    def __init__(self, monkeypatch):
        self._calls, self._monkeypatch = [], monkeypatch
        for name in ("numpy", "numba"):
            self._spy_on_backend(name)
        for module in (precision, outliers):
            self._spy_on_solver(module)
        self._spy_on_function(precision, "refine_solutions", "refinement")
        self._spy_on_function(estimate, "compute_extended_sandwich", "extended sandwich")

    def _spy_on_backend(self, name):
        accumulate = get_backend(name).accumulate

        def record_call(variables, weights, is_skipped, request):
            sums = accumulate(variables, weights, is_skipped, request)
            # The type of the result, because a backend can exceed the requested precision.
            is_extended = isinstance(sums.gram if request.with_gram else sums.grouped_sums[0], DoubleDouble)
            self._calls.append(_Call(f"{name} {'extended' if is_extended else 'float64'}", len(is_skipped)))
            return sums

        self._monkeypatch.setattr(get_backend(name), "accumulate", record_call)

    def _spy_on_solver(self, module):
        solve_normal_equation = module.solve_normal_equation

        def record_call(system, *arguments):
            self._calls.append(_Call(f"{system.precision.name.lower()} solve"))
            return solve_normal_equation(system, *arguments)

        self._monkeypatch.setattr(module, "solve_normal_equation", record_call)

    def _spy_on_function(self, module, name, label):
        function = getattr(module, name)

        def record_call(*arguments):
            self._calls.append(_Call(label))
            return function(*arguments)

        self._monkeypatch.setattr(module, name, record_call)

    def get_steps(self, row_count):
        """Return the steps so far, such as ["numpy float64 pass", "float64 solve", "refinement"].

        Consecutive blocks that add up to `row_count` rows are a "pass". Any fewer rows are a "sample".
        """
        steps = []
        for label, calls in itertools.groupby(self._calls, lambda call: call.label):
            row_counts = [call.row_count for call in calls]
            if row_counts[0] is None:
                steps += [label] * len(row_counts)
            else:
                pass_count, sample_row_count = divmod(sum(row_counts), row_count)
                steps += [f"{label} sample"] * (sample_row_count > 0) + [f"{label} pass"] * pass_count
        return steps
