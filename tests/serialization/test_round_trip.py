"""Every kind of model loads as it was saved."""

import json
import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import leastwise as lw
from leastwise.models import get_results
from tests.support.assertions import assert_same_model, raises_error
from tests.support.datasets import create_table
from tests.support.models import MODEL_KINDS, MODEL_TABLE, fit_model_of_kind


@pytest.mark.parametrize("with_moments", [True, False])
@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_save_and_load_any_model_round_trips(tmp_path, kind, with_moments):
    model, model_path, resaved_path = fit_model_of_kind(kind), tmp_path / "m.json", tmp_path / "again.json"
    model.save(model_path, moments=with_moments)
    loaded = lw.load(model_path)
    assert type(loaded) is type(model)
    assert loaded.to_dict() == model.to_dict()
    assert str(loaded) == str(model)
    assert_array_equal(loaded.predict(MODEL_TABLE), model.predict(MODEL_TABLE))
    if with_moments and isinstance(model, lw.Model):
        assert_array_equal(loaded.cov, model.cov)
    loaded.save(resaved_path)
    assert resaved_path.read_bytes() == model_path.read_bytes()
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(MODEL_TABLE), model.predict(MODEL_TABLE))


def test_save_without_moments_omits_sums_and_covariance(tmp_path):
    fit_model_of_kind("robust").save(tmp_path / "m.json", moments=False)
    saved = json.loads((tmp_path / "m.json").read_text())["model"]
    assert saved["moments"] is None
    assert saved["targets"][0]["robust"]["factor"] is None
    with raises_error(lw.ModelError, "saved_without_moments", match="moments=False"):
        lw.load(tmp_path / "m.json").predict_interval(MODEL_TABLE)


def test_save_and_load_matrix_free_model_round_trips(tmp_path):
    rng = np.random.default_rng(0)
    X = sparse.random_array((300, 10_500), density=0.01, rng=rng, format="csr")
    model = lw.fit(X, rng.normal(size=300), ridge=500)
    model.save(tmp_path / "m.json")
    loaded = lw.load(tmp_path / "m.json")
    assert loaded.rank is None
    assert loaded.to_dict() == model.to_dict()
    assert_array_equal(loaded.predict(X), model.predict(X))
    with raises_error(lw.ModelError, "too_wide_for_moments"):
        loaded.update(X, np.zeros(300))


@pytest.mark.parametrize("with_moments", [True, False])
def test_save_and_load_per_group_origins_round_trip(with_moments, tmp_path):
    frame = create_table(400).with_columns(pl.col("x") + 1e8 * (pl.col("h") == "v"))
    models, path = lw.fit("y ~ x + x^2", frame[:300], by="h"), tmp_path / "m.json"
    models.save(path, moments=with_moments)
    loaded = lw.load(path)
    (original,), (result,) = get_results(models), get_results(loaded)
    assert json.loads(path.read_text())["version"] == 2
    assert result.predictor.origin.shifts.shape == (2, 1)
    assert result.predictor.origin.equals(original.predictor.origin)
    assert_array_equal(loaded.predict(frame), models.predict(frame))
    if with_moments:
        assert result.store.moments.origin.shifts.shape == (2, 2)
        assert result.store.moments.origin.equals(original.store.moments.origin)
        updated = loaded.update(frame[300:])
        for key in ("u", "v"):
            assert_same_model(updated[key], lw.fit("y ~ x + x^2", frame.filter(h=key)))
