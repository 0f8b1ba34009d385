"""The specification of a model: its terms, column roles and fitted transforms."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import msgspec

from leastwise.data.source import ColumnKind, ColumnRequest, ParseOptions
from leastwise.formula.expressions import Expression, Name, format_variable, get_column_names, quote_name
from leastwise.formula.factors import Category, Factor, Power, Term, format_factor

MISSING_LEVEL = "(missing)"


class ModelSpec(msgspec.Struct, frozen=True, kw_only=True, dict=True, cache_hash=True):
    targets: tuple[Expression, ...]
    terms: tuple[Term, ...]
    has_intercept: bool
    inputs: tuple[tuple[str, ColumnKind], ...]  # the columns that the terms read, in the order of an array's columns
    weights_column: str | None = None
    cluster_column: str | None = None
    group_key: Category | None = None
    group_kind: ColumnKind = "text"
    imputed_means: tuple[tuple[str, float], ...] | None = None  # by column; None unless missing values are imputed
    parse_options: ParseOptions = ParseOptions()

    def iter_factors(self) -> Iterator[Factor]:
        return (factor for term in self.terms for factor in term)

    @cached_property
    def features(self) -> tuple[Expression, ...]:
        """The numeric variables in the terms."""
        return tuple(dict.fromkeys(factor.variable for factor in self.iter_factors() if isinstance(factor, Power)))

    @cached_property
    def variables(self) -> tuple[Expression, ...]:
        return self.features + self.targets

    @cached_property
    def categories(self) -> tuple[Category, ...]:
        return tuple(dict.fromkeys(factor for factor in self.iter_factors() if isinstance(factor, Category)))

    @cached_property
    def keys(self) -> tuple[Category, ...]:
        """Everything that has levels: the categories, then the group key."""
        return self.categories if self.group_key is None else (*self.categories, self.group_key)

    @cached_property
    def variable_columns(self) -> tuple[str, ...] | None:
        """The variables' column names. None if any variable is computed or imputed."""
        names = tuple(variable.name for variable in self.variables if isinstance(variable, Name))
        return names if len(names) == len(self.variables) and self.imputed_means is None else None

    @cached_property
    def is_plain_matrix(self) -> bool:
        """Whether each term is one untransformed numeric column, and there are no groups."""
        is_linear = all(len(term) == 1 and isinstance(term[0], Power) and term[0].exponent == 1 for term in self.terms)
        return is_linear and self.variable_columns is not None and self.group_key is None

    @cached_property
    def input_names(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.inputs)

    @cached_property
    def target_labels(self) -> tuple[str, ...]:
        return tuple(map(format_variable, self.targets))

    @cached_property
    def formula(self) -> str:
        text_columns = {Name(name) for name, kind in self.inputs if kind == "text"}
        terms = [":".join(format_factor(f, is_text=f.variable in text_columns) for f in term) for term in self.terms]
        right = " + ".join((terms or ["1"]) if self.has_intercept else ["0", *terms])
        targets = ", ".join(format_variable(target, quote_name) for target in self.targets)
        return f"{targets if len(self.targets) == 1 else f'cbind({targets})'} ~ {right}"

    def _build_request(
        self, variables: Sequence[Expression], weights_column: str | None = None, cluster_column: str | None = None
    ) -> ColumnRequest:
        computed_keys = [key.variable for key in self.keys if not isinstance(key.variable, Name)]
        numbers = [name for variable in (*variables, *computed_keys) for name in get_column_names(variable)]
        numbers += [] if weights_column is None else [weights_column]
        labels = [key.variable.name for key in self.keys if isinstance(key.variable, Name)]
        labels += [] if cluster_column is None else [cluster_column]
        kinds: dict[str, ColumnKind] = {}
        if self.group_key is not None and isinstance(self.group_key.variable, Name):
            kinds[self.group_key.variable.name] = self.group_kind
        kinds |= {name: kind for name, kind in self.inputs if name in labels}
        return ColumnRequest(
            tuple(dict.fromkeys(numbers)), tuple(dict.fromkeys(labels)), label_kinds=tuple(kinds.items())
        )

    @cached_property
    def fit_request(self) -> ColumnRequest:
        return self._build_request(self.variables, self.weights_column, self.cluster_column)

    @cached_property
    def predict_request(self) -> ColumnRequest:
        return self._build_request(self.features)

    def replace(self, **fields: object) -> "ModelSpec":
        return msgspec.structs.replace(self, **fields)

    def select_target(self, index: int) -> "ModelSpec":
        return self if len(self.targets) == 1 else self.replace(targets=(self.targets[index],))

    def select_terms(self, terms: tuple[Term, ...]) -> "ModelSpec":
        """Return the specification with `terms`, less the inputs that those don't read."""
        used = {name for term in terms for factor in term for name in get_column_names(factor.variable)}
        return self.replace(terms=terms, inputs=tuple(entry for entry in self.inputs if entry[0] in used))
