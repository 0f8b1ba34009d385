"""Updates and merges count each file once, and refuse what could differ from a refit."""

import shutil

import pytest

import leastwise as lw
from tests.support.assertions import assert_same_model, raises_error
from tests.support.datasets import create_table, insert_missing_values, split_frame, write_parts


def test_update_duplicate_file_is_counted_once(tmp_path):
    first, second = write_parts(tmp_path, split_frame(create_table(), 200))
    copy = shutil.copy(second, tmp_path / "copy.csv")
    expected = lw.fit("y ~ x", create_table())
    assert_same_model(lw.fit("y ~ x", [first, second, first, copy]), expected)
    model = lw.fit("y ~ x", first).update([first, second, copy])
    assert_same_model(model, expected)
    assert_same_model(model.update(str(tmp_path / "*.csv")), expected)


def test_merge_header_only_files_do_not_overlap(write_file):
    models = [
        lw.fit("y ~ x", [write_file(f"x,y\n1,2\n2,{n}\n3,7\n", f"{n}.csv"), write_file("x,y\n", f"none{n}.csv")])
        for n in (3, 4)
    ]
    merged = lw.merge(models)
    assert merged.to_dict()["rows_used"] == 6
    assert merged.update(write_file("x,y\n5,5\n", "none3.csv")).to_dict()["rows_used"] == 7


def test_update_changed_file_raises(tmp_path):
    (path,) = write_parts(tmp_path, [create_table(100)])
    model = lw.fit("y ~ x", path)
    create_table(120).write_csv(path)
    with raises_error(lw.DataError, "file_changed", match=r"part00\.csv"):
        model.update(path)


def test_merge_overlapping_models_raises(tmp_path):
    paths = write_parts(tmp_path, split_frame(create_table(), 100, 200))
    with raises_error(lw.ModelError, "overlapping_models", match=r"part01\.csv"):
        lw.merge([lw.fit("y ~ x", paths[:2]), lw.fit("y ~ x", paths[1:])])
    with raises_error(lw.ModelError, "overlapping_models"):
        lw.merge([lw.fit("y ~ x", create_table())] * 2)


@pytest.mark.parametrize(
    ("formula", "options", "expected_message"),
    [
        ("y ~ x + z", {}, "only the first has k and only the other has z"),
        ("y ~ x + C(k)", {}, "k is a number in one and a category in the other"),
        ("y2 ~ x + k", {}, r"targets differ \(y and y2\)"),
        ("y ~ 0 + x + k", {}, "intercepts differ"),
        ("y ~ x + k", {"weights": "w"}, "weights differ"),
        ("y ~ x + k", {"by": "g"}, "groups differ"),
        ("y ~ x + k", {"ridge": 2}, "ridge options differ"),
    ],
)
def test_merge_incompatible_models_error_names_difference(formula, options, expected_message):
    with raises_error(lw.ModelError, "incompatible_models", match=expected_message):
        lw.merge([lw.fit("y ~ x + k", create_table()), lw.fit(formula, create_table(seed=1), **options)])


@pytest.mark.parametrize(
    ("options", "with_moments", "cause"),
    [
        ({"se": "hc1"}, True, "robust"),
        ({"cluster": "k"}, True, "clustered"),
        ({"missing": "impute"}, True, "imputed"),
        ({}, False, "moments=False"),
    ],
)
def test_update_and_merge_unmergeable_model_raise(tmp_path, options, with_moments, cause):
    lw.fit("y ~ x", insert_missing_values(create_table(), x=9), **options).save(
        tmp_path / "m.json", moments=with_moments
    )
    model = lw.load(tmp_path / "m.json")
    code = "not_mergeable" if with_moments else "saved_without_moments"
    with raises_error(lw.ModelError, code, match=cause):
        model.update(create_table(seed=1))
    with raises_error(lw.ModelError, code, match=cause):
        lw.merge([lw.fit("y ~ x", create_table(seed=1)), model])
