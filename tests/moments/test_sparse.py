import numpy as np
from numpy.testing import assert_allclose
from scipy import sparse

import leastwise as lw
from tests.support.datasets import create_mostly_zero_arrays


def test_fit_sparse_moments_match_dense():
    x, y, weights = (np.concatenate([part] * 4) for part in create_mostly_zero_arrays())
    x[:, 20] = x[:, 18] + x[:, 19]
    expected, model = lw.fit(x, y, weights=weights), lw.fit(sparse.csc_array(x), y, weights=weights)
    assert list(model.dropped_terms) == ["x6", "x7", "x21"]
    assert_allclose([model.coef, model.std_err], [expected.coef, expected.std_err], rtol=1e-9)
    robust_errors = [lw.fit(convert(x), y, se="hc3").std_err for convert in (np.array, sparse.csr_array)]
    assert_allclose(*robust_errors, rtol=1e-7)
