"""Rewords the library's notes for a page, which names a metric by its title and never by its key."""

import re
from collections.abc import Callable

from streameval._sentences import Mention, Sentence, Undefined
from streameval._text import join_with_and, printable
from streameval.output.results import Check, Results
from streameval.registry.metrics import METRICS, describe
from streameval.report import first_report

_QUOTED = r"""(?<!\w)(['"])(?:\\.|.)*?\1"""  # A note quotes the values of users.
_ORDINARY_WORDS = {"cost", "max", "mean", "median", "min", "threshold"}
_MAX_TITLES = 6
_MAX_NAME = 24  # In a heading or a card, a longer name of a model gives way to its role.
_REQUIREMENT = re.compile(r"(?<=ed: )(.+?) must be ([<>=]+) ")
_SIGNS = {">=": "at least", "<=": "at most", ">": "over", "<": "under", "==": "exactly"}


def plain_wording(results: Results) -> Callable[[str], str]:
    """Return a function that puts titles in place of the keys in a note on these results."""
    keys = {*METRICS, *first_report(results.overall)}
    keys |= {str(key).rpartition("/")[2] for key in keys}  # The notes of a collection's members have these.
    words = {key: describe(key).title for key in keys if _is_jargon(key)} | {"nan": "undefined"}
    words |= {name: name for name in map(printable, results.spec.models)}
    alternatives = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
    pattern = re.compile(rf"{_QUOTED}|(?<![\w/=-])(?:{alternatives})(?![\w/=-]|\.\w)")

    def reword(part: str | Mention) -> str | Mention:
        if isinstance(part, Sentence):
            return Sentence(*map(reword, part.parts))
        if isinstance(part, str):
            return pattern.sub(lambda match: words.get(match[0], match[0]), part)
        return with_titles(part)

    return lambda note: Sentence(reword(note))


def with_titles(mention: Mention) -> str | Mention:
    """Name the undefined metrics of a note by their titles, in place of their keys."""
    if not isinstance(mention, Undefined):
        return mention
    titles = [describe(key).title for key in mention.keys]
    return f"{join_with_and(titles, _MAX_TITLES)} {'is' if len(titles) == 1 else 'are'} undefined"


def short_name(results: Results, model: str) -> str:
    """Return a compared model's name, or its role if the names are too long for a heading."""
    models = results.spec.models
    if len(model) <= _MAX_NAME and (len(models) > 2 or max(map(len, models)) <= _MAX_NAME):
        return printable(model)
    if model == models[0]:
        return "Baseline"
    return "Challenger" if len(models) == 2 else f"Challenger {models.index(model)}"


def check_in_words(check: Check, wording: Callable[[str], str]) -> str:
    """Return a check's line, with "ROC AUC must be at least 0.9" for "roc_auc must be >= 0.9"."""
    if check.requirement is None:
        return check.line(wording)
    return _REQUIREMENT.sub(
        lambda match: f"{describe(match[1]).title} must be {_SIGNS[match[2]]} ", check.line(wording), count=1
    )


def _is_jargon(key: str) -> bool:
    """Return whether a word in a note can only be a metric's key, which "mean" and "weight" need not be."""
    metric = describe(key)
    return metric.is_registered and not (metric.is_count or key in _ORDINARY_WORDS or "{}" in str(key))
