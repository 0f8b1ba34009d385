import shutil

import pytest

import leastwise as lw
from tests.support.paths import EXAMPLES_DIRECTORY


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """Change to a directory that holds the example tables and model.json, a saved model of them."""
    shutil.copytree(EXAMPLES_DIRECTORY, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    lw.fit("price ~ area + age + district", "houses.csv", solver="descent").save("model.json")
    return tmp_path
