"""Messages about options, which name a flag for the command and a keyword for Python."""

import re

from streameval._sentences import Advice, Sentence

_FLAG = re.compile(r"((?<![\w-])(?:--[a-z][a-z-]*|-k\b))")


def flag_or_keyword(for_command: str, for_python: str) -> Sentence:
    """Return words that differ between the command and Python, such as an example."""
    # The command has no option named "keyword", so it shows the advice's `otherwise`.
    return Sentence(Advice("keyword", for_python, for_command))


def about_options(message: str) -> Sentence:
    """Return a message that was written with flags, such that in Python it names their keywords.

    It must hold no text of a user's, which could look like a flag.

    >>> about_options("--max-memory needs --exact.")
    '`max_memory` needs `exact`.'
    """
    parts = _FLAG.split(message)  # Every second part is a flag.
    parts[1::2] = [flag_or_keyword(flag, f"`{flag.lstrip('-').replace('-', '_')}`") for flag in parts[1::2]]
    return Sentence(*parts)
