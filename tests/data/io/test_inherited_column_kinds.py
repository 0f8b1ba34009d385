"""A later file's column is read as the kind that the model was fitted on."""

import math

import pytest

import leastwise as lw


@pytest.mark.parametrize("new_levels", [["1.0", "-"], ["T", "F"], ["2027/1/4"], ["1,234"]])
def test_predict_text_category_in_new_file_stays_text(write_file, new_levels):
    levels = ["1.0", "-", "T", "F", "2027/1/4", "1,234", "a", "b", "c"]
    model = lw.fit("x ~ g", write_file("g,x\n" + "".join(f'"{g}",{index}\n' for index, g in enumerate(levels)) * 2))
    path = write_file("g,x\n" + "".join(f'"{g}",{levels.index(g)}\n' for g in new_levels), "new.csv")
    assert model.predict(path) == pytest.approx([levels.index(g) for g in new_levels], abs=1e-12)
    assert model.update(path).terms == model.terms


def test_predict_numeric_category_in_new_file_keeps_levels_and_missing(write_file):
    model = lw.fit("y ~ C(g)", write_file("g,y\n" + "1.0,1\n2.0,2\nother,5\n" * 2))
    predictions = model.predict(write_file("g,z\n1.0,0\nother,0\nother,0\n?,0\n", "new.csv"))
    assert predictions == pytest.approx([1, 5, 5, math.nan], nan_ok=True)


def test_predict_text_group_keys_like_booleans_stay_text(tmp_path):
    (tmp_path / "new.csv").write_text("S\nT\nF\n")
    models = lw.fit("y ~ 1", {"s": ["T", "F", "X"], "y": [1.0, 2, 3]}, by="s")
    assert models.predict(tmp_path / "new.csv").tolist() == [1, 2]
