"""The `leastwise` command."""

import os
import sys
import warnings
from collections.abc import Sequence

from leastwise.cli.parser import build_parser
from leastwise.exceptions import LeastwiseError, LeastwiseWarning, OptionError
from leastwise.messages import Message, use_interface


def _print_error(error: LeastwiseError | Message) -> None:
    with use_interface("command"):
        print(f"leastwise: {error}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status: 1 for an error, and 2 for a usage error."""
    args = build_parser().parse_args(argv)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # a name that the terminal can't encode must not stop the command
            stream.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings(), use_interface("command"):
            warnings.simplefilter("ignore", LeastwiseWarning)  # each is also printed as a note
            args.run(args)
        sys.stdout.flush()
    except LeastwiseError as error:
        _print_error(error)
        return 2 if isinstance(error, OptionError) else 1
    except MemoryError:
        _print_error(Message("out_of_memory", "Out of memory. Use fewer terms, levels or groups, or a larger machine."))
        return 1
    except KeyboardInterrupt:
        _print_error(Message("interrupted", "Interrupted. No file was left partially written."))
        return 130
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would fail again
        if isinstance(error, BrokenPipeError):  # a reader such as `head` has closed the pipe
            return 141
        _print_error(Message("os_error", "{reason}. Check the path and the free disk space.", reason=str(error)))
        return 1
    return 0
