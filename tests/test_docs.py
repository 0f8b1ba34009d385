"""Runs every `sh` and `python` block of the README and the manual, in order, beside a copy of examples/."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.paths import EXAMPLES_DIRECTORY, REPOSITORY_DIRECTORY

CODE_BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in (REPOSITORY_DIRECTORY / "README.md", *sorted((REPOSITORY_DIRECTORY / "docs").glob("*.md")))
    if CODE_BLOCK.search(page.read_text("utf-8"))
]


def run_shell_script(run_cli, script):
    """Run `script`: in this process if it only calls `leastwise`, which saves the start-up time, or else in Bash."""
    lines = (
        [shlex.split(line, comments=True) for line in script.replace("\\\n", "").splitlines()]
        if "<<" not in script
        else [["sh"]]
    )
    if all(words[:1] in ([], ["leastwise"]) and not {"|", "<", ">"} & set(words) for words in lines):
        for words in filter(None, lines):
            outcome = run_cli(*words[1:])
            assert outcome.exit_code == 0, f"{shlex.join(words)}\n{outcome.stderr}"
        return
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    process = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script], env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert process.returncode == 0, f"{script}\n{process.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_code_blocks_succeed(page, run_cli, tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES_DIRECTORY, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for language, code in CODE_BLOCK.findall(page.read_text("utf-8")):
        if language == "sh":
            run_shell_script(run_cli, code)
        else:
            exec(compile(code, page.name, "exec"), namespace)


def test_readme_output_matches_command(run_cli, tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES_DIRECTORY, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    command, expected = re.search(
        r"```sh\n(leastwise fit .*?)\n```\s+```text\n(.*?)```",
        (REPOSITORY_DIRECTORY / "README.md").read_text("utf-8"),
        re.DOTALL,
    ).groups()
    assert run_cli(*shlex.split(command)[1:]).stdout == expected
