"""Messages about options, which name a flag for the command and a keyword for Python."""

import re

from streameval._sentences import Advice, Sentence

_FLAG = re.compile(r"((?<![\w-])(?:--[a-z][a-z-]*|-k\b))")


def either(for_command: str, for_python: str) -> Sentence:
    """Return words that differ between the command and Python, such as an example."""
    # No setting has this name, so the command takes the second text.
    return Sentence(Advice("keyword", for_python, for_command))


def about_options(message: str) -> Sentence:
    """Return a message that was written with flags, such that in Python it names their keywords.

    It must hold no text of a user's, which could look like a flag.

    >>> about_options("--max-memory needs --exact.")
    '`max_memory` needs `exact`.'
    """
    pieces = _FLAG.split(message)
    pieces[1::2] = [either(flag, f"`{flag.lstrip('-').replace('-', '_')}`") for flag in pieces[1::2]]
    return Sentence(*pieces)
