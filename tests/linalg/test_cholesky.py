import numpy as np
import statsmodels.api as sm
from numpy.testing import assert_allclose

import leastwise as lw


def test_factorization_1301_features_matches_inverse():
    """The matrix is large enough to be factorized recursively."""
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(2000, 1301)), rng.normal(size=2000)
    design, model = sm.add_constant(x), lw.fit(x, y)
    inverse = np.linalg.inv(design.T @ design)
    assert_allclose(model.coef, inverse @ (y @ design), atol=1e-11)
    assert_allclose(model.std_err, inverse.diagonal() ** 0.5 * model.residual_sd, rtol=1e-10)
