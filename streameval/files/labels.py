"""Parses class labels from their text, and refuses those that could mean two things."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from streameval._sentences import Advice, Sentence, Setting
from streameval._text import show
from streameval._types import Array, Label
from streameval.files.cells import BOOLEAN_TEXTS, MISSING_TEXTS, CellError, fold_text, read_distinct
from streameval.files.chunks import Notes
from streameval.files.numbers import parse_number
from streameval.files.options import ReadOptions
from streameval.inputs.arrays import LARGEST_EXACT_INTEGER

ParsedLabel: TypeAlias = Label | float | None  # None is missing. The accumulator will refuse a fraction.

IF_MULTILABEL = Advice("multilabel", " For several labels to a row, use a MultilabelEvaluator.")
_IF_TAGS = Advice(
    "entities", "For a sentence's entity tags, use an EntityEvaluator.", "Give each row one class."
)
IF_A_SET = Sentence(
    "If it is a set of labels, say what parts them with ", Setting("label_separator", ...), "."
)
IF_A_CLASS = Sentence(" If it is one class, list all the classes in ", Setting("classes"), ".")
IF_MISSING = Sentence("If it stands for a missing value, name it with ", Setting("na", ...), ".")
# Codes such as 007 and 1E2 are text, and so are percentages and what may have thousands separators.
_STAYS_TEXT = re.compile(r"%|,(?!0$|00$|0000)|^0[0-9]|^[0-9]+[eE][0-9]")
_LEADING_ZERO = re.compile("0[0-9]")
_TAG = r"(O|[BIESLU]-\w[\w.-]*)"  # A token's tag in named-entity recognition, such as B-PER.
_LIST = re.compile(
    rf"""\[\s*\]
    | [\[({{]\s*(np\.\w+\()?['"].*[\])}}]  # As Python and JSON write a list of texts.
    | (?!\[-?[\d.]+,\ ?(\d{{2,}}\.?\d*|\d\.\d+|inf)\]$)\[[^\[\]]*,[^\[\]]*\]  # But [5, 10] is a range.
    | \[[-\d.\s]+\]
    | {_TAG}([\s,]+{_TAG})+""",
    re.VERBOSE | re.DOTALL,
)
_SEPARATOR = re.compile("[|;,]")


def parse_label(text: str) -> ParsedLabel:
    """Return the label that a text spells. `1`, `1.0` and `TRUE` are all the label 1.

    >>> [parse_label(text) for text in ("1.0", "1,0", "TRUE", "no", "None", "NA", "0.5", "5%")]
    [1, 1, 1, 'no', 'None', None, 0.5, '5%']
    """
    if text.lower() in MISSING_TEXTS:
        return None
    if text.lower() in ("yes", "no") or _STAYS_TEXT.search(text):
        return text
    value = parse_number(text)
    if not isinstance(value, float):
        return text if value is None else value
    if not math.isfinite(value):
        return text
    is_whole = value.is_integer() and value == Decimal(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    return int(value) if is_whole else value


def spelling_key(text: str, *, match_case: bool) -> ParsedLabel:
    """Return a key that is the same for all the spellings of one label.

    >>> [spelling_key(text, match_case=False) for text in ("Spam", "SPAM", "yes", "1.0")]
    ['spam', 'spam', 1, 1]
    """
    parsed = parse_label(text)
    if not isinstance(parsed, str):
        return parsed
    return BOOLEAN_TEXTS.get(text.lower(), text if match_case else fold_text(text))


def split_labels(text: str) -> tuple[str, ...]:
    """Split a text into labels at bars, semicolons and commas."""
    return tuple(part.strip() for part in _SEPARATOR.split(text) if part.strip())


class LabelParser:
    """A parser that gives all spellings of a label one value: the listed label, or else its first spelling.

    `listed` are the labels that the settings name, and `aliases` maps other texts to them.
    """

    def __init__(
        self, listed: Iterable[Label], aliases: Mapping[str, Label], notes: Notes, *, match_case: bool = False
    ) -> None:
        self._notes, self._match_case = notes, match_case
        self.listed = [*listed]
        self._by_text: dict[str, ParsedLabel] = {**aliases, **{str(label): label for label in self.listed}}
        self._by_key: dict[ParsedLabel, set[ParsedLabel]] = {}
        for text, label in self._by_text.items():
            self._by_key.setdefault(spelling_key(text, match_case=match_case), set()).add(label)

    def read(
        self, column: pa.Array, check: Callable[[str, ParsedLabel], None] = lambda text, label: None
    ) -> Array:
        """Return each row's label. `check` gets each distinct text with its label, and may refuse it."""

        def checked_label(text: str) -> ParsedLabel:
            label = self._label_of(text)
            check(text, label)
            return label

        return expand_distinct(*read_distinct(column, checked_label))

    @property
    def spellings(self) -> list[str]:
        """The spelling that was chosen for each label that is text."""
        return [text for text, label in self._by_text.items() if label == text]

    def _label_of(self, text: str) -> ParsedLabel:
        """Return the label that a text spells, and note any reading that may surprise the user."""
        if text in self._by_text:
            return self._by_text[text]
        parsed = parse_label(text)
        if parsed is None or (isinstance(parsed, float) and parsed not in self._by_key):
            return parsed
        matches = self._by_key.setdefault(spelling_key(text, match_case=self._match_case), {parsed})
        # If the settings list both `a` and `A`, a third spelling matches neither.
        label = self._by_text[text] = next(iter(matches)) if len(matches) == 1 else parsed
        if isinstance(label, str) and label != parsed and fold_text(label) == fold_text(text):
            note = f"Labels such as {show(text)} and {show(label)} were read as one."
            self._notes.setdefault("spelling", note)
        if label is parsed and isinstance(parsed, str) and _may_mean_missing(parsed):
            self._notes.setdefault("na", f"{show(parsed)} counted as a class. " + IF_MISSING)
        return label


def _may_mean_missing(text: str) -> bool:
    """Return whether a label is punctuation such as `-` or `?`, which people write for "unknown"."""
    return text.isascii() and not any(map(str.isalnum, text)) and text not in ("+", "<", ">", "=")


def parse_remaining_numbers(labels: Array, column: pa.Array, parse: Callable[[pa.Array], Array]) -> Array:
    """Replace the labels that stayed text though they spell a number, such as `1,5` or `1e3`, by numbers.

    This serves a user's accumulator, whose `y_true` may hold either classes or quantities.
    """
    if labels.dtype != object:
        return labels
    texts = {label for label in labels if isinstance(label, str) and not _LEADING_ZERO.match(label)}
    numeric = {text for text in texts if isinstance(parse_number(text), float)}
    if not numeric:
        return labels
    is_numeric = np.array([label in numeric for label in labels])
    labels[is_numeric] = parse(column.filter(is_numeric))
    are_all_numbers = all(label is None or type(label) in (int, float) for label in labels)
    return labels.astype(float) if are_all_numbers else labels


def expand_distinct(distinct: Sequence[ParsedLabel], codes: Array) -> Array:
    """Return `distinct[code]` for each row, in a numeric array if that keeps every value exact."""
    types = {*map(type, distinct)}
    has_long_integer = any(type(value) is int and abs(value) >= LARGEST_EXACT_INTEGER for value in distinct)
    if has_long_integer or not types <= {int, float}:
        return np.array(distinct, object).take(codes)
    return np.array(distinct, float if float in types else np.int64).take(codes)


class LabelChecks:
    """Checks that refuse an ambiguous label: one whose letter case may matter, a list, or `?`.

    The `listed` labels, which the settings name, are never refused.
    """

    def __init__(self, listed: Iterable[Label], options: ReadOptions, *, may_be_lists: bool = True) -> None:
        self._listed = {*map(str, listed)}
        self._checked: set[tuple[str, str]] = set()  # The column and text of each cell checked in this file.
        self._case_check = None if options.match_case or options.ignore_case else _LetterCaseCheck()
        self._list_check = _ListCheck() if may_be_lists else None
        self._has_question_mark = False
        self._has_other_punctuation = any(map(_is_other_punctuation, [*self._listed, *options.aliases]))

    def start_file(self) -> None:
        """Forget which texts have been checked, so that the next file's are checked afresh."""
        self._checked = set()
        if self._case_check:
            self._case_check.start_file()

    def check(self, text: str, label: ParsedLabel, *, column: str, is_true: bool) -> None:
        """Raise `CellError` if a cell's text, read as `label`, is ambiguous. `is_true` marks true labels."""
        if not isinstance(label, str) or label in self._listed or (column, text) in self._checked:
            return
        self._checked.add((column, text))
        if self._case_check:
            self._case_check.check(" ".join(text.split()), column, is_true)
        if self._list_check:
            self._list_check.check(text, is_true)
        self._has_question_mark |= is_true and label == "?"
        self._has_other_punctuation |= _is_other_punctuation(label)

    def refuse_question_mark(self, true_labels: Array) -> None:
        """Refuse the label `?`, which many data sets use for "unknown", unless others are punctuation."""
        if self._has_question_mark and not self._has_other_punctuation:
            raise CellError(true_labels.tolist().index("?"), "which may be no class", IF_MISSING + IF_A_CLASS)


def _is_other_punctuation(text: str) -> bool:
    """Return whether a text has no letter or digit, and is not `?`."""
    return text != "?" and not any(map(str.isalnum, text))


class _LetterCaseCheck:
    """A check that refuses `a` beside `A` if both are true labels and one model predicts both.

    If each file keeps to one spelling, the files only have different writers, and nothing is refused.
    """

    def __init__(self) -> None:
        # Each key is a label's folded text.
        self._spellings: dict[tuple[str, str], set[str]] = defaultdict(set)  # By column and key.
        self._varies_in_true_labels: set[str] = set()
        self._varies_in_predictions: set[str] = set()
        self._varies_in_one_file: set[str] = set()
        self._first_in_this_file: dict[str, str] = {}

    def start_file(self) -> None:
        """Forget which spellings the last file used first."""
        self._first_in_this_file = {}

    def check(self, text: str, column: str, is_true: bool) -> None:
        """Record a spelling, and refuse it if case may matter. `is_true` marks a true label."""
        key = fold_text(text)
        if self._first_in_this_file.setdefault(key, text) != text:
            self._varies_in_one_file.add(key)
        spellings = self._spellings[column, key]
        spellings.add(text)
        if len(spellings) < 2:
            return
        (self._varies_in_true_labels if is_true else self._varies_in_predictions).add(key)
        varies_in_both = key in self._varies_in_true_labels and key in self._varies_in_predictions
        if varies_in_both and key in self._varies_in_one_file:
            other = show(min(spellings - {text}))
            problem = f"and {other} is also both a label and a prediction, so letter case may matter"
            if_two = Sentence("Pass ", Setting("match_case", True), " if they are two classes, or ")
            raise CellError(0, problem, if_two + Sentence(Setting("ignore_case", True), " if they are one."))


class _ListCheck:
    """A check that refuses a label that seems to be several.

    `a|b` seems to be a set if `a` and `b` are true labels too, or if `b|a` also occurs.
    """

    def __init__(self) -> None:
        # Each key is the set of a label's parts.
        self._true_labels: dict[frozenset[str], str] = {}
        self._orders: dict[frozenset[str], set[tuple[str, ...]]] = defaultdict(set)
        self._true_sets_by_part: dict[str, list[frozenset[str]]] = defaultdict(list)

    def check(self, text: str, is_true: bool) -> None:
        """Record a label, and refuse it if it shows that labels are lists. `is_true` marks a true label."""
        if _LIST.fullmatch(text):
            remedy = Sentence(_IF_TAGS, IF_MULTILABEL, IF_A_CLASS)
            raise CellError(0, "which is a list, and not one class", remedy)
        parts = split_labels(text)
        key = frozenset(parts)
        self._orders[key].add(parts)
        if is_true and key not in self._true_labels:
            self._true_labels[key] = text
            if len(key) > 1:
                for part in key:
                    self._true_sets_by_part[part].append(key)
        problem = "which seems to be a set of labels"
        if key in self._true_labels and len(key) > 1 and len(self._orders[key]) > 1:
            raise CellError(0, problem, IF_A_SET + IF_A_CLASS)
        if not (is_true and parts):
            return
        for true_set in self._true_sets_by_part[parts[0]]:
            if all(frozenset([part]) in self._true_labels for part in true_set):
                if true_set != key:
                    problem = f"and {show(self._true_labels[true_set])} seems to be a set of such labels"
                raise CellError(0, problem, IF_A_SET + IF_A_CLASS)
