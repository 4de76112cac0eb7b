"""The errors about options."""

from streameval._flags import about_options
from streameval.errors import InputError


class OptionError(InputError):
    """The options do not fit together. The command shows its usage with such an error."""


def misuse(message: str, rest: str = "") -> OptionError:
    """Return an error with `about_options(message)`, followed by `rest`, which may quote the user."""
    return OptionError(about_options(message) + rest)


def invalid(flag: str, problem: str) -> OptionError:
    """Return an error about the value of one option."""
    return misuse(f"Invalid value for {flag}: ", problem)
