"""The products of shifted variables whose moments are accumulated.

Each monomial comes with all of its divisors, so that any shift of the variables can be undone exactly.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np

from leastwise.array_types import IndexArray
from leastwise.design.model_spec import ModelSpec
from leastwise.formula.factors import Category, Power, Term
from leastwise.limits import require_terms
from leastwise.linalg.basis_transform import PatternEntry
from leastwise.linalg.double_double import RealT, assign, match_precision

Monomial = tuple[tuple[int, int], ...]  # (variable, exponent) pairs, sorted by variable


class BinomialTerm(NamedTuple):
    divisor: Monomial
    cofactor: Monomial
    coefficient: int


def expand_binomial(monomial: Monomial) -> Iterator[BinomialTerm]:
    """Yield the terms of the binomial expansion of `monomial` that have a proper divisor, the constant first."""
    for exponents in itertools.product(*(range(exponent + 1) for _, exponent in monomial)):
        parts = [(variable, kept, full - kept) for (variable, full), kept in zip(monomial, exponents, strict=True)]
        if cofactor := tuple((variable, rest) for variable, _, rest in parts if rest):
            divisor = tuple((variable, kept) for variable, kept, _ in parts if kept)
            yield BinomialTerm(divisor, cofactor, math.prod(math.comb(kept + rest, kept) for _, kept, rest in parts))


def get_degree(monomial: Monomial) -> int:
    return sum(exponent for _, exponent in monomial)


def _remove_last_factor(monomial: Monomial) -> Monomial:
    variable, exponent = monomial[-1]
    return monomial[:-1] + (((variable, exponent - 1),) if exponent > 1 else ())


class Family(NamedTuple):
    """The monomials that occur multiplied by the indicators of the cells of `categories`."""

    categories: tuple[int, ...]
    monomials: IndexArray


class FamilyPair(NamedTuple):
    """Two families, whose products are summed in each cell of the union of their categories."""

    left: int
    right: int
    categories: tuple[int, ...]


class Monomials:
    """The constant, the variables, and then the products in order of degree. Family 0 holds them all."""

    def __init__(self, spec: ModelSpec) -> None:
        self._feature_indices = {feature: index for index, feature in enumerate(spec.features)}
        self._category_indices = {category: index for index, category in enumerate(spec.categories)}
        members: dict[tuple[int, ...], set[Monomial]] = {(): set()}
        for monomial, categories in map(self.split_term, spec.terms):
            require_terms(math.prod(exponent + 1 for _, exponent in monomial), "Expanding one interaction")
            members.setdefault(categories, set()).update([monomial], (t.divisor for t in expand_binomial(monomial)))
        products = sorted(
            (m for m in set().union(*members.values()) if get_degree(m) > 1), key=lambda m: (get_degree(m), m)
        )
        self.all: list[Monomial] = [(), *(((index, 1),) for index in range(len(spec.variables))), *products]
        self.index = {monomial: index for index, monomial in enumerate(self.all)}
        require_terms(len(self.all), "The formula")

        self.parents = np.array([self.index[_remove_last_factor(m)] for m in products], dtype=np.int64)
        self.factors = np.array([1 + m[-1][0] for m in products], dtype=np.int64)
        self._counts_by_degree = [len(list(run)) for _, run in itertools.groupby(products, get_degree)]
        self.families = [Family((), np.arange(len(self.all)))] + [
            Family(categories, np.array(sorted(self.index[m] for m in monomials)))
            for categories, monomials in members.items()
            if categories
        ]
        self.pairs = [
            FamilyPair(a, b, tuple(sorted({*self.families[a].categories, *self.families[b].categories})))
            for a, b in itertools.combinations_with_replacement(range(len(self.families)), 2)
        ]

    def split_term(self, term: Term) -> tuple[Monomial, tuple[int, ...]]:
        """Return the monomial of `term` and the indices of its categories."""
        powers = sorted((self._feature_indices[f.variable], f.exponent) for f in term if isinstance(f, Power))
        return tuple(powers), tuple(sorted(self._category_indices[f] for f in term if isinstance(f, Category)))

    def count_family_columns(self, level_counts: Sequence[int]) -> list[int]:
        return [len(f.monomials) * math.prod(level_counts[index] for index in f.categories) for f in self.families]

    def evaluate(self, point: RealT) -> RealT:
        """Return every monomial's value at `point`, whose last axis runs over the variables."""
        values = cast(RealT, match_precision(np.ones((*point.shape[:-1], len(self.all))), point))
        first_product, start = len(self.all) - len(self.parents), 0
        assign(values, (..., slice(1, first_product)), point)
        for count in self._counts_by_degree:
            parents, factors = self.parents[start : start + count], self.factors[start : start + count]
            products = values[..., parents] * values[..., factors]
            assign(values, np.s_[..., first_product + start : first_product + start + count], products)
            start += count
        return values

    @functools.cached_property
    def binomial_entries(self) -> list[PatternEntry]:
        """Every binomial expansion, as entries at (divisor, monomial) whose value is the cofactor."""
        return [
            PatternEntry(self.index[divisor], index, self.index[cofactor], coefficient)
            for index, monomial in enumerate(self.all)
            for divisor, cofactor, coefficient in expand_binomial(monomial)
        ]


@functools.lru_cache(maxsize=16)
def get_monomials(spec: ModelSpec) -> Monomials:
    return Monomials(spec)
