"""The package's errors and warnings. An error message names the cause, the location and the next step."""

from typing import Any, Self

from leastwise.messages import Message
from leastwise.text import escape_control_characters


class LeastwiseError(Exception):
    """The base class of every error that leastwise raises. The arguments are those of `Message`."""

    def __init__(self, code: str, template: str, /, **values: Any) -> None:
        self.message = Message(code, template, **values)
        super().__init__(str(self))

    @classmethod
    def from_message(cls, message: Message) -> Self:
        return cls(message.code, message.template, **message.values)

    @property
    def code(self) -> str:
        """A stable identifier of the cause, such as "negative_weight"."""
        return self.message.code

    @property
    def values(self) -> dict[str, Any]:
        """The names and numbers in the message."""
        return self.message.values

    def __str__(self) -> str:
        # Messages quote users' column names and cells, and are printed to terminals.
        return "\n".join(map(escape_control_characters, str(self.message).split("\n")))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_message, (self.message,)


class FormulaError(LeastwiseError, ValueError):
    """A formula has a syntax error, or doesn't match the data."""


class DataError(LeastwiseError, ValueError):
    """The data can't be read or fitted."""


class OptionError(LeastwiseError, ValueError):
    """An option has an invalid value, or conflicts with another."""


class SingularError(LeastwiseError, ValueError):
    """Terms are linearly dependent, and `singular="error"` is set."""


class ConvergenceError(LeastwiseError, ArithmeticError):
    """An iterative solver diverged or reached its iteration limit."""


class ModelError(LeastwiseError, ValueError):
    """A model doesn't support the operation, or its file is corrupt."""


class UnknownKeyError(LeastwiseError, KeyError):
    """A collection of models has no such group or target."""


class OutputError(LeastwiseError, OSError):
    """A result can't be written."""


class MissingExtraError(LeastwiseError, ImportError):
    """An optional dependency isn't installed."""

    @classmethod
    def for_extra(cls, extra: str, feature: str | Message) -> Self:
        return cls(
            "missing_extra",
            "{feature} needs the '{extra}' extra. In a clone of leastwise, run: pip install '.[{extra}]' "
            "(or name it as 'leastwise[{extra}]' in the command that you installed leastwise with).",
            feature=feature,
            extra=extra,
        )


class LeastwiseWarning(UserWarning):
    """The base class of every warning that leastwise emits."""
