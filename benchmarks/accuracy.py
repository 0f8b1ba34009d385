"""Prints correct digits on NIST's reference sets, given a directory with a case.json and data.csv for each."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression

import leastwise as lw


def format_correct_digits(actual, certified) -> str:
    actual, certified = np.asarray(actual), np.array(list(certified.values()))
    error = (np.abs(actual - certified) / np.where(certified, np.abs(certified), 1)).max()
    return f"{np.floor(10 * np.clip(-np.log10(max(error, 1e-15)), 0, 15)) / 10 + 0.0:.1f}"


print("| Set | leastwise | Its standard errors | scikit-learn | statsmodels |\n|---|--:|--:|--:|--:|")
for path in sorted(Path(sys.argv[1]).glob("*/case.json")):
    case = json.loads(path.read_text())
    table = pd.read_csv(path.with_name("data.csv"), dtype=float, float_precision="round_trip")
    model, expected = lw.fit(case["formula"], path.with_name("data.csv")), case["expected"]
    has_intercept = "Intercept" in model.terms
    powers = (term.partition("^") for term in model.terms[has_intercept:])
    X = np.column_stack([table[name] ** int(power or 1) for name, _, power in powers])
    estimator = LinearRegression(fit_intercept=has_intercept).fit(X, table["y"])
    peer_coefficients = (
        np.append([estimator.intercept_] * has_intercept, estimator.coef_),
        sm.OLS(table["y"], sm.add_constant(X) if has_intercept else X).fit().params,
    )
    cells = [
        path.parent.name.title(),
        format_correct_digits(model.coef, expected["coef"]),
        format_correct_digits(model.std_err, expected["std_err"]),
        *(format_correct_digits(coefficients, expected["coef"]) for coefficients in peer_coefficients),
    ]
    print("|", " | ".join(cells), "|")
