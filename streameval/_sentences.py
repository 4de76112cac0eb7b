"""Messages that keep their settings and keys as data, so that the command and the page can word them anew."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias


class Setting(NamedTuple):
    """Reads `exact`; with a value, `exact=True`; and with `...` for any value, `exact=`."""

    name: str
    value: Any = None

    def __str__(self) -> str:
        if self.value is None:
            return self.name
        value = f'"{self.value}"'.replace("\\", "\\\\") if isinstance(self.value, str) else self.value
        return f"{self.name}={'' if value is ... else value}"


class Advice(NamedTuple):
    """Words that help only a reader who can change the setting. Others get `otherwise`."""

    setting: str
    text: str
    otherwise: str = ""

    def __str__(self) -> str:
        return self.text


class Undefined(NamedTuple):
    """The report keys that have no value, as a sentence's subject."""

    keys: tuple[str, ...]
    text: str

    def __str__(self) -> str:
        return self.text


Mention: TypeAlias = Setting | Advice | Undefined


class Sentence(str):
    """Text that remembers what it mentions. `+` keeps that, and an f-string forgets it.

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

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)  # A pickle that named this module would pin it for good.


def reworded(text: str, word: Callable[[Any], str | Mention]) -> Sentence:
    """The text with each mention as `word` gives it."""
    parts = text.parts if isinstance(text, Sentence) else ()
    return Sentence(*[reworded(own, word) if isinstance(own, str) else word(own) for own in parts] or [text])


LOGIT, PROBABILITY, RAW = (Setting("score_type", kind) for kind in ("logit", "probability", "raw"))
EXACT, POS_LABEL = Setting("exact", True), Setting("pos_label")
IF_PROBABILITIES = Sentence("If these are probabilities, pass ", PROBABILITY, ".")
NAME_THE_PADDING = Advice(
    "ignore_label", Sentence(" Name any padding label with ", Setting("ignore_label", ...), ".")
)
