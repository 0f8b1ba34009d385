"""Weighted least squares and its inference, in exact rational arithmetic. It shares no code with the package."""

import math
import re
from fractions import Fraction

import numpy as np
from flint import fmpq, fmpq_mat


def to_rational(value):
    return fmpq(*Fraction(value).as_integer_ratio())


def evaluate_term(name, table, row):
    """Return the value in `row` of the term called `name`, such as `Intercept`, `t^2` or `g[b]:x`."""
    value = fmpq(1)
    for factor in [] if name == "Intercept" else name.split(":"):
        column, level, exponent = re.fullmatch(r"(?:C\()?(\w+)\)?(?:\[(.*)\])?(?:\^(\d+))?", factor).groups()
        cell = table[column][row].item()
        value *= int(str(cell) == level) if level is not None else to_rational(cell) ** int(exponent or 1)
    return value


def build_design(term_names, table):
    return [[evaluate_term(name, table, row) for name in term_names] for row in range(len(table["y"]))]


def scale_rows(rows, factors):
    return fmpq_mat([[value * factor for value in row] for row, factor in zip(rows, factors, strict=True)])


class ExactFit:
    """`covariance` is "classical", "hc0" to "hc3", or "cluster" for the column `k`. Weights are in `w`, if any."""

    def __init__(self, term_names, table, covariance="classical"):
        self.term_names, self.rows = term_names, build_design(term_names, table)
        row_count, term_count = len(self.rows), len(term_names)
        weights = [to_rational(w) for w in table["w"].tolist()] if "w" in table else [fmpq(1)] * row_count
        design, weighted = fmpq_mat(self.rows), scale_rows(self.rows, weights)
        target = fmpq_mat([[to_rational(value)] for value in table["y"].tolist()])
        bread = (weighted.transpose() * design).inv()
        self.exact_coef = bread * (weighted.transpose() * target)
        self.residuals = (target - design * self.exact_coef).entries()
        self.df = self.df_residual = row_count - term_count
        self.rss = sum(w * e * e for w, e in zip(weights, self.residuals, strict=True))
        self.weights, self.bread = weights, bread
        if covariance == "classical":
            self.covariance = bread * (self.rss / self.df_residual)
            return
        scores = scale_rows(self.rows, [w * e for w, e in zip(weights, self.residuals, strict=True)])
        if covariance == "cluster":
            clusters = np.unique(table["k"])
            scores = fmpq_mat((table["k"] == clusters[:, None]).astype(int).tolist()) * scores
            self.df = len(clusters) - 1
            meat = scores.transpose() * scores * fmpq(len(clusters) * (row_count - 1), self.df * self.df_residual)
        else:
            exponent = {"hc2": 1, "hc3": 2}.get(covariance, 0)
            # Rounded to 50 digits, or each row would add its own denominator to the sum.
            inflation = [round_rational((1 - h) ** -exponent) for h in self.compute_leverages()] if exponent else None
            inflated = scale_rows(scores.tolist(), inflation) if inflation else scores
            meat = scores.transpose() * inflated * (fmpq(row_count, self.df_residual) if covariance == "hc1" else 1)
        self.covariance = bread * meat * bread

    def compute_leverages(self):
        products = (fmpq_mat(self.rows) * self.bread).tolist()
        return [
            weight * sum(a * b for a, b in zip(row, product, strict=True))
            for row, product, weight in zip(self.rows, products, self.weights, strict=True)
        ]

    def compute_studentized_residuals(self):
        values = []
        for residual, weight, leverage in zip(self.residuals, self.weights, self.compute_leverages(), strict=True):
            share = weight * residual**2 / (1 - leverage)
            values.append(
                math.copysign(float(share * (self.df_residual - 1) / (self.rss - share)) ** 0.5, float(residual))
            )
        return np.array(values)

    @property
    def coef(self):
        return np.array([float(value) for value in self.exact_coef.entries()])

    @property
    def std_err(self):
        return np.array([float(self.covariance[index, index]) for index in range(len(self.term_names))]) ** 0.5

    @property
    def residual_sd(self):
        return float(self.rss / self.df_residual) ** 0.5

    def compute_f(self, columns):
        """Return the Wald F statistic for the hypothesis that `columns` are all 0."""
        values = fmpq_mat([[self.exact_coef[index, 0]] for index in columns])
        covariance = fmpq_mat([[self.covariance[i, j] for j in columns] for i in columns])
        return float((values.transpose() * covariance.solve(values))[0, 0]) / len(columns)

    def predict_with_std_err(self, row):
        vector = fmpq_mat([self.rows[row]])
        return float((vector * self.exact_coef)[0, 0]), float(
            (vector * self.covariance * vector.transpose())[0, 0]
        ) ** 0.5


def round_rational(value):
    return fmpq((value * 10**50).floor(), 10**50)
