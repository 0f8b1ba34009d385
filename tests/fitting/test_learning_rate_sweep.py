import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from tests.support.datasets import create_unscaled_arrays
from tests.support.oracles import run_textbook_descent


def test_ladder_statuses_and_costs_match_textbook_descent():
    X, y = create_unscaled_arrays()
    ladder = lw.ladder(X, y)
    assert [run.status for run in ladder.runs] == ["slow"] * 2 + ["converged"] * 3 + ["diverged"] * 2
    assert ladder.best_alpha == 1
    for run in ladder.runs:
        assert_allclose(run.costs, run_textbook_descent(X, y, run.alpha, len(run.costs) - 1)[1], rtol=1e-9)
    assert ladder.to_dict()["normal_equation"]["cost"] == pytest.approx(lw.fit(X, y).cost)
