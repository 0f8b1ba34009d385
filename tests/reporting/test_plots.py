"""The data and labels of the matplotlib figures."""

import io
import subprocess
import sys
from datetime import date, timedelta
from xml.etree import ElementTree

import matplotlib
import numpy as np
import polars as pl
import pytest
from matplotlib.font_manager import fontManager
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import leastwise as lw
from tests.support.datasets import read_houses

HOUSES = read_houses()


def get_line_data(figure):
    return [line.get_xydata() for line in figure.axes[0].lines]


@pytest.fixture(scope="module")
def descent_model():
    return lw.fit("price ~ area + bedrooms", HOUSES, solver="descent", alpha=0.3, max_iter=25, tol=0)


@pytest.fixture(scope="module")
def special_character_model():
    table = HOUSES.rename({"area": "面积", "age": "$a_{ $", "bedrooms": "<b>\x1b"})
    return lw.fit("price", table)


def test_plot_cost_shows_descent_costs(descent_model):
    assert_array_equal(get_line_data(descent_model.plot_cost())[0].T, [range(26), descent_model.descent.costs])


def test_plot_contours_shows_textbook_path_and_minimum(descent_model):
    X, y = HOUSES.select("area", "bedrooms").to_numpy(), HOUSES["price"].to_numpy()
    X = np.column_stack([np.ones(len(y)), (X - X.mean(axis=0)) / X.std(axis=0)])
    thetas = [np.zeros(3)]
    for _ in range(25):
        thetas.append(thetas[-1] - 0.3 * X.T @ (X @ thetas[-1] - y) / len(y))
    path, *_, minimum = get_line_data(descent_model.plot_contours("bedrooms", "Intercept"))
    assert_allclose(path, np.array(thetas)[:, [2, 0]], rtol=1e-9)
    assert_allclose(minimum[0], np.linalg.lstsq(X, y)[0][[2, 0]], rtol=1e-9)


def test_plot_ladder_diverging_rate_keeps_axis_limits():
    ladder = lw.ladder("price ~ area", HOUSES, alphas=(0.1, 1e200))
    figure = ladder.plot()
    figure.savefig(io.BytesIO(), format="png")
    axes, costs = figure.axes[0], ladder.runs[0].costs
    lower_limit, upper_limit = axes.get_ylim()
    assert axes.get_yscale() == "log"
    assert costs[-1] / 2 < lower_limit < costs[-1] < costs[0] < upper_limit < 100 * costs[0]
    assert [text.get_text() for text in figure.legends[0].texts][1] == "α = 1e200, diverged"


def test_plot_fit_one_input_shows_data_points():
    model = lw.fit("price ~ poly(age, 2)", HOUSES)
    points, curve = get_line_data(model.plot_fit(HOUSES))
    assert_allclose(points, HOUSES.select("age", "price").to_numpy())
    assert_allclose(curve[:, 1], model.predict(pl.DataFrame({"age": curve[:, 0]})))


def test_plot_fit_holds_other_inputs_at_median_or_mode():
    model = lw.fit("price ~ area + age * district", HOUSES)
    _, curve = get_line_data(model.plot_fit(HOUSES, "age"))
    typical = {"area": HOUSES["area"].median(), "district": HOUSES["district"].mode().min()}
    assert_allclose(curve[:, 1], model.predict(pl.DataFrame({"age": curve[:, 0], **typical})))


def test_plot_fit_date_input_has_date_labels():
    table = pl.DataFrame({"day": [date(2024, 1, 1) + timedelta(n) for n in range(60)], "y": np.arange(60) % 7})
    axis = lw.fit("y ~ day", table).plot_fit(table).axes[0].xaxis
    assert "2024-" in axis.get_ticklabels()[2].get_text()


def test_plot_qq_sampled_has_exact_tails_and_close_center():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(50_000, 1)), rng.standard_t(4, 50_000)
    model = lw.fit(X, y)
    residuals = np.sort(y - model.predict(X))
    residuals /= np.sqrt(np.mean(residuals**2))
    quantiles, values = get_line_data(model.plot_qq(X, y))[0].T
    assert len(values) < 2000
    assert_allclose(values[[0, 9, -10, -1]], residuals[[0, 9, -10, -1]])
    assert quantiles[-1] == pytest.approx(stats.norm.isf(0.5 / 50_000))
    assert np.abs(np.searchsorted(residuals, values) / 50_000 - stats.norm.cdf(quantiles)).max() < 0.04


def test_savefig_svg_keeps_names_as_text(special_character_model, tmp_path):
    special_character_model.plot_coefficients().savefig(tmp_path / "a.svg")
    texts = set(ElementTree.parse(tmp_path / "a.svg").getroot().itertext())
    assert {"面积", "$a_{ $", "<b>\\x1b"} <= texts
    assert matplotlib.rcParams["text.parse_math"]
    assert matplotlib.rcParams["svg.fonttype"] == "path"


@pytest.mark.filterwarnings("error")
def test_repr_png_has_chinese_glyphs(special_character_model):
    if not any(font.name.startswith("Noto Sans CJK") for font in fontManager.ttflist):
        pytest.skip("Noto Sans CJK isn't installed")
    assert special_character_model.plot_coefficients()._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "draw", "expected_message"),
    [
        ({}, lambda model: model.plot_cost(), "solver.{1,2}descent"),
        ({}, lambda model: model.plot_contours("area", "aera"), "no coefficient 'aera'"),
        ({}, lambda model: model.plot_contours("area", "area"), "two different"),
        ({}, lambda model: model.plot_fit(HOUSES, "district"), "Choose from area"),
        ({}, lambda model: model.plot_influence(HOUSES.head(50)), "aren't those"),
        ({"ridge": 1.0}, lambda model: model.plot_influence(HOUSES), "ordinary least squares"),
    ],
)
def test_plot_unavailable_raises_with_reason(options, draw, expected_message):
    with pytest.raises(lw.LeastwiseError, match=expected_message):
        draw(lw.fit("price ~ area + district", HOUSES, **options))


def test_plotting_libraries_are_imported_lazily():
    script = """
import sys, leastwise, leastwise.cli
assert not {"matplotlib", "jinja2", "uniplot"} & set(sys.modules)
leastwise.fit([[1], [2], [4]], [1, 3, 4]).plot_coefficients()
assert "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
