"""The entry point of `leastwise` and `python -m leastwise`."""

import gc
import sys


def run() -> int:
    # Garbage collection over the imported modules, during import and at exit, would take a fifth of a short run.
    gc.disable()
    from leastwise.cli import main

    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()
    exit_status = main()
    gc.freeze()
    return exit_status


if __name__ == "__main__":
    sys.exit(run())
