"""A fit does its work once."""

import numpy as np
from numpy.testing import assert_allclose

import leastwise as lw
from tests.support import exact
from tests.support.spies import FitTrace


def test_fit_three_targets_with_hc1_solves_once(monkeypatch, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.integers(-1000, 1000, (600, 4)).astype(float)
    Y = X @ rng.integers(1, 5, (4, 3)) + rng.integers(-2000, 2000, (600, 3))
    trace = FitTrace(monkeypatch)
    models = lw.fit(X, Y, se="hc1")
    expected_steps = ["numpy float64 pass", "float64 solve", *["numpy float64 pass"] * 3]  # then one for each sandwich
    assert trace.get_steps(600) == expected_steps
    assert_allclose(models.std_err, [exact.compute_robust_std_err(X, y, "hc1") for y in Y.T], rtol=1e-10)

    models.save(tmp_path / "model.json")
    for model in models.values():
        _ = str(model), model.cov, model.term_tests(), model.predict_interval(X)
    assert trace.get_steps(600) == expected_steps
