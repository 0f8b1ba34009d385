"""The options of a fit. They are validated once, and saved with the model."""

import difflib
import math
import numbers
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, TypedDict, get_args

import msgspec
import numpy as np

from leastwise.exceptions import OptionError

Singular = Literal["drop", "pinv", "pinv-slopes", "error"]
Missing = Literal["drop", "error", "impute"]
SolverName = Literal["auto", "normal", "descent", "cg"]
StandardErrors = Literal["classical", "hc0", "hc1", "hc2", "hc3"]
Scale = Literal["std", "sample-std", "range", "none"]
Unseen = Literal["error", "missing"]
TargetScale = Literal["formula", "original"]
IntervalKind = Literal["prediction", "confidence"]


def _create_invalid_value_error(name: str, value: object, expected: str) -> OptionError:
    return OptionError(
        "invalid_option_value",
        "{option:option} must be {expected}, not {value}.",
        option=name,
        expected=expected,
        value=repr(value),
    )


def require_choice(name: str, value: object, choices: Any) -> None:
    """`choices` is a Literal type."""
    if not isinstance(value, str) or value not in get_args(choices):
        raise _create_invalid_value_error(name, value, " or ".join(map(repr, get_args(choices))))


def validate_number(
    name: str, value: object, minimum: float = 0.0, *, inclusive: bool = True, below: float = math.inf
) -> float:
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = float(value)
        if (minimum <= number if inclusive else minimum < number) and number < below:
            return number
    lower = f" {'of at least' if inclusive else 'above'} {minimum:g}" if minimum > -math.inf else ""
    upper = f" and below {below:g}" if below < math.inf else ""
    raise _create_invalid_value_error(name, value, f"a finite number{lower}{upper}")


def validate_integer(name: str, value: object, minimum: int = 0) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or not minimum <= int(value) < 2**63:
        raise _create_invalid_value_error(name, value, f"a whole number of at least {minimum}")
    return int(value)


def validate_flag(name: str, value: object, *, default: bool | None = None) -> bool:
    """None means `default`, if there is one."""
    if value is None and default is not None:
        return default
    if not isinstance(value, bool | np.bool_ | numbers.Integral) or value not in (0, 1):
        raise _create_invalid_value_error(name, value, "True or False")
    return bool(value)


def validate_level(level: object) -> float:
    return validate_number("level", level, inclusive=False, below=1.0)


def require_known_options(names: Collection[str], known: Collection[str]) -> None:
    if (unknown := next((name for name in names if name not in known), None)) is not None:
        raise OptionError(
            "unknown_option",
            "There is no option {option!r} here.{suggestion} The options are {known:list 30}.",
            option=unknown,
            suggestion="".join(f" Did you mean {name!r}?" for name in difflib.get_close_matches(unknown, known, n=1)),
            known=sorted(known),
        )


class GradientDescent(msgspec.Struct, frozen=True):
    """Batch gradient descent, as a `solver`.

    alpha: the learning rate; by default 1 / λmax, half the largest stable rate.
    scale: the s of (x − mean) / s. "none" neither centers nor scales.
    start: "zero", "random" (with `seed`), or θ on the scaled features, intercept first.
    max_iter: the maximum number of iterations. With tol=0, exactly that many are run.
    tol: stop at this relative distance from the minimum; by default 1e-9.
    min_decrease: the textbook stopping rule: stop when J decreases by less than this in one iteration.
    """

    alpha: float | None = None
    scale: Scale = "std"
    start: Literal["zero", "random"] | tuple[float, ...] = "zero"
    seed: int | None = None
    max_iter: int | None = None
    tol: float | None = None
    min_decrease: float | None = None

    def __post_init__(self) -> None:
        set_field = msgspec.structs.force_setattr
        require_choice("scale", self.scale, Scale)
        set_field(self, "scale", str(self.scale))
        for name in ("alpha", "tol", "min_decrease"):
            if (value := getattr(self, name)) is not None:
                set_field(self, name, validate_number(name, value, inclusive=name == "tol"))
        for name in ("seed", "max_iter"):
            if (value := getattr(self, name)) is not None:
                set_field(self, name, validate_integer(name, value))
        if isinstance(self.start, str) or not np.ndim(self.start):
            require_choice("start", self.start, Literal["zero", "random"])
        else:
            start = tuple(validate_number("start", v, -math.inf, inclusive=False) for v in np.ravel(self.start))
            set_field(self, "start", start)
        if self.seed is not None and self.start != "random":
            raise OptionError(
                "seed_without_random_start",
                "[[seed]] applies only to a random start. Add [[start=random]], or remove the seed.",
            )
        if self.tol == 0 and self.max_iter is None and self.min_decrease is None:
            raise OptionError(
                "no_stopping_rule", "With [[tol=0]] nothing stops the run. Give the iteration count with [[max_iter]]."
            )


class Options(msgspec.Struct, frozen=True, kw_only=True):
    singular: Singular = "drop"
    missing: Missing = "drop"
    solver: SolverName = "auto"
    iteration: GradientDescent = GradientDescent()  # conjugate gradients use only max_iter and tol
    se: StandardErrors = "classical"
    ridge: float = 0.0
    positive: bool = False
    # The error, relative to its standard deviation, that a feature may carry from a transform upstream.
    feature_error: float = 0.0

    @property
    def is_iterative(self) -> bool:
        return self.solver in ("descent", "cg")

    @property
    def is_ordinary(self) -> bool:
        """Whether the coefficients are unpenalized and unconstrained, as standard errors require."""
        return not (self.ridge or self.positive)


class FitKeywords(TypedDict, total=False):
    """The keywords of `fit`, other than `by` and those for reading files."""

    weights: Any
    intercept: bool
    cluster: Any
    singular: Singular
    missing: Missing
    solver: SolverName | GradientDescent
    se: StandardErrors
    ridge: float | None
    positive: bool
    alpha: float | None
    scale: Scale
    start: Literal["zero", "random"] | Sequence[float]
    seed: int | None
    max_iter: int | None
    tol: float | None
    min_decrease: float | None


FIT_OPTION_NAMES = ("by", *FitKeywords.__annotations__)
ITERATION_OPTION_NAMES = GradientDescent.__struct_fields__
_DEFAULT_OPTIONS = Options()
_CONFLICTS = (
    ("cluster", ("se",), "clustered errors are already robust"),
    ("ridge", ("se", "cluster"), "a ridge fit has no standard errors"),
    ("ridge", ("singular",), "ridge keeps dependent terms"),
    ("positive", ("se", "cluster"), "a constrained fit has no standard errors"),
    ("positive", ("solver", "singular"), "it has its own solver"),
    ("by", ("se", "cluster", "positive", "singular", "solver"), "all groups are solved by the normal equation"),
)


def _parse_iteration_options(solver: object, given: Mapping[str, Any]) -> GradientDescent:
    settings = {name: given[name] for name in ITERATION_OPTION_NAMES if name in given}
    for name in settings:
        if isinstance(solver, GradientDescent):
            raise OptionError(
                "option_outside_solver",
                "Give {option:option} inside GradientDescent(...), or use [[solver=descent]].",
                option=name,
            )
        if solver != "descent" and not (solver == "cg" and name in ("max_iter", "tol")):
            raise OptionError(
                "option_not_for_solver",
                "{option:option} doesn't apply to the {solver!r} solver. Add [[solver=descent]], or remove it.",
                option=name,
                solver=solver,
            )
    return solver if isinstance(solver, GradientDescent) else GradientDescent(**settings)


def parse_options(keywords: Mapping[str, Any]) -> Options:
    """Validate the keywords of `fit`. None means the default. An option that would have no effect is an error."""
    if not keywords:
        return _DEFAULT_OPTIONS
    require_known_options(keywords, FIT_OPTION_NAMES)
    given: dict[str, Any] = {name: str(v) if isinstance(v, str) else v for name, v in keywords.items() if v is not None}
    solver = given.get("solver", "auto")
    solver_name: Any = "descent" if isinstance(solver, GradientDescent) else solver
    require_choice("solver", solver_name, SolverName)
    options = Options(
        singular=given.get("singular", "drop"),
        missing=given.get("missing", "drop"),
        solver=solver_name,
        iteration=_parse_iteration_options(solver, given),
        se=given.get("se", "classical"),
        ridge=validate_number("ridge", given.get("ridge", 0.0)),
        positive=validate_flag("positive", given.get("positive"), default=False),
    )
    for name, choices in (("singular", Singular), ("missing", Missing), ("se", StandardErrors)):
        require_choice(name, getattr(options, name), choices)
    is_used = {
        "se": options.se != "classical",
        "cluster": "cluster" in given,
        "by": "by" in given,
        "ridge": options.ridge > 0,
        "positive": options.positive,
        "singular": options.singular != "drop",
        "solver": options.is_iterative,
    }
    for name, others, reason in _CONFLICTS:
        if is_used[name] and (other := next(filter(is_used.get, others), None)):
            raise OptionError(
                "conflicting_options",
                "{other:option} can't be used with {option:option}: {reason}. Remove one of them.",
                option=name,
                other=other,
                reason=reason,
            )
    return options
