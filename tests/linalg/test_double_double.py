from fractions import Fraction

import numpy as np

from leastwise.linalg.double_double import DoubleDouble


def test_matmul_double_double_matches_rational_product():
    rng = np.random.default_rng(7)
    a, b = (
        DoubleDouble(hi, hi * 1e-17 * rng.normal(size=hi.shape))
        for hi in (rng.normal(size=(3, 500)), rng.normal(size=(500, 2)))
    )
    to_fractions = np.vectorize(Fraction, otypes=[object])
    fractions = [to_fractions(x.hi) + to_fractions(x.lo) for x in (a, b, a @ b)]
    assert np.abs(fractions[0] @ fractions[1] - fractions[2]).max() < 500 * 1e-32
