"""Finds the entities in sequences of tags such as B-PER, I-PER and O, and matches true with predicted ones.

All sentences lie end to end in flat arrays. A tag is a *prefix*, such as B, and a *type*, such as PER.
It is encoded as one integer by `tag_code`.
"""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from streameval._types import Array
from streameval.formulas.ragged import prefix_sums

PREFIXES = "OBIESLU"  # A prefix is numbered by its position here.
OUTSIDE = 0  # The number of the prefix O and of its type, and so its code too.
_PREFIX_BITS = 3
_STARTS, _BREAKS, _ENDS = 1, 2, 4  # The flags of a pair of neighbouring tags.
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


def tag_code(prefix: str, type_number: int) -> int:
    """Return the integer that stands for a tag."""
    return type_number << _PREFIX_BITS | PREFIXES.index(prefix)


def match_entities(true: Array, predicted: Array, lengths: Array, scheme: Scheme) -> Outcomes:
    """Return the outcome of every true or predicted entity, given the tags of sentences of these lengths.

    A predicted entity is right if a true one has the same first token, last token and type.

    >>> true = np.array([tag_code("B", 1), tag_code("I", 1), tag_code("B", 2)])
    >>> predicted = np.array([tag_code("B", 1), OUTSIDE, tag_code("B", 2)])
    >>> match_entities(true, predicted, np.array([3]), SCHEMES[None]).outcomes.tolist()
    [2, 1, 0]
    """
    # One O goes before each sentence and after the last, so that no entity runs into the next sentence.
    gaps = prefix_sums(lengths + 1)
    is_token = np.ones(gaps[-1] + 1, bool)
    is_token[gaps] = False
    # Both sides lie end to end too, which halves the fixed cost of finding their entities.
    tags = np.zeros((2, len(is_token)), true.dtype)
    tags[0][is_token], tags[1][is_token] = true, predicted
    starts, stops, types = _find_spans(tags.ravel(), scheme)
    count = starts.searchsorted(len(is_token))
    true_spans = Spans(starts[:count], stops[:count], types[:count])
    predicted_spans = Spans(starts[count:] - len(is_token), stops[count:] - len(is_token), types[count:])
    found, right = _equal_spans(true_spans, predicted_spans)
    is_invented = np.ones(len(predicted_spans.starts), bool)
    is_invented[right] = False
    starts = np.concatenate([true_spans.starts, predicted_spans.starts[is_invented]])
    types = np.concatenate([true_spans.types, predicted_spans.types[is_invented]])
    outcomes = np.full(len(starts), FALSE_POSITIVE)
    outcomes[: len(true_spans.starts)] = FALSE_NEGATIVE
    outcomes[found] = TRUE_POSITIVE
    order = starts.argsort(kind="stable")
    return Outcomes(gaps.searchsorted(starts[order]) - 1, types[order], outcomes[order])


def _find_spans(tags: Array, scheme: Scheme) -> Spans:
    """Return the entities in tags that begin and end with O."""
    # Most tags are O, and only a pair with another tag in it matters. Pair i is the tags i and i + 1.
    pairs = ((tags[:-1] | tags[1:]) != OUTSIDE).nonzero()[0]
    first, second, prefix_mask = tags.take(pairs), tags[1:].take(pairs), (1 << _PREFIX_BITS) - 1
    has_same_type = (first ^ second) <= prefix_mask
    prefixes = (first & prefix_mask) << _PREFIX_BITS | second & prefix_mask
    flags = _flag_table(scheme).take(prefixes << 1 | has_same_type)
    starts, is_break = (flags & _STARTS > 0).nonzero()[0], flags & _BREAKS > 0
    stops = is_break.nonzero()[0].take(is_break.cumsum().take(starts))  # The first break after each start.
    is_entity = flags.take(stops) & _ENDS > 0
    is_entity[1:] &= stops[1:] != stops[:-1]  # Of the tags in one run that could begin it, the first does.
    starts, stops = starts[is_entity], stops[is_entity]
    return Spans(pairs.take(starts) + 1, pairs.take(stops) + 1, second.take(starts) >> _PREFIX_BITS)


@cache
def _flag_table(scheme: Scheme) -> Array:
    """Return the flags of a pair of tags, by first prefix, second prefix and sameness of types."""
    table = np.zeros((1 << _PREFIX_BITS, 1 << _PREFIX_BITS, 2), np.uint8)
    for flag, patterns in ((_STARTS, scheme.starts), (_BREAKS, scheme.continues), (_ENDS, scheme.ends)):
        for pattern in patterns.replace("*", PREFIXES).split():
            (sign,) = set(pattern) - set(PREFIXES)
            sameness = {"!": [0], "=": [1], "~": [0, 1]}[sign]
            for first, second in product(*pattern.split(sign)):
                table[PREFIXES.index(first), PREFIXES.index(second), sameness] |= flag
    return table.ravel() ^ np.uint8(_BREAKS)  # A run breaks wherever it does not continue.


def _equal_spans(ours: Spans, theirs: Spans) -> tuple[Array, Array]:
    """Return the indexes, among ours and among theirs, of the entities that both have."""
    if not len(theirs.starts):
        return theirs.starts, theirs.starts
    nearest = np.minimum(theirs.starts.searchsorted(ours.starts), len(theirs.starts) - 1)
    starts, stops, types = (column.take(nearest) for column in theirs)
    equal = ((starts == ours.starts) & (stops == ours.stops) & (types == ours.types)).nonzero()[0]
    return equal, nearest.take(equal)
