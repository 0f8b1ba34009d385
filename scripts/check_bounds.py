"""Runs the tests on exactly the lower bounds in pyproject.toml. Arguments go to pytest."""

import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def get_minimum_requirements() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    return [requirement.replace(">=", "==") for group in groups for requirement in group]


def main() -> int:
    with tempfile.TemporaryDirectory() as directory:
        venv.create(directory, with_pip=True, upgrade_deps=True)
        run_module = [str(Path(directory, "bin", "python")), "-m"]
        install_command = [
            *run_module,
            "pip",
            "install",
            "--quiet",
            ".",
            "--group",
            "test",
            *get_minimum_requirements(),
        ]
        subprocess.run(install_command, cwd=ROOT, check=True)
        return subprocess.run([*run_module, "pytest", *sys.argv[1:]], cwd=ROOT).returncode


if __name__ == "__main__":
    sys.exit(main())
