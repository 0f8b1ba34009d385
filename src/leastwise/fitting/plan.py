"""The plan of a fit: the origin, backend and precision that all of its passes share."""

import enum
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from leastwise.backends import BackendName
from leastwise.data.block import Block
from leastwise.data.source import Source
from leastwise.design.model_spec import ModelSpec
from leastwise.design.monomials import get_monomials
from leastwise.linalg.double_double import Precision
from leastwise.messages import Message
from leastwise.moments.accumulator import MomentAccumulator
from leastwise.moments.input_error import InputError
from leastwise.moments.origin import Origin
from leastwise.options import Options

OriginKind = Literal["sample", "mean", "median", "zero", "per_group"]


class Dataset(NamedTuple):
    """A source, with the model to fit on it and the notes from binding the two."""

    spec: ModelSpec
    source: Source
    notes: tuple[Message, ...] = ()


class PrecisionLevel(enum.IntEnum):
    """What must be in extended precision. Each level includes the ones before it."""

    FLOAT64 = 0
    EXTENDED_SUMS = 1
    EXTENDED_SOLVE = 2
    EXTENDED_RESIDUALS = 3


def choose_backend(spec: ModelSpec, source: Source, precision: Precision) -> BackendName:
    """Choose Numba if the work repays loading it. The choice depends only on the data, as the result's bits do."""
    column_count, is_extended = len(get_monomials(spec).all), precision is Precision.EXTENDED
    if source.nonzero_count is not None and not spec.is_plain_matrix:  # the sparse kernel computes no products
        return "numpy"
    if source.is_in_memory:  # a program often fits again, with Numba already loaded
        return "numba" if source.row_count * column_count >= (1 << 17 if is_extended else 1 << 19) else "numpy"
    if is_extended:
        nanoseconds_per_row = column_count * (40 + column_count / 5)
    else:
        nanoseconds_per_row = 2 * (column_count - len(spec.variables)) + 15 * column_count * len(spec.categories)
    if spec.group_key is not None:
        nanoseconds_per_row *= column_count / 2
    return "numba" if source.row_count * nanoseconds_per_row > 6e8 else "numpy"


@dataclass(frozen=True, kw_only=True)
class FitPlan:
    spec: ModelSpec
    source: Source
    options: Options
    sample: Block  # a few hundred rows
    input_error: InputError
    origin: Origin
    origin_history: tuple[OriginKind, ...] = ("sample",)  # the last entry is the kind of `origin`
    level: PrecisionLevel = PrecisionLevel.FLOAT64
    backend: BackendName | None = None  # None lets `choose_backend` decide

    @cached_property
    def accumulator(self) -> MomentAccumulator:
        spec, options, origin = self.spec, self.options, self.origin
        precision = Precision.FLOAT64 if self.level is PrecisionLevel.FLOAT64 else Precision.EXTENDED
        backend = self.backend or choose_backend(spec, self.source, precision)
        if self.source.nonzero_count is not None and backend == "numba":  # a shift would fill in the zeros
            is_target = np.arange(len(spec.variables)) >= len(spec.features)
            origin, precision = origin._replace(shifts=origin.shifts * is_target), Precision.EXTENDED
        needs_ranges = options.solver == "descent" and options.iteration.scale in ("range", "none")
        return MomentAccumulator(
            spec=spec,
            origin=origin,
            input_error=self.input_error,
            precision=precision,
            backend=backend,
            allow_missing=options.missing != "error",
            track_product_ranges=needs_ranges and not spec.is_plain_matrix,
            per_group_origin=self.origin_history[-1] == "per_group",
        )

    def with_origin(self, kind: OriginKind, origin: Origin) -> "FitPlan":
        """Return the plan for another pass, about `origin` and with extended sums."""
        level = max(self.level, PrecisionLevel.EXTENDED_SUMS)
        return replace(self, origin=origin, origin_history=(*self.origin_history, kind), level=level)
