"""Installs the last commit as a wheel, an sdist and a git URL, outside the checkout, and runs each.

Arguments are the Python interpreters to test; by default, this one. It needs Unix and a package index.
As root, the read-only check runs as the user nobody, who must be able to run those interpreters.
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NOBODY_UID = 65534
FORMULA = "price ~ area + bedrooms + age + district"
LARGE_FIT_SCRIPT = """
import sys, numpy as np, leastwise as lw
X = np.random.default_rng(0).normal(size=(200_000, 10))
assert np.allclose(lw.fit(X, X @ np.arange(10) + 1).predict(X), X @ np.arange(10) + 1)
assert "numba" in sys.modules
"""
WITHOUT_EXTRAS_SCRIPT = """
import leastwise as lw
try:
    import leastwise.sklearn
except lw.MissingExtraError as error:
    assert "pip install" in str(error)
else:
    raise SystemExit("scikit-learn was installed without its extra")
"""
WITH_EXTRAS_SCRIPT = """
import dask.array as da, numpy as np, leastwise as lw
from leastwise.sklearn import LinearRegression
X, y = np.array([[1.0], [2], [3], [4]]), np.array([3.0, 5, 7, 9])
assert np.allclose(LinearRegression().fit(X, y).coef_, 2)
assert np.allclose(lw.fit(da.from_array(X, 2), da.from_array(y, 2)).slopes, 2)
"""


def run_command(*command: object, **run_options: object) -> str:
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, **run_options)
    require(process.returncode == 0, f"{command} failed:\n{process.stdout}{process.stderr}")
    return process.stdout


def require(condition: object, message: str) -> None:
    if not condition:
        sys.exit(message)


def build_distributions(directory: Path) -> dict[str, str]:
    """Return the URLs of the wheel, the sdist and a git clone, after checking the archives' contents."""
    clone = directory / "clone"
    run_command("git", "clone", ROOT, clone)
    run_command(sys.executable, "-m", "build", "--outdir", directory, clone)
    [wheel], [sdist] = directory.glob("*.whl"), directory.glob("*.tar.gz")
    tracked_files = set(run_command("git", "ls-files", cwd=clone).splitlines())
    with zipfile.ZipFile(wheel) as archive:
        wheel_files = {f"src/{name}" for name in archive.namelist()}
    missing_files = {name for name in tracked_files if name.startswith("src/")} - wheel_files
    with tarfile.open(sdist) as archive:
        untracked_files = {name.partition("/")[2] for name in archive.getnames()} - tracked_files - {"PKG-INFO"}
    require(not missing_files, f"The wheel lacks {missing_files}.")
    require(not untracked_files, f"The sdist has files that git doesn't: {untracked_files}.")
    # Older versions of pip require a host in a git URL.
    return {"wheel": wheel.as_uri(), "sdist": sdist.as_uri(), "git URL": f"git+file://localhost{clone}"}


def check_commands(bin_directory: Path, **run_options: object) -> None:
    command, houses_path = bin_directory / "leastwise", bin_directory.parent.parent / "clone/examples/houses.csv"
    version = run_command(command, "--version", **run_options)
    require(
        version == run_command(bin_directory / "python", "-m", "leastwise", "--version", **run_options),
        "The versions differ.",
    )
    require("complete " in run_command(command, "completion", "bash", **run_options), "There is no completion script.")
    result = json.loads(run_command(command, "fit", FORMULA, houses_path, "--json", **run_options))
    require(result["r_squared"] > 0.5, "The example's fit is wrong.")
    run_command(command, "fit", FORMULA, houses_path, "--report", "report.html", "-o", "model.json", **run_options)
    require(
        "prediction" in run_command(command, "predict", "model.json", houses_path, **run_options),
        "There are no predictions.",
    )
    for name in ("report.html", "model.json"):
        Path(str(run_options["cwd"]), name).unlink()


def check_read_only(environment: Path, work_directory: Path) -> None:
    """Check with no writable cache directory for Numba or matplotlib. Root can write anywhere, so it runs as nobody."""
    user_options = {"user": NOBODY_UID, "group": NOBODY_UID, "extra_groups": []} if os.geteuid() == 0 else {}
    inherited_variables = {name: value for name, value in os.environ.items() if name.startswith(("OPENBLAS", "LD_"))}
    run_options = {
        "cwd": work_directory,
        "env": inherited_variables | {"HOME": "/nonexistent", "PATH": os.defpath},
        **user_options,
    }
    run_command("chmod", "-R", "a+rX,a-w", environment)
    try:
        check_commands(environment / "bin", **run_options)
        run_command(environment / "bin/python", "-c", LARGE_FIT_SCRIPT, **run_options)
    finally:
        run_command("chmod", "-R", "u+w", environment)


def check_python(python: str, urls: dict[str, str], environment: Path, work_directory: Path) -> None:
    bin_directory = environment / "bin"
    run_command(python, "-m", "venv", environment)
    for extras, check_script in (("", WITHOUT_EXTRAS_SCRIPT), ("[dask,sklearn]", WITH_EXTRAS_SCRIPT)):
        for kind, url in urls.items():
            run_command(
                bin_directory / "pip", "install", "--no-compile", f"leastwise{extras} @ {url}", cwd=work_directory
            )
            check_commands(bin_directory, cwd=work_directory)
            run_command(bin_directory / "python", "-c", check_script, cwd=work_directory)
            print(f"{python}: leastwise{extras} from the {kind} works", flush=True)
            if kind == "wheel" and not extras:
                check_read_only(environment, work_directory)
                print(f"{python}: it works from a read-only directory, with no home directory", flush=True)
            run_command(bin_directory / "pip", "uninstall", "--yes", "leastwise")


def main() -> None:
    with tempfile.TemporaryDirectory() as directory_name:
        directory, work_directory = Path(directory_name), Path(directory_name, "work")
        work_directory.mkdir()
        directory.chmod(0o755)
        work_directory.chmod(0o777)
        urls = build_distributions(directory)
        for index, python in enumerate(sys.argv[1:] or [sys.executable]):
            check_python(python, urls, directory / f"venv{index}", work_directory)


if __name__ == "__main__":
    main()
