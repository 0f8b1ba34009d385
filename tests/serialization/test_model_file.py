"""A corrupt model file is an error, and a failed save corrupts none."""

import contextlib
import json
import random
import warnings

import pytest
from numpy.testing import assert_array_equal

import leastwise as lw
from leastwise.serialization import model_file
from tests.support.assertions import raises_error
from tests.support.models import MODEL_TABLE, fit_model_of_kind


@pytest.fixture
def model_path(tmp_path):
    fit_model_of_kind("dropped").save(tmp_path / "m.json")
    return tmp_path / "m.json"


def test_load_accepts_reformatting_and_rejects_edit(model_path):
    document = json.loads(model_path.read_text())
    model_path.write_text(json.dumps(document, indent=2, sort_keys=True))
    assert_array_equal(lw.load(model_path).coef, fit_model_of_kind("dropped").coef)
    document["model"]["targets"][0]["estimates"]["coef"]["values"][1] += 1e-9
    model_path.write_text(json.dumps(document))
    with raises_error(lw.ModelError, "corrupt_model", match="checksum"):
        lw.load(model_path)


def test_load_newer_format_raises(model_path):
    model_path.write_text('{"format": "leastwise-model", "version": 3, "checksum": {"sha256": "00"}}')
    with raises_error(lw.ModelError, "newer_model_format", match="Upgrade"):
        lw.load(model_path)


def test_load_truncated_or_foreign_file_raises(model_path):
    text = model_path.read_bytes()
    for corrupt_text in (*(text[:end] for end in range(0, len(text) - 1, 97)), b"[]", b"{}", b"\xff", b"[" * 10**5):
        model_path.write_bytes(corrupt_text)
        with raises_error(lw.ModelError, "corrupt_model", match=r"m\.json"):
            lw.load(model_path)
    with raises_error(lw.ModelError, "unreadable_model"):
        lw.load(model_path.parent)


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()], ids=repr)
def test_save_failure_keeps_existing_file(model_path, monkeypatch, error):
    def raise_error(model):
        raise error

    original = model_path.read_bytes()
    monkeypatch.setattr(model_file, "compute_checksum", raise_error)  # called once the new file is open
    with pytest.raises((lw.OutputError, KeyboardInterrupt)):
        fit_model_of_kind("plain").save(model_path)
    assert model_path.read_bytes() == original
    assert list(model_path.parent.iterdir()) == [model_path]


REPLACEMENT_VALUES = [None, True, False, 0, -1, 1, 2, 3, 10**9, 0.5, -1e308, 1e308, "", "x", "g", "int64", [], [0], {}]


def iter_slots(node):
    """Yield the container and key of every value in the JSON tree `node`."""
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in list(keys):
        yield node, key
        yield from iter_slots(node[key])


def mutate_json(root, rng):
    slots = list(iter_slots(root))
    container, key = rng.choice(slots)
    match rng.randrange(5):
        case 0:
            del container[key]
        case 1 if isinstance(container, list):
            container.append(container[key])
        case 1 | 2:  # a value that is valid in another slot
            same_type_values = [
                other[other_key] for other, other_key in slots if type(other[other_key]) is type(container[key])
            ]
            container[key] = json.loads(json.dumps(rng.choice(same_type_values)))
        case _:
            container[key] = rng.choice(REPLACEMENT_VALUES)


def call_every_method(model):
    calls = [model.__str__, model.table, lambda: json.dumps(model.to_dict(), allow_nan=False)]
    calls += [
        lambda: model.to_sql("sqlite"),
        lambda: model.predict(MODEL_TABLE),
        lambda: model.update(MODEL_TABLE[:30]),
    ]
    if isinstance(model, lw.Model):
        calls += [
            model.term_tests,
            lambda: model.cov,
            lambda: model.evaluate(MODEL_TABLE),
            lambda: model.diagnose(MODEL_TABLE),
        ]
    for call in calls:
        with contextlib.suppress(lw.LeastwiseError):
            call()


@pytest.mark.parametrize("kind", ["terms", "dropped", "clustered", "imputed", "descent", "groups", "targets"])
def test_load_mutated_file_gives_usable_model_or_model_error(tmp_path, kind):
    path, rng, trial_count, rejected_count = tmp_path / "m.json", random.Random(kind), 60, 0
    fit_model_of_kind(kind).save(path)
    text = path.read_text()
    for trial in range(trial_count):
        document = json.loads(text)
        mutate_json(document["model"], rng)
        if trial % 10:
            document["checksum"] = model_file.compute_checksum(document["model"])
        path.write_text(json.dumps(document))
        with warnings.catch_warnings(action="ignore"):  # mutated numbers may overflow
            try:
                model = lw.load(path)
            except lw.ModelError:
                rejected_count += 1
            else:
                call_every_method(model)
    assert 0 < rejected_count < trial_count
