"""What a page is made of, and how it becomes HTML."""

import math
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from streameval import __version__
from streameval._sentences import Mention, Undefined, reworded
from streameval._text import in_words, printable
from streameval.pages.pictures import Picture
from streameval.registry.metrics import describe
from streameval.report import number

_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    cache_size=0,
)


class Statement(NamedTuple):
    text: str
    tone: str = "plain"  # Or "good" or "bad".
    detail: str = ""
    picture: Picture | None = None
    link: str | None = None


class Card(NamedTuple):
    title: str
    value: str
    lines: Sequence[str]
    meaning: str
    tone: str = "plain"


class Table(NamedTuple):
    title: str
    rows: Sequence[Sequence[str]]  # The first is the header.
    notes: Sequence[str] = ()
    prose: Sequence[int] = ()  # The columns that hold words.
    links: Sequence[str] = ()  # For each row after the header.
    marked: Container[int] = ()  # Those of them that have a finding.


@dataclass(frozen=True)
class Page:
    title: str
    scope: Sequence[str]  # Sentences on which rows it covers.
    statements: Sequence[Statement]
    caveats: Sequence[str] = ()  # On the statements.
    cards: Sequence[Card] = ()
    notes: Sequence[str] = ()
    pictures: Sequence[Picture] = ()
    tables: Sequence[Table] = field(default_factory=list)


def rendered(template: str, word: Callable[[str], str], **values: Any) -> str:
    """`word` puts the settings that a note mentions in the reader's terms."""

    def finalized(value: Any) -> Any:
        is_text = isinstance(value, str) and not isinstance(value, Markup)
        return printable(word(reworded(value, _plainly))) if is_text else value

    environment = _ENVIRONMENT.overlay(finalize=finalized)
    return environment.get_template(template).render(version=__version__, **values)


def _plainly(mention: Mention) -> str | Mention:
    if not isinstance(mention, Undefined):
        return mention
    titles = [describe(key).title for key in mention.keys]
    return f"{in_words(titles)} {'is' if len(titles) == 1 else 'are'} undefined"


def figure(value: float, places: int = 3) -> str:
    if not isinstance(value, float) or 0 < abs(value) < 10**-places or abs(value) >= 1e6:
        return number(value)
    return "undefined" if math.isnan(value) else f"{value:,.{places}f}"
