"""What the commands share: option lookup, path validation and notes."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterable, Sequence
from typing import Any

from leastwise.data.io import FileSource, ReadOptions, scan
from leastwise.exceptions import ModelError, OptionError
from leastwise.formula.expressions import Name
from leastwise.inference.fit_result import FitResult
from leastwise.messages import Message
from leastwise.models import AnyModel, Model
from leastwise.output import require_writable
from leastwise.text import escape_control_characters


def get_options(args: Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Return those of the options `names` that are set."""
    return {name: value for name in names if (value := getattr(args, name, None)) is not None}


def print_note(note: Message) -> None:
    print(f"Note: {escape_control_characters(str(note))}", file=sys.stderr)


def print_target_scale_notes(results: Sequence[FitResult], args: Namespace) -> None:
    for result in results:
        if args.target_scale == "formula" and not isinstance(result.spec.targets[0], Name):
            template = "Predictions are of {target}. Use [[target_scale=original]] to invert the transformation."
            print_note(Message("transformed_target", template, target=result.spec.target_labels[0]))


def validate_outputs(args: Namespace, input_paths: Sequence[str]) -> None:
    """Call this before the work, so that a mistyped path neither wastes a long run nor overwrites an input."""
    outputs = get_options(args, ("output", "report", "plot"))
    if outputs.get("output") == "-" and getattr(args, "kind", None) != "cost":
        raise OptionError("output_needs_file", "This command's -o can't be standard output. Give a file name.")
    if getattr(args, "no_moments", False) and "output" not in outputs:
        raise OptionError("no_moments_without_output", "[[moments=False]] applies to a saved model. Add -o model.json.")
    outputs = {option: path for option, path in outputs.items() if path != "-"}
    for option, path in outputs.items():
        other_paths = [*input_paths, *(outputs[other] for other in outputs if other != option)]
        if os.path.realpath(path) in map(os.path.realpath, other_paths) and not path.startswith("/dev/"):
            raise OptionError(
                "output_path_in_use",
                "{option:option} {path} would overwrite a file that this command also uses. Choose another name.",
                option=option,
                path=path,
            )
        require_writable(path)


def _require_formula_first(formula: str, data_arguments: Sequence[str]) -> None:
    non_files = [argument for argument in data_arguments if not os.path.isfile(argument)]
    if non_files and data_arguments[0] in ("~", os.path.expanduser("~")):  # the shell expands a bare ~
        raise OptionError(
            "unquoted_formula",
            "Put the formula in quotes, as in '{target} ~ x + z', or the shell splits it into several arguments.",
            target=formula,
        )
    if os.path.isfile(formula) and any("~" in argument[1:] for argument in non_files):
        raise OptionError("formula_after_data", "The formula comes first, and then the data ({path}).", path=formula)


def open_data_files(args: Namespace, other_input_paths: Sequence[str] = ()) -> FileSource:
    """Return the DATA arguments as a source, and validate the outputs against them and `other_input_paths`."""
    if "formula" in args:
        _require_formula_first(args.formula, args.data)
    source = scan(args.data, **get_options(args, ReadOptions.__annotations__))
    validate_outputs(args, [*source.paths, *other_input_paths])
    return source


def require_single_model(model: AnyModel, command: str) -> Model:
    if not isinstance(model, Model):
        raise ModelError(
            "several_models",
            "{command} takes one model, and this is a collection of them. "
            "Fit one target or group, or in Python use models[key].",
            command=command,
        )
    return model
