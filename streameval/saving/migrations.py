"""Brings the state of an older format version up to the current one, a version at a time."""

from collections.abc import Callable

from streameval.saving.encoding import Stored

# The first step leads from version 1 to 2. Each gets every accumulator of a file, the nested ones first.
# A version that only adds summaries has a step that changes nothing: see `Summary.since`.
STEPS: list[Callable[[Stored], Stored]] = [
    lambda stored: stored,  # Version 2 adds sheets and trees, and still reads every form of version 1.
    lambda stored: stored,  # Version 3 adds trees that cover only some bins, and tables of distinct rows.
]


def current_version() -> int:
    return 1 + len(STEPS)


def migrated(stored: Stored, version: int) -> Stored:
    for step in STEPS[version - 1 :]:
        stored = step(stored)
    return stored
