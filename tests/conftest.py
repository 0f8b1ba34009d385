import importlib
import json
import pkgutil
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

import leastwise
from leastwise.cli import main
from leastwise.data.io import chunks

pytest.register_assert_rewrite("tests.support")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_finish(session):
    """Import all of leastwise, so that Hypothesis draws the same examples in any test order.

    Hypothesis also draws the constants that it finds in the local modules imported so far.
    """
    if any(item.get_closest_marker("hypothesis") for item in session.items):
        for module in pkgutil.walk_packages(leastwise.__path__, "leastwise."):
            importlib.import_module(module.name)


class CommandOutcome(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.exit_code == 0, self.stderr
        return json.loads(self.stdout, parse_constant=lambda name: pytest.fail(f"{name} isn't strict JSON"))


@pytest.fixture
def run_cli(capsys):
    """Return a function that runs the `leastwise` command in this process."""

    def run_command(*arguments):
        try:
            exit_code = main([str(argument) for argument in arguments])
        except SystemExit as system_exit:
            exit_code = system_exit.code
        return CommandOutcome(exit_code, *capsys.readouterr())

    return run_command


@pytest.fixture
def write_file(tmp_path):
    def write_content(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_content


@pytest.fixture
def small_chunks(monkeypatch):
    """Make a file of a few hundred lines exceed the sample and span many chunks."""
    monkeypatch.setattr(chunks, "SAMPLE_BYTES", 150)
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 150)
