"""Least squares in exact rational arithmetic, as an oracle."""

from fractions import Fraction

import numpy as np
from flint import fmpq, fmpq_mat


def to_rational(value):
    return fmpq(*Fraction(value).as_integer_ratio())


def compute_gram(columns, weights=None):
    """Return the Gram matrix of `columns`, which hold floats or Fractions."""
    matrix = fmpq_mat([[to_rational(value) for value in column] for column in columns])
    if weights is None:
        return matrix * matrix.transpose()
    weighted_columns = [
        [to_rational(value) * to_rational(weight) for value, weight in zip(column, weights, strict=True)]
        for column in columns
    ]
    return matrix * fmpq_mat(weighted_columns).transpose()


def compute_integer_gram(matrix):
    """Return the Gram matrix of an integer-valued `matrix`.

    If the sums could overflow int64, it uses 20-bit limbs, which allows 2**20 rows of values below 2**59.
    """
    integers = np.asfortranarray(matrix).astype(np.int64)
    assert (integers == matrix).all()
    if int(np.abs(integers).max()) ** 2 * len(integers) < 2**63:
        return fmpq_mat(np.einsum("ri,rj->ij", integers, integers).tolist())
    limbs = [integers & 0xFFFFF, (integers >> 20) & 0xFFFFF, integers >> 40]
    total = sum(
        np.einsum("ri,rj->ij", a, b).astype(object) << (20 * (i + j))
        for i, a in enumerate(limbs)
        for j, b in enumerate(limbs)
    )
    return fmpq_mat(total.tolist())


class Solution:
    """The solution for the Gram matrix of the terms and then the target. With `has_intercept`, term 0 is constant."""

    def __init__(self, gram, row_count, has_intercept=True):
        entries, term_count = gram.tolist(), gram.nrows() - 1
        inverse = fmpq_mat([row[:term_count] for row in entries[:term_count]]).inv()
        self.rational_coef = (inverse * fmpq_mat([row[term_count:] for row in entries[:term_count]])).entries()
        self.coef = np.array([float(value) for value in self.rational_coef])
        rss = entries[term_count][term_count] - sum(
            b * row[term_count] for b, row in zip(self.rational_coef, entries, strict=False)
        )
        self.std_err = (
            np.array([float(inverse[i, i] * rss / max(row_count - term_count, 1)) for i in range(term_count)]) ** 0.5
        )
        squares = [entries[i][i] - has_intercept * entries[0][i] ** 2 / entries[0][0] for i in range(term_count)]
        self.term_norms = np.array([float(value) for value in squares]) ** 0.5

    def count_correct_digits(self, coef):
        """Return the number of correct digits in `coef`, on standardised terms, as `Model.digits` is defined."""
        errors = np.array(
            [float(abs(to_rational(a) - b)) for a, b in zip(coef.tolist(), self.rational_coef, strict=True)]
        )
        return -np.log10(max((errors * self.term_norms).max() / np.abs(self.coef * self.term_norms).max(), 1e-17))


def solve_integer_problem(X, y):
    """Return the `Solution` for an intercept and the integer-valued columns of X."""
    return Solution(compute_integer_gram(np.column_stack([np.ones(len(y)), X, y])), len(y))


def compute_robust_std_err(X, y, kind, clusters=None):
    """Return the "hc1", "hc3" or "clustered" standard errors for an intercept and the columns of X."""
    rows = [[to_rational(value) for value in (1, *row)] for row in X.tolist()]
    design, target = fmpq_mat(rows), fmpq_mat([[to_rational(value)] for value in y.tolist()])
    row_count, term_count = design.nrows(), design.ncols()
    projection = design * (design.transpose() * design).inv()  # row i is (X'X)⁻¹ x_i
    residuals = (target - design * (projection.transpose() * target)).entries()
    scores = {}  # for each cluster or row, its contribution to each coefficient's error
    for index, (row, projected, residual) in enumerate(zip(rows, projection.tolist(), residuals, strict=True)):
        if kind == "hc3":
            residual /= 1 - sum(a * b for a, b in zip(row, projected, strict=True))
        key = clusters[index] if kind == "clustered" else index
        scores[key] = scores.get(key, 0) + np.array([value * residual for value in projected])
    correction = {
        "hc1": fmpq(row_count, row_count - term_count),
        "hc3": 1,
        "clustered": fmpq(len(scores) * (row_count - 1), (len(scores) - 1) * (row_count - term_count)),
    }[kind]
    return np.array([float(correction * variance) for variance in sum(score**2 for score in scores.values())]) ** 0.5
