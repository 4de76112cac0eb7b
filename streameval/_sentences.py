"""Messages that keep the settings and report keys that they mention as data.

The command and the HTML pages can then reword a message without parsing it: `exact=True` becomes `--exact`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias


class Setting(NamedTuple):
    """A mention of a keyword argument, with or without a value. The value `...` stands for any value.

    >>> [str(Setting("exact", value)) for value in (None, True, ...)]
    ['exact', 'exact=True', 'exact=']
    """

    name: str
    value: Any = None

    def __str__(self) -> str:
        if self.value is None:
            return self.name
        if self.value is ...:
            return f"{self.name}="
        value = f'"{self.value}"'.replace("\\", "\\\\") if isinstance(self.value, str) else self.value
        return f"{self.name}={value}"


class Advice(NamedTuple):
    """Text that helps only a reader who can change `setting`. Other readers are shown `otherwise`."""

    setting: str
    text: str
    otherwise: str = ""

    def __str__(self) -> str:
        return self.text


class Undefined(NamedTuple):
    """A mention of the report keys whose value is nan. `text` names them, as the subject of a sentence."""

    keys: tuple[str, ...]
    text: str

    def __str__(self) -> str:
        return self.text


Mention: TypeAlias = Setting | Advice | Undefined


class Sentence(str):
    """A string that remembers the mentions that it was built from. `+` keeps them, and an f-string does not.

    >>> advice = "Pass " + Sentence(Setting("exact", True), ".")
    >>> advice, reworded(advice, lambda setting: f"--{setting.name}")
    ('Pass exact=True.', 'Pass --exact.')
    """

    parts: tuple[str | Mention, ...]

    def __new__(cls, *parts: str | Mention) -> "Sentence":
        sentence = super().__new__(cls, "".join(map(str, parts)))
        sentence.parts = parts
        return sentence

    def __add__(self, other: str) -> "Sentence":
        return Sentence(self, other)

    def __radd__(self, other: str) -> "Sentence":
        return Sentence(other, self)

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)  # If pickles named this class, it could never be moved or renamed.


def reworded(text: str, reword: Callable[[Mention], str | Mention]) -> Sentence:
    """Return the text with each mention replaced by what `reword` returns for it."""
    if not isinstance(text, Sentence):
        return Sentence(text)
    parts = [reworded(part, reword) if isinstance(part, str) else reword(part) for part in text.parts]
    return Sentence(*parts)


# Mentions and sentences that several modules use.
LOGIT, PROBABILITY, RAW = (Setting("score_type", kind) for kind in ("logit", "probability", "raw"))
EXACT, POS_LABEL = Setting("exact", True), Setting("pos_label")
IF_PROBABILITIES = Sentence("If these are probabilities, pass ", PROBABILITY, ".")
NAME_THE_PADDING = Advice(
    "ignore_label", Sentence(" Name any padding label with ", Setting("ignore_label", ...), ".")
)
