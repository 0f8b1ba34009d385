"""Three sets of columns that span a model, and the transforms between them.

The *user* columns are the terms, level by level: 1, t, t², g[b]. The *internal* columns are those whose moments
are accumulated. Each user column has a *working* column, which is the user column less what earlier columns
span: (t − c)² for t², if 1 and t are in the model. Working columns span the same subspaces in the same order,
and are far better conditioned, so solvers operate on them.
"""

import functools
import itertools
from collections import Counter
from fractions import Fraction

import numpy as np

from leastwise.array_types import IndexArray
from leastwise.design.contrasts import find_reduced_categories, find_reference_level, iter_term_cells
from leastwise.design.internal_columns import Cell, ColumnKey, InternalColumns, Levels
from leastwise.design.model_spec import ModelSpec
from leastwise.design.monomials import Monomial, expand_binomial, get_degree
from leastwise.exceptions import FormulaError
from leastwise.linalg.basis_transform import PatternEntry, TransformPattern

# A column as a combination of the monomials of one cell. Each coefficient multiplies the cofactor at the origin.
Polynomial = dict[Monomial, int | Fraction]


class Basis:
    """`columns` are in solving order, with the targets last. `display_order` lists the terms in the user's order."""

    def __init__(self, spec: ModelSpec, levels: Levels, references: tuple[int, ...]) -> None:
        self.spec, self.levels, self.references = spec, levels, references
        self.internal = InternalColumns(spec, tuple(map(len, levels)))
        self.columns: list[ColumnKey] = []
        self._simple_columns: dict[ColumnKey, int] = {}  # working columns that are one internal column
        self._compound_columns: dict[Cell, list[tuple[int, Polynomial]]] = {}  # the others
        self._user_entries: list[PatternEntry] = []
        self._working_entries: list[PatternEntry] = []

        # Entry 0 is for the intercept, and entry 1 + i for term i.
        names: list[list[str]] = [["Intercept"] * spec.has_intercept] + [[] for _ in spec.terms]
        indices: list[list[int]] = [[self._add_column((), ())] if spec.has_intercept else []] + [[] for _ in spec.terms]
        reduced = find_reduced_categories(spec)
        for index in self._compute_solving_order():
            monomial, _ = self.internal.monomials.split_term(spec.terms[index])
            for name, cell in iter_term_cells(spec, spec.terms[index], reduced[index], levels, references):
                names[1 + index].append(name)
                indices[1 + index].append(self._add_column(monomial, cell))
        self.term_count = len(self.columns)
        for target in range(len(spec.features), len(spec.variables)):
            self._add_column(((target, 1),), ())

        self.term_names = tuple(itertools.chain(*names))
        if len(set(self.term_names)) < len(self.term_names):
            raise FormulaError(
                "duplicate_term_name",
                "Two terms would both be named {name!r}. Rename the column that has that name.",
                name=Counter(self.term_names).most_common(1)[0][0],
            )
        self.display_order = np.array(list(itertools.chain(*indices)), dtype=np.int64)
        # For each of `term_names`, its index in `spec.terms`, or -1 for the intercept.
        self.formula_term_indices = np.repeat(np.arange(-1, len(spec.terms)), list(map(len, names)))
        self.internal_indices = np.array([self.internal.find_column(*key) for key in self.columns], dtype=np.int64)
        self.monomial_indices = self.internal.monomial_indices[self.internal_indices]
        target_columns = np.s_[1 + len(spec.features) : 1 + len(spec.variables)]
        self.feature_columns = np.delete(np.arange(self.internal.size), target_columns)  # the other internal columns
        size = len(self.columns)
        self.working_to_user = TransformPattern(self._user_entries, np.arange(size), size)
        self.internal_to_working = TransformPattern(self._working_entries, self.internal_indices, self.internal.size)

    def _compute_solving_order(self) -> list[int]:
        """Return the formula's order, except that a term precedes those that it helps to condition: x before x²."""
        split_terms = [self.internal.monomials.split_term(term) for term in self.spec.terms]
        indices = {key: index for index, key in enumerate(split_terms)}
        order: dict[int, None] = {}
        if not self.spec.has_intercept and len(self.internal.monomials.parents):  # a category spans the constant
            order |= dict.fromkeys([index for index, (monomial, _) in enumerate(split_terms) if not monomial][:1])
        for index, (monomial, categories) in enumerate(split_terms):
            divisors = ((term.divisor, categories) for term in expand_binomial(monomial))
            order |= dict.fromkeys([*(indices[key] for key in divisors if key in indices), index])
        return list(order)

    def _add_column(self, monomial: Monomial, cell: Cell) -> int:
        column, monomial_indices = len(self.columns), self.internal.monomials.index
        self.columns.append(ColumnKey(monomial, cell))
        cofactors: dict[Monomial, int] = {}
        polynomial: Polynomial = {}
        for divisor, cofactor, coefficient in expand_binomial(monomial):
            cofactors[divisor] = value_index = monomial_indices[cofactor]
            if combination := self._express_in_working(ColumnKey(divisor, cell)):
                self._user_entries += [
                    PatternEntry(row, column, value_index, sign * coefficient) for row, sign in combination.items()
                ]
            else:
                polynomial[divisor] = coefficient
        if not polynomial:
            self._simple_columns[ColumnKey(monomial, cell)] = column
            return column
        polynomial = self._reduce_polynomial(column, polynomial, cofactors)
        self._working_entries += [
            PatternEntry(self.internal.find_column(divisor, cell), column, cofactors[divisor], coefficient)
            for divisor, coefficient in polynomial.items()
        ]
        self._compound_columns.setdefault(cell, []).append((column, polynomial | {monomial: 1}))
        return column

    def _reduce_polynomial(self, column: int, polynomial: Polynomial, cofactors: dict[Monomial, int]) -> Polynomial:
        """Cancel the lowest-degree terms of `polynomial` with earlier compound columns, in exact arithmetic.

        Far from 0, those terms dominate: without the intercept, t and t² would both be nearly constant.
        """
        for earlier, other in self._compound_columns.get(self.columns[column].cell, ()):
            other_monomial, pivot = self.columns[earlier].monomial, min(other, key=get_degree)
            if other_monomial in cofactors and pivot in polynomial:
                multiplier = Fraction(polynomial[pivot]) / other[pivot]
                self._user_entries.append(PatternEntry(earlier, column, cofactors[other_monomial], multiplier))
                difference = {m: polynomial.get(m, 0) - multiplier * other.get(m, 0) for m in polynomial | other}
                polynomial = {m: coefficient for m, coefficient in difference.items() if coefficient}
        return polynomial

    def _express_in_working(self, key: ColumnKey) -> dict[int, int]:
        """Return internal column `key` as a signed sum of earlier working columns, or {} if it isn't one."""
        if key in self._simple_columns:
            return {self._simple_columns[key]: 1}
        monomial, cell = key
        for position, (category, level) in enumerate(cell):
            if level != self.references[category]:
                continue
            # The reference level is the margin less the other levels.
            before, after = cell[:position], cell[position + 1 :]
            others = [
                self._express_in_working(ColumnKey(monomial, (*before, (category, other), *after)))
                for other in range(len(self.levels[category]))
                if other != level
            ]
            if all(others) and (total := self._express_in_working(ColumnKey(monomial, before + after))):
                for row, sign in itertools.chain(*(other.items() for other in others)):
                    total[row] = total.get(row, 0) - sign
                return total
        for category in range(0 if cell else len(self.levels)):  # the margin is the sum of all levels
            keys = [ColumnKey(monomial, ((category, level),)) for level in range(len(self.levels[category]))]
            if all(level_key in self._simple_columns for level_key in keys):
                return {self._simple_columns[level_key]: 1 for level_key in keys}
        return {}

    @functools.cached_property
    def internal_to_user(self) -> TransformPattern:
        """Each user column's binomial expansion, without a detour through other terms."""
        entries = [
            PatternEntry(
                self.internal.find_column(divisor, cell), column, self.internal.monomials.index[cofactor], count
            )
            for column, (monomial, cell) in enumerate(self.columns)
            for divisor, cofactor, count in expand_binomial(monomial)
        ]
        return TransformPattern(entries, self.internal_indices, self.internal.size)

    @functools.cached_property
    def derivatives(self) -> IndexArray:
        """Rows of (internal column, the column of its derivative, variable, exponent), for each variable in it."""
        find_column = self.internal.find_column
        entries = {
            (find_column(monomial, cell), find_column(divisor, cell), cofactor[0][0], exponent)
            for full_monomial, cell in self.columns
            for monomial in (full_monomial, *(term.divisor for term in expand_binomial(full_monomial)))
            for divisor, cofactor, exponent in expand_binomial(monomial)
            if get_degree(cofactor) == 1
        }
        return np.array(sorted(entries), dtype=np.int64).reshape(-1, 4)


@functools.lru_cache(maxsize=8)
def get_basis(spec: ModelSpec, levels: Levels, references: tuple[int, ...] | None = None) -> Basis:
    """`references` are the reference levels' indices; by default, those that `spec` selects."""
    if references is None:
        references = tuple(map(find_reference_level, spec.categories, levels))
    return Basis(spec, levels, references)
