"""Finds the entities in sequences of tags such as B-PER, I-PER and O, and matches true with predicted ones.

All sentences lie end to end in flat arrays. A tag is a *prefix*, such as B, and a *type*, such as PER.
"""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from streameval._types import Array, Mask
from streameval.formulas.ragged import prefix_sums

PREFIXES = "OBIESLU"  # A prefix is numbered by its position here.
OUTSIDE = 0  # The number of the prefix O, and of its type.
TRUE_POSITIVE, FALSE_POSITIVE, FALSE_NEGATIVE = range(3)


class Scheme(NamedTuple):
    """The rules of a tagging scheme, as patterns of two neighbouring tags.

    In the pattern "BI=I", the first tag's prefix is B or I, the second's is I, and both have the same type.
    "!" stands for different types, "~" for any types, and "*" for any prefix. O surrounds every sentence.

    Attributes:
        prefixes: The prefixes that the scheme uses.
        starts: The pairs in which the second tag may begin an entity.
        continues: The pairs in which the second tag extends the first one's entity.
        ends: The pairs in which the first tag may be the last of an entity.
    """

    prefixes: str
    starts: str
    continues: str
    ends: str


# None is conlleval's reading, in which every tag but O is part of some entity. The others are strict, and
# follow seqeval: a run of tags that breaks the scheme is no entity.
SCHEMES: dict[str | None, Scheme] = {
    None: Scheme(PREFIXES, starts="*~BIESLU", continues="BI=IEL", ends="*~*"),
    "IOB1": Scheme("OBI", starts="OB~I I!I BI=B", continues="BI=I", ends="BI~O BI!I I~B B=B"),
    "IOB2": Scheme("OBI", starts="*~B", continues="BI=I", ends="*~*"),
    "IOE2": Scheme("OIE", starts="*~IE", continues="I=IE", ends="E~*"),
    "IOBES": Scheme("OBIES", starts="*~BS", continues="BI=IE", ends="ES~*"),
    "BILOU": Scheme("OBILU", starts="*~BU", continues="BI=IL", ends="LU~*"),
}


class Tags(NamedTuple):
    """The numbers of each token's prefix and type."""

    prefixes: Array
    types: Array


class Spans(NamedTuple):
    """Entities in order, each as the positions of its first token and of the one after its last."""

    starts: Array
    stops: Array
    types: Array


class Outcomes(NamedTuple):
    """Entities in the order of their sentences. One that is both true and predicted is listed once."""

    sentences: Array
    types: Array
    outcomes: Array  # `TRUE_POSITIVE`, `FALSE_POSITIVE` or `FALSE_NEGATIVE`.


def match_entities(true: Tags, predicted: Tags, lengths: Array, scheme: Scheme) -> Outcomes:
    """Return the outcome of every true or predicted entity, in sentences of these lengths.

    A predicted entity is right if a true one has the same first token, last token and type.

    >>> true = Tags(prefixes=np.array([1, 2, 1]), types=np.array([1, 1, 2]))  # B-1 I-1 B-2
    >>> predicted = Tags(prefixes=np.array([1, 0, 1]), types=np.array([1, 0, 2]))  # B-1 O B-2
    >>> match_entities(true, predicted, np.array([3]), SCHEMES[None]).outcomes.tolist()
    [2, 0, 1]
    """
    # One O goes before each sentence and after the last, so that no entity runs into the next sentence.
    gaps = prefix_sums(lengths + 1)
    is_token = np.ones(gaps[-1] + 1, bool)
    is_token[gaps] = False
    true_spans, predicted_spans = (_find_spans(_spread(tags, is_token), scheme) for tags in (true, predicted))
    is_found, is_right = _are_among(true_spans, predicted_spans), _are_among(predicted_spans, true_spans)
    starts = np.concatenate([true_spans.starts, predicted_spans.starts[~is_right]])
    types = np.concatenate([true_spans.types, predicted_spans.types[~is_right]])
    outcomes = np.full(len(starts), FALSE_POSITIVE)
    outcomes[: len(is_found)] = np.where(is_found, TRUE_POSITIVE, FALSE_NEGATIVE)
    sentences = gaps.searchsorted(starts) - 1
    order = sentences.argsort(kind="stable")
    return Outcomes(sentences[order], types[order], outcomes[order])


def _spread(tags: Tags, is_token: Mask) -> Tags:
    """Return the tags at the positions where the mask is true, with O at all the others."""
    spread = Tags(np.zeros(len(is_token), np.uint8), np.zeros(len(is_token), tags.types.dtype))
    spread.prefixes[is_token], spread.types[is_token] = tags
    return spread


def _find_spans(tags: Tags, scheme: Scheme) -> Spans:
    """Return the entities in tags that begin and end with O."""
    # Entry i of `pairs` describes the tags i and i + 1.
    pairs = 2 * (tags.prefixes[:-1] * len(PREFIXES) + tags.prefixes[1:]) + (tags.types[:-1] == tags.types[1:])
    starts = np.flatnonzero(_matches(scheme.starts).take(pairs))
    breaks = np.flatnonzero(~_matches(scheme.continues).take(pairs))
    stops = breaks[breaks.searchsorted(starts, "right")]
    is_entity = _matches(scheme.ends).take(pairs[stops])
    is_entity[1:] &= stops[1:] != stops[:-1]  # Of the tags in one run that could begin it, the first does.
    return Spans(starts[is_entity] + 1, stops[is_entity] + 1, tags.types[starts[is_entity] + 1])


@cache
def _matches(patterns: str) -> Mask:
    """Return whether any pattern fits, for each first prefix, second prefix and sameness of types in turn."""
    table = np.zeros((len(PREFIXES), len(PREFIXES), 2), bool)
    for pattern in patterns.replace("*", PREFIXES).split():
        (sign,) = set(pattern) - set(PREFIXES)
        sameness = {"!": [0], "=": [1], "~": [0, 1]}[sign]
        for first, second in product(*pattern.split(sign)):
            table[PREFIXES.index(first), PREFIXES.index(second), sameness] = True
    return table.ravel()


def _are_among(spans: Spans, others: Spans) -> Mask:
    """Return which entities are also among the others."""
    if not len(others.starts):
        return np.zeros(len(spans.starts), bool)
    nearest = others.starts.searchsorted(spans.starts).clip(max=len(others.starts) - 1)
    return np.asarray(
        np.all([ours == theirs[nearest] for ours, theirs in zip(spans, others, strict=True)], 0)
    )
