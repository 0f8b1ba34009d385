"""scikit-learn's own checks and tests, run from the installed package on the leastwise estimators."""

import inspect

import pytest
from sklearn.linear_model.tests import test_base as upstream
from sklearn.utils import estimator_checks

from leastwise.sklearn import GradientDescentRegressor, LinearRegression

ESTIMATORS = [LinearRegression(), LinearRegression(positive=True), GradientDescentRegressor()]
EXCLUDED_TESTS = {
    "test_inplace_data_preprocessing",  # expects X to be overwritten
    "test_array_api_move_estimator_to",  # scikit-learn skips it too, outside its experimental array API mode
}
UPSTREAM_TESTS = {
    name: test
    for name, test in vars(upstream).items()
    if name.startswith("test_") and name not in EXCLUDED_TESTS and "LinearRegression(" in inspect.getsource(test)
}


def remove_case_marks(test):
    """Return `test` without marks on its cases: scikit-learn marks some sparse ones xfail for its own class."""

    def strip_marks(mark):
        names, cases = mark.args
        return pytest.mark.parametrize(
            names, [pytest.param(*case.values) if hasattr(case, "marks") else case for case in cases]
        ).mark

    test.pytestmark = [
        strip_marks(mark) if mark.name == "parametrize" else mark for mark in getattr(test, "pytestmark", [])
    ]
    return test


globals().update({name: remove_case_marks(test) for name, test in UPSTREAM_TESTS.items()})


@pytest.fixture(autouse=True)
def substitute_estimator(monkeypatch):
    monkeypatch.setattr(upstream, "LinearRegression", LinearRegression)


@pytest.fixture(params=[0, 42])
def global_random_seed(request):
    return request.param


def test_upstream_tests_are_found_and_use_leastwise_estimator(monkeypatch):
    assert len(UPSTREAM_TESTS) >= 14
    monkeypatch.setattr(LinearRegression, "fit", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        UPSTREAM_TESTS["test_linear_regression"]()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_check_estimator_passes(estimator):
    results = estimator_checks.check_estimator(estimator)
    assert len(results) > 50
    assert {result["check_name"] for result in results if result["status"] != "passed"} <= {"check_array_api_input"}


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_check_column_names_consistency_passes(estimator):
    estimator_checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)
