from pathlib import Path

REPOSITORY_DIRECTORY = Path(__file__).parents[2]
EXAMPLES_DIRECTORY = REPOSITORY_DIRECTORY / "examples"
FIXTURES_DIRECTORY = REPOSITORY_DIRECTORY / "tests" / "fixtures"
REFERENCE_DIRECTORY = REPOSITORY_DIRECTORY.parent / "shared" / "reference"  # third-party data, which may be absent
