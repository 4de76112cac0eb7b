"""Refuses to merge states that spell one label in two ways, which reading their files would have joined."""

from pathlib import Path
from typing import Any

from streameval._text import show
from streameval._types import Label
from streameval.errors import InputError
from streameval.evaluators.confusion_matrix import ConfusionMatrix
from streameval.files.labels import key_of
from streameval.statistics.comparison.resampled import models_of
from streameval.views.breakdown import whole_of


class Spellings:
    def __init__(self, *, match_case: bool) -> None:
        self._match_case = match_case
        self._states: dict[Any, dict[Label, Path]] = {}  # For each label, a state that has each spelling.
        self._distinct: set[Any] = set()  # One state has two spellings of these, so they are not one label.

    def add(self, path: Path, state: Any) -> None:
        """Take the labels that a state learned from its rows. Listed classes must match for any merge."""
        matrices = [
            model for model in models_of(whole_of(state)).values() if isinstance(model, ConfusionMatrix)
        ]
        for label in dict.fromkeys(label for matrix in matrices for label in matrix.classes):
            self._states.setdefault(self._key(label), {})[label] = path
        for key, states in self._states.items():
            if [*states.values()].count(path) > 1:
                self._distinct.add(key)

    def check(self) -> None:
        """Call it once all the states are added."""
        for key, states in self._states.items():
            if len(states) > 1 and key not in self._distinct:
                (one, first), (other, second), *_ = states.items()
                differ_in_case = str(one).casefold() == str(other).casefold()
                raise InputError(
                    f"{str(first)!r} has the label {show(one)}, and {str(second)!r} has {show(other)}, "
                    "so they would count as two classes.\n"
                    "Evaluate the files together, or each with the same --classes."
                    + (" If they are two classes, pass --match-case." if differ_in_case else "")
                )

    def _key(self, label: Label) -> Any:
        key = key_of(label, match_case=self._match_case) if isinstance(label, str) else label
        return label if key is None else key  # A class such as NA, which a file would have as missing.
