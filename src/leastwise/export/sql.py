"""A model as a SQL query that returns the values of `predict`, and NULL where that gives NaN or raises."""

import itertools
import re
from collections.abc import Sequence
from typing import Literal

import numpy as np

from leastwise.array_types import FloatArray
from leastwise.design.internal_columns import InternalColumns
from leastwise.design.model_spec import MISSING_LEVEL
from leastwise.exceptions import ModelError, OptionError
from leastwise.formula.expressions import Call, Expression, Name, Number, Operation
from leastwise.formula.factors import Category
from leastwise.formula.inverse import get_inverse_steps
from leastwise.inference.fit_result import FitResult
from leastwise.inference.prediction import CONSTRAINT_TOLERANCE
from leastwise.options import TargetScale, require_choice

Dialect = Literal["duckdb", "postgres", "sqlite", "spark"]

_MAX_GROUPS = 10_000
_DOUBLE_TYPES = {"duckdb": "DOUBLE", "postgres": "DOUBLE PRECISION", "sqlite": "REAL", "spark": "DOUBLE"}
_TEXT_TYPES = {"duckdb": "VARCHAR", "postgres": "TEXT", "sqlite": "TEXT", "spark": "STRING"}
_EPOCH_DAYS = {
    "duckdb": "(EPOCH_US({0}) / 864e8)",
    "postgres": "(CAST(EXTRACT(EPOCH FROM {0}) AS DOUBLE PRECISION) / 864e2)",
    "sqlite": "((STRFTIME('%s', {0}) + (STRFTIME('%f', {0}) - STRFTIME('%S', {0}))) / 864e2)",
    "spark": "(UNIX_DATE(CAST({0} AS DATE)) + (HOUR({0}) * 36e2 + MINUTE({0}) * 6e1 + SECOND({0})) / 864e2)",
}
# Guarded, because some databases abort the whole query at one value outside a function's domain.
_FUNCTIONS = {
    "sqrt": "CASE WHEN {0} >= 0 THEN SQRT({0}) END",
    "log": "CASE WHEN {0} > 0 THEN LN({0}) END",
    "log2": "CASE WHEN {0} > 0 THEN LN({0}) / 6.931471805599453e-1 END",
    "log10": "CASE WHEN {0} > 0 THEN LN({0}) / 2.302585092994046e0 END",
    "log1p": ("CASE WHEN ABS({0}) < 1e-5 THEN {0} * (1 - {0} * (5e-1 - {0} / 3e0)) WHEN {0} > -1 THEN LN(1 + {0}) END"),
    "exp": "CASE WHEN {0} < -700 THEN 0e0 WHEN {0} < 709 THEN EXP({0}) END",
    "abs": "ABS({0})",
    "sin": "SIN({0})",
    "cos": "COS({0})",
    "negative": "(-{0})",
}
_POWER = "CASE WHEN {0} > 0 OR ({0} = 0 AND {1} >= 0) OR ({0} < 0 AND {1} = FLOOR({1})) THEN POWER({0}, {1}) END"
_OPERATIONS = {"^": _POWER, "/": "({0} / NULLIF({1}, 0))"} | {op: f"({{0}} {op} {{1}})" for op in "+-*"}
_INVERSES = {
    "log": _FUNCTIONS["exp"],
    "log2": _FUNCTIONS["exp"].format("({0} * 6.931471805599453e-1)"),
    "log10": _FUNCTIONS["exp"].format("({0} * 2.302585092994046e0)"),
    "log1p": f"{_FUNCTIONS['exp']} - 1",
    "exp": _FUNCTIONS["log"],
    "sqrt": "CASE WHEN {0} > 0 THEN POWER({0}, 2) WHEN {0} <= 0 THEN 0e0 END",
    "negative": _FUNCTIONS["negative"],
} | {operator: _OPERATIONS[inverse] for operator, inverse in zip("+-*/", "-+/*", strict=True)}
_BOOLEAN_TO_NUMBER = "CASE WHEN {0} THEN 1 WHEN NOT {0} THEN 0 END"
_NUMBER_PATTERN = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?(e[+-]?[0-9]+)?")
_MAX_EXPRESSION_LENGTH = 1 << 20  # of one variable: guards repeat their argument, so nesting multiplies


def _format_literal(value: float) -> str:
    """Return `value` with an exponent, which makes it a double and not a decimal."""
    sql = np.format_float_scientific(value, trim="-", exp_digits=1).replace("e+", "e")
    return f"({sql})" if sql.startswith("-") else sql


def _join_operands(operands: Sequence[str], separator: str = " + ") -> str:
    """Join `operands` in parenthesized batches, because databases limit an expression's depth."""
    while len(operands) > 50:
        operands = [f"({separator.join(operands[index : index + 50])})" for index in range(0, len(operands), 50)]
    return separator.join(operands)


class _ExpressionBuilder:
    def __init__(self, result: FitResult, dialect: Dialect) -> None:
        self.result, self.dialect = result, dialect
        spec, predictor = result.spec, result.predictor
        self.input_kinds, self.imputed_means = dict(spec.inputs), dict(spec.imputed_means or ())
        self.has_boolean_group_keys = result.group_keys is not None and set(result.group_keys) <= {"true", "false"}
        self.internal_columns = InternalColumns(spec.replace(targets=()), tuple(map(len, predictor.levels)))
        self.scales = self.internal_columns.monomials.evaluate(predictor.origin.scales)
        self.feature_expressions = [self._format_expression(feature) for feature in spec.features]
        self.shifted_features: list[str] = []  # the features minus their shifts, for the current group

    def _format_column(self, name: str) -> str:
        # Qualified, or SQLite would read an unknown name as a string literal.
        return f"t.{_quote_identifier(name, self.dialect)}"

    def _format_numeric_column(self, name: str) -> str:
        """Return column `name` as a double, with NULL for a missing value."""
        sql, kind, double_type = self._format_column(name), self.input_kinds.get(name), _DOUBLE_TYPES[self.dialect]
        if self.dialect == "sqlite":  # it imports an empty cell as '', which it would cast to 0
            sql = f"NULLIF({sql}, '')"
        if kind in ("date", "boolean"):
            sql = (_EPOCH_DAYS[self.dialect] if kind == "date" else _BOOLEAN_TO_NUMBER).format(sql)
        sql = f"CAST({sql} AS {double_type})"
        if name in self.imputed_means and self.dialect != "sqlite":  # which has no NaN
            sql = f"NULLIF({sql}, CAST('NaN' AS {double_type}))"
        return sql

    def _format_expression(self, expression: Expression) -> str:
        match expression:
            case Name(name) if name in self.imputed_means:
                return f"COALESCE({self._format_numeric_column(name)}, {_format_literal(self.imputed_means[name])})"
            case Name(name):
                return self._format_numeric_column(name)
            case Number(value):
                return _format_literal(value)
            case Call("missing", Name(name)):
                return f"CASE WHEN {self._format_numeric_column(name)} IS NULL THEN 1e0 ELSE 0e0 END"
            case Call(function, argument):
                sql = _FUNCTIONS[function].format(self._format_expression(argument))
            case Operation(operator, left, right):
                sql = _OPERATIONS[operator].format(self._format_expression(left), self._format_expression(right))
        if len(sql) > _MAX_EXPRESSION_LENGTH:
            raise ModelError(
                "sql_term_too_deep",
                "A term nests too many functions to be written as SQL. Compute it as a column first.",
            )
        return sql

    def _format_level_condition(self, category: Category, level: str) -> str:
        from sqlglot import exp

        variable = category.variable
        if not isinstance(variable, Name):
            return f"{self._format_expression(variable)} = {_format_literal(float(level))}"
        column = self._format_column(variable.name)
        sql = f"CAST({column} AS {_TEXT_TYPES[self.dialect]})"
        is_group_key = category is self.result.spec.group_key
        if level == MISSING_LEVEL and self.result.spec.imputed_means is not None and not is_group_key:
            return f"COALESCE({sql}, '{MISSING_LEVEL}') = '{MISSING_LEVEL}'"
        if self.input_kinds.get(variable.name) == "boolean":
            return column if level == "true" else f"NOT {column}"
        if is_group_key and self.has_boolean_group_keys:  # SQLite stores these as 1 and 0
            return f"{sql} IN ('{level}', '{int(level == 'true')}')"
        if category.is_numeric and _NUMBER_PATTERN.fullmatch(level):
            return f"{column} = {level}"
        return f"{sql} = {exp.Literal.string(level).sql(self.dialect)}"

    def _format_monomials(
        self, monomial_indices: Sequence[int], coefficients: FloatArray, *, require_all_inputs: bool, absolute: bool
    ) -> list[str]:
        addends = []
        for index, coefficient in zip(monomial_indices, coefficients * self.scales[monomial_indices], strict=True):
            powers = self.internal_columns.monomials.all[index]
            factors = [self.shifted_features[variable] for variable, power in powers for _ in range(power)]
            # A missing value must give NULL even at a coefficient of 0.
            if coefficient or (require_all_inputs and len(factors) == 1):
                product = " * ".join([_format_literal(coefficient), *factors])
                addends.append(f"ABS({product})" if absolute else product)
        return addends

    def _format_linear_combination(
        self, vector: FloatArray, *, require_all_inputs: bool = False, absolute: bool = False
    ) -> str:
        """Return Σ `vector` × internal column or, with `absolute`, the sum of the products' absolute values.

        With `require_all_inputs`, every input is read, so that a missing value or an unseen level gives NULL.
        """
        spec, levels = self.result.spec, self.result.predictor.levels
        offsets, families = self.internal_columns.family_offsets, self.internal_columns.monomials.families
        addends = self._format_monomials(
            list(families[0].monomials), vector[: offsets[1]], require_all_inputs=require_all_inputs, absolute=absolute
        )
        for (categories, monomial_indices), start, end in zip(families[1:], offsets[1:], offsets[2:], strict=False):
            branches = []
            cells = itertools.product(*(levels[index] for index in categories))
            for cell, coefficients in zip(cells, vector[start:end].reshape(-1, len(monomial_indices)), strict=True):
                cell_addends = self._format_monomials(
                    list(monomial_indices), coefficients, require_all_inputs=False, absolute=absolute
                )
                if cell_addends or require_all_inputs:
                    condition = " AND ".join(
                        self._format_level_condition(spec.categories[index], level)
                        for index, level in zip(categories, cell, strict=True)
                    )
                    branches.append(f"WHEN {condition} THEN {_join_operands(cell_addends) or '0e0'}")
            if branches:
                addends.append("\n      ".join(["CASE", *branches, "END" if require_all_inputs else "ELSE 0e0 END"]))
        return _join_operands(addends, "\n    + ") or "0e0"

    def _format_group_prediction(self, coefficients: FloatArray, group: int) -> str:
        origin = self.result.predictor.origin
        shifts = origin.shifts[group] if origin.is_per_group else origin.shifts
        self.shifted_features = [
            f"({feature} - {_format_literal(shift)})" if shift else feature
            for feature, shift in zip(self.feature_expressions, shifts, strict=True)
        ]
        sql = self._format_linear_combination(coefficients, require_all_inputs=True)
        constraints = self.result.predictor.constraints
        if constraints is None or not (in_group := constraints.groups == group).any():
            return sql
        conditions = [
            f"ABS({self._format_linear_combination(vector)}) <= {_format_literal(tolerance)} "
            f"+ {_format_literal(CONSTRAINT_TOLERANCE)} * ({self._format_linear_combination(vector, absolute=True)})"
            for vector, tolerance in zip(constraints.vectors[in_group], constraints.tolerances[in_group], strict=True)
        ]
        return f"CASE WHEN {_join_operands(conditions, ' AND ')}\n  THEN {sql} END"

    def format_prediction(self) -> str:
        result, coefficients = self.result, self.result.predictor.fold_offset()
        if result.group_keys is None or result.spec.group_key is None:
            return self._format_group_prediction(coefficients, 0)
        if len(result.group_keys) > _MAX_GROUPS:
            raise ModelError(
                "too_many_groups_for_sql",
                "SQL export supports at most {limit:,} groups, and this model has {group_count:,}. Export the "
                "coefficients with [[table()|'leastwise show MODEL -o coefficients.parquet']], and join to that table.",
                limit=_MAX_GROUPS,
                group_count=len(result.group_keys),
            )
        branches = [
            f"WHEN {self._format_level_condition(result.spec.group_key, key)} THEN "
            f"{'NULL' if np.isnan(row[0]) else self._format_group_prediction(row, index)}"
            for index, (key, row) in enumerate(zip(result.group_keys, coefficients, strict=True))
        ]
        return "\n  ".join(["CASE", *branches, "END"])


def _quote_identifier(name: str, dialect: Dialect) -> str:
    from sqlglot import exp  # deferred: only SQL export needs it

    return exp.Identifier(this=name, quoted=True).sql(dialect)


def _format_prediction_on_scale(result: FitResult, dialect: Dialect, target_scale: TargetScale) -> str:
    sql = _ExpressionBuilder(result, dialect).format_prediction()
    for operation, operand in get_inverse_steps(result.spec.targets[0]) if target_scale == "original" else ():
        sql = _INVERSES[operation].format(f"({sql})", _format_literal(operand))
    return sql


def to_sql(
    results: Sequence[FitResult],
    prediction_names: Sequence[str],
    dialect: Dialect,
    table: str,
    target_scale: TargetScale,
) -> str:
    """Return a SELECT with a column for each of `prediction_names`. Dots in `table` separate a schema from a name."""
    require_choice("dialect", dialect, Dialect)
    require_choice("target_scale", target_scale, TargetScale)
    if not isinstance(table, str) or not all(table.split(".")):
        raise OptionError(
            "invalid_table_name",
            "[[table]] must be a name such as 'sales' or 'shop.sales', not {value}.",
            value=repr(table),
        )
    columns = [
        f"  {_format_prediction_on_scale(result, dialect, target_scale)}\n  AS {_quote_identifier(name, dialect)}"
        for result, name in zip(results, prediction_names, strict=True)
    ]
    table_name = ".".join(_quote_identifier(part, dialect) for part in table.split("."))
    return "SELECT t.*,\n" + ",\n".join(columns) + f"\nFROM {table_name} AS t"
