"""`EntityReader`: reads true and predicted tags, and reduces each sentence to its entities' outcomes."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from streameval._sentences import Sentence, Setting
from streameval._text import join_with_and, pluralize, show_all
from streameval._types import Array, Mask, MissingOrWrong
from streameval.errors import Fault, InputError, bad_value
from streameval.formulas.entities import OUTSIDE, PREFIXES, SCHEMES, match_entities, tag_code
from streameval.inputs.batch import Column, Explanation, RowFilter
from streameval.inputs.calls import PackedCall
from streameval.inputs.labels import PADDING, as_label
from streameval.inputs.numbers import read_weights
from streameval.inputs.reader import Reader
from streameval.inputs.rows import Rows
from streameval.inputs.schema import SAMPLE_WEIGHT, Argument, Role, Schema
from streameval.inputs.tag_lists import NO_LIST, TagLists
from streameval.summaries.entities import ENTITIES, SentenceEntities

_TAG = re.compile(rf"O|([{PREFIXES[1:]}])(?:-(\S.*))?")
_SECOND_TAG = re.compile(rf"[\s,;|](O|[{PREFIXES[1:]}]-\S+)([\s,;|]|$)")
_NO_TYPE = "_"  # The type of a bare B or I, as seqeval names it.
_BAD_CODE, _PADDING_CODE = -1, -2  # These stand in for the code of a tag.
_CLASSES = Setting("classes", ...)


class ParsedTag(NamedTuple):
    """A tag such as B-PER, split into its prefix and its type. The type of O is empty."""

    prefix: str
    type: str


@lru_cache(4096)
def parse_tag(tag: str, scheme: str | None) -> ParsedTag | Explanation:
    """Split a tag at its first hyphen, or explain why it is not one of this scheme's.

    >>> parse_tag("B-from-city", None)
    ParsedTag(prefix='B', type='from-city')
    """
    if _SECOND_TAG.search(tag):
        return Explanation("which seems to be several tags", "Split each sentence into a list of its tags.")
    if not (match := _TAG.fullmatch(tag)) or tag != tag.strip():
        remedy = (
            "Use O, or a prefix and a type as in B-PER. If the tags have no prefixes, put I- before each."
        )
        return Explanation("which is not a tag", remedy)
    if tag[0] not in (prefixes := SCHEMES[scheme].prefixes):
        remedy = Sentence("Name the scheme that the tags follow, or leave ", Setting("scheme"), " out.")
        return Explanation(f"but {scheme} has only the prefixes {join_with_and([*prefixes])}", remedy)
    return ParsedTag(tag[0], "" if tag == "O" else match[2] or _NO_TYPE)


class _Side(NamedTuple):
    """The true or the predicted tags of a batch."""

    name: str
    lists: TagLists

    def sentences(self) -> Column:
        """Return a column with an entry for each sentence, by which an error names a missing one."""
        column = Column(self.name, np.zeros(() if self.lists.is_single else len(self.lists), bool))
        column.values = np.full(len(self.lists), None)
        return column


class EntityReader(Reader):
    """The reader of a list of true tags and a list of predicted tags for each sentence.

    Each row is a sentence. Its `TRUTH` is its number of tokens, its `PREDICTION` the number of those that got
    the right tag, or -1 if it had no prediction, and `ENTITIES` has the outcomes of its entities.
    """

    def __init__(self, scheme: str | None, classes: Sequence[str] | None, missing: MissingOrWrong) -> None:
        self._scheme, self._classes, self._missing = scheme, classes, missing
        self.schema = Schema(
            {"y_true": Argument(Role.LABEL), "y_pred": Argument(Role.LABEL)} | SAMPLE_WEIGHT,
            labels=[*(classes or ()), PADDING],
            skips_missing=missing == "skip",
            takes_tag_lists=True,
        )

    def call(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> PackedCall:
        return y_true, y_pred, sample_weight

    def read(self, call: PackedCall) -> Rows:
        y_true, y_pred, sample_weight = call
        true = _Side("y_true", TagLists.of(y_true, "y_true"))
        if y_pred is None and true.lists.is_single:
            y_pred = [None]
        predicted = _Side("y_pred", TagLists.of(y_pred, "y_pred"))
        if len(true.lists) != len(predicted.lists):
            raise InputError(
                f"y_true has {pluralize(len(true.lists), 'sentence')}, but y_pred has "
                f"{len(predicted.lists):,}.\nPass one list of tags for each sentence in both."
            )
        sentences, row_filter = true.sentences(), RowFilter(self._missing)
        if (is_missing := true.lists.lengths == NO_LIST).any():
            row_filter.handle_missing(sentences, is_missing)
        if (is_unanswered := predicted.lists.lengths == NO_LIST).any():
            row_filter.for_predictions().handle_missing(predicted.sentences(), is_unanswered)
        weights = read_weights(sample_weight, sentences, row_filter)
        if row_filter.kept is not None:
            true, predicted = (
                _Side(name, lists.without(~row_filter.kept)) for name, lists in (true, predicted)
            )
        tokens, right_tokens, entities = self._score_sentences(true, predicted)
        right_tokens[is_unanswered] = -1
        rows = row_filter.to_rows(sentences.shape, tokens, right_tokens, weights)
        return Rows(rows.columns | {ENTITIES: entities}, rows.size, rows.shape, can_buffer=False)

    def _score_sentences(self, true: _Side, predicted: _Side) -> tuple[Array, Array, SentenceEntities]:
        """Return each sentence's number of tokens and of right tags, and the outcomes of its entities."""
        _require_same_lengths(true.lists, predicted.lists)
        lengths = true.lists.token_counts
        type_numbers = {"": OUTSIDE}
        true_tags, predicted_tags = (self._encode(side.lists, type_numbers) for side in (true, predicted))
        is_real = true_tags != _PADDING_CODE
        self._refuse_bad_tags(true, true_tags == _BAD_CODE)
        if len(predicted_tags) == len(true_tags):
            self._refuse_bad_tags(predicted, (predicted_tags < 0) & is_real)
        else:  # A sentence without a prediction has no predicted entities.
            has_prediction = (predicted.lists.lengths != NO_LIST).repeat(lengths)
            self._refuse_bad_tags(predicted, (predicted_tags < 0) & is_real[has_prediction])
            given, predicted_tags = predicted_tags, np.full_like(true_tags, OUTSIDE)
            predicted_tags[has_prediction] = given
        if not is_real.all():
            lengths = lengths - _count_by_sentence(~is_real, lengths)
            true_tags, predicted_tags = true_tags[is_real], predicted_tags[is_real]
        outcomes = match_entities(true_tags, predicted_tags, lengths, SCHEMES[self._scheme])
        entities = SentenceEntities.of(outcomes, [*type_numbers], len(lengths))
        return lengths, lengths - _count_by_sentence(true_tags != predicted_tags, lengths), entities

    def _encode(self, lists: TagLists, type_numbers: dict[str, int]) -> Array:
        """Return each token's `tag_code`, or a negative one for no tag. New types join `type_numbers`."""
        codes = []
        for value in lists.tags.values:
            if isinstance(tag := self._parse_value(value), ParsedTag):
                codes.append(tag_code(tag.prefix, type_numbers.setdefault(tag.type, len(type_numbers))))
            else:
                codes.append(_PADDING_CODE if as_label(value) == PADDING else _BAD_CODE)
        return np.array(codes, np.int32).take(lists.tags.codes)

    def _refuse_bad_tags(self, side: _Side, is_bad: Mask) -> None:
        """Raise for the first token for which the mask is true, if there is one."""
        if is_bad.any():
            token = int(is_bad.argmax())
            value = side.lists.tags.values[side.lists.tags.codes[token]]
            problem, remedy = self._parse_value(value)
            raise bad_value(Fault(side.name, side.lists.position(token), problem, remedy, value=value))

    def _parse_value(self, value: object) -> ParsedTag | Explanation:
        """Return the tag that a text or a number stands for, or explain why it stands for none."""
        if type(value) is str and self._classes is None:  # This shortcut is for speed.
            return parse_tag(value, self._scheme)
        label, classes = as_label(value), self._classes
        if label is None or isinstance(value, bool):
            remedy = "Pass one tag or tag number for each token. For a score for each tag, pass their argmax."
            return Explanation("which is not a tag", remedy)
        if label == PADDING:
            return Explanation("which is padding, but the token has a true tag", "Predict a tag for it.")
        if classes is None:
            if isinstance(label, str):
                return parse_tag(label, self._scheme)
            return Explanation(
                "which is a number", Sentence("List the tags by their numbers in ", _CLASSES, ".")
            )
        if label not in (classes if isinstance(label, str) else range(len(classes))):
            problem = (
                f"which is not among the {len(classes):,} classes ({show_all(classes)}) or their numbers"
            )
            return Explanation(
                problem, Sentence("List every tag in ", _CLASSES, f", and pad with {PADDING}.")
            )
        return parse_tag(label if isinstance(label, str) else classes[label], self._scheme)


def _require_same_lengths(true: TagLists, predicted: TagLists) -> None:
    """Raise for the first sentence that has a prediction, but not one predicted tag for each true one."""
    differs = (predicted.lengths != true.lengths) & (predicted.lengths != NO_LIST)
    if differs.any():
        row = int(differs.argmax())
        problem = (
            f"has {pluralize(predicted.lengths[row], 'tag')}, for {pluralize(true.lengths[row], 'true tag')}"
        )
        remedy = "Predict one tag for each token. If the model truncates sentences, fill them up with O."
        raise bad_value(Fault("y_pred", () if predicted.is_single else (row,), problem, remedy))


def _count_by_sentence(mask: Mask, lengths: Array) -> Array:
    """Return for how many tokens of each sentence the mask is true."""
    return np.bincount(lengths.cumsum().searchsorted(mask.nonzero()[0], "right"), minlength=len(lengths))
