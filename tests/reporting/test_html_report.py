import html
import re
import shutil

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import sync_playwright
from scipy import sparse

import leastwise as lw
from tests.support.datasets import read_houses

HOUSES = read_houses()
FORMULA = "price ~ area + age + district"


@pytest.fixture
def render_report_text(tmp_path):
    """Return a function that writes a report, checks its size and returns its visible text."""

    def render(model, data, **options):
        model.report(data, tmp_path / "report.html", **options)
        assert (tmp_path / "report.html").stat().st_size < 2_000_000
        return html.unescape(re.sub(r"<[^>]*>", " ", (tmp_path / "report.html").read_text("utf-8")))

    return render


def find_cautions(model, data, path):
    """Return the HTML of each finding that the report marks as a caution."""
    model.report(data, path)
    return re.findall(r'<div class="finding [^"]+">(.*?)</div>', path.read_text("utf-8"), re.DOTALL)


def test_findings_caution_only_for_violated_assumption(tmp_path):
    rng = np.random.default_rng(3)
    x, noise = rng.uniform(1, 5, 400), rng.normal(size=400)
    for y, test_names in [(x + noise, []), (x + noise * x, ["Breusch-Pagan"]), (x**2 + noise, ["RESET"])]:
        table = pl.DataFrame({"x": x, "y": y})
        cautions = find_cautions(lw.fit("y ~ x", table), table, tmp_path / "report.html")
        assert len(cautions) == len(test_names)
        assert all(name in caution for name, caution in zip(test_names, cautions, strict=True))


def test_report_large_file_is_sampled_and_names_outlier_line(render_report_text, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=150_000)
    y = x + rng.normal(size=len(x))
    x[123_456], y[123_456] = 500, -500
    pl.DataFrame({"x": x, "y": y}).write_csv(path := tmp_path / "big.csv")
    text = render_report_text(lw.fit("y ~ x", path), path)
    assert "The most influential is big.csv, line 123458" in text
    assert "random sample of 1,500 of the 150,000 rows" in text
    assert str(tmp_path) not in text


def test_report_many_long_names_stays_within_size_limit(render_report_text):
    values = np.random.default_rng(0).normal(size=(1600, 260))
    table = pl.DataFrame(values, ["y", *(f"{'<&>' * 1000}{index}" for index in range(259))])
    assert "and 60 more terms" in render_report_text(lw.fit("y", table), table)


@pytest.mark.parametrize(
    ("options", "training_rows", "report_rows", "expected_text"),
    [
        ({"ridge": 2.0}, HOUSES, HOUSES, "defined for ordinary least squares"),
        ({"solver": "descent", "max_iter": 3}, HOUSES, HOUSES, "Cost over 3 "),
        ({}, HOUSES, HOUSES.with_columns(pl.col("price").reverse()), "These aren't the rows"),
        ({}, *[HOUSES.head(3)] * 2, "as many coefficients as rows"),
        ({}, *[HOUSES.with_columns(price=pl.col("area") * 0.1)] * 2, "reproduces price exactly"),
        ({}, *[HOUSES.with_columns(price=7)] * 2, "the same in every row"),
        ({}, *[HOUSES.with_columns(HOUSES["district"].clone().scatter(0, "singleton"))] * 2, "1 row of leverage 1"),
    ],
    ids=["ridge", "descent", "other rows", "saturated", "perfect", "constant", "leverage one"],
)
def test_report_degenerate_fit_states_cause(
    render_report_text, options, training_rows, report_rows, expected_text, recwarn
):
    text = render_report_text(lw.fit(FORMULA, training_rows, **options), report_rows)
    assert expected_text in text
    assert ("These aren't the rows" in text) == (training_rows is not report_rows)
    assert not re.search(r"\b(nan|None)\b", text)
    assert all(warning.category is lw.LeastwiseWarning for warning in recwarn)


def test_report_model_without_moments_is_written(render_report_text, tmp_path):
    lw.fit(FORMULA, HOUSES).save(tmp_path / "model.json", moments=False)
    assert "saved without its moments" in render_report_text(lw.load(tmp_path / "model.json"), HOUSES)
    rng = np.random.default_rng(0)
    X, y = sparse.random_array((300, 20_000), density=0.001, rng=rng).tocsr(), rng.normal(size=300)
    text = render_report_text(lw.fit(X, y, ridge=1000.0), X, y=y)
    assert "more terms" in text
    assert "These aren't the rows" not in text


def test_report_in_browser_escapes_names_and_fetches_nothing(tmp_path):
    browser_path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if browser_path is None:
        pytest.skip("Chromium isn't on the PATH")
    names = {"area": "<script>", "age": "$x_{ in $", "bedrooms": "卧室", "price": "</title>房价"}
    table = HOUSES.rename(names).with_columns(pl.col("district").replace("hills", '</svg><img src="x.png">'))
    lw.fit("`</title>房价`", table, solver="descent").report(table, path := tmp_path / "report.html")
    errors, requests = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser_path).new_page()
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", errors.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert page.title() == "A linear model of </title>房价"
        assert page.locator("script, img").count() == 0
        assert page.locator("figure > svg").count() == 6
        for selector in ("td", "svg text"):
            assert {"<script>", "$x_{ in $", "卧室"} <= set(page.locator(selector).all_text_contents())
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert errors == []
    assert requests == [path.as_uri()]
