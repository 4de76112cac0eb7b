"""Refuses labels that have two meanings: letter case that may matter, lists, and the question mark."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from streameval._sentences import Advice, Sentence, Setting
from streameval._text import show
from streameval._types import Array, Label
from streameval.files.cells import CellError, folded
from streameval.files.reading import Reading

IF_MULTILABEL = Advice("multilabel", " For several labels to a row, use a MultilabelEvaluator.")
IF_A_SET = Sentence(
    "If it is a set of labels, say what parts them with ", Setting("label_separator", ...), "."
)
IF_A_CLASS = Sentence(" If it is one class, list all the classes in ", Setting("classes"), ".")
_TAG = r"(O|[BIESLU]-\w[\w.-]*)"
_LIST = re.compile(
    rf"""\[\s*\]
    | [\[({{]\s*(np\.\w+\()?['"].*[\])}}]  # As Python and JSON write a list of texts.
    | (?!\[-?[\d.]+,\ ?(\d{{2,}}\.?\d*|\d\.\d+|inf)\]$)\[[^\[\]]*,[^\[\]]*\]  # But [5, 10] is a range.
    | \[[-\d.\s]+\]
    | {_TAG}([\s,]+{_TAG})+""",
    re.VERBOSE | re.DOTALL,
)
_SEPARATOR = re.compile("[|;,]")


class LabelChecks:
    """Sees the text of each label that no setting lists, and raises `CellError` where it is in doubt."""

    def __init__(self, listed: Iterable[Label], reading: Reading, *, may_be_lists: bool = True) -> None:
        self._listed = {*map(str, listed)}
        self._is_case_settled = reading.match_case or reading.ignore_case
        self._may_be_lists = may_be_lists
        self._seen: set[tuple[str, str]] = set()
        self._spellings: dict[tuple[str, str], set[str]] = defaultdict(set)  # By column and folded text.
        self._columns_with_twins: dict[str, set[bool]] = defaultdict(set)  # Whether each has true labels.
        self._in_this_file: dict[str, str] = {}
        self._twins_in_one_file: set[str] = set()
        self._true: dict[frozenset[str], str] = {}  # Each true label, by its parts.
        self._orders: dict[frozenset[str], set[tuple[str, ...]]] = defaultdict(set)
        self._sets_with: dict[str, list[frozenset[str]]] = defaultdict(list)
        self._has_question_mark = False
        self._has_punctuation = any(map(_is_punctuation, [*self._listed, *reading.aliases]))

    def start_file(self) -> None:
        self._seen, self._in_this_file = set(), {}

    def check(self, text: str, label: Any, *, column: str, is_true: bool) -> None:
        """Take a cell's text, and the label that it was read as."""
        if not isinstance(label, str) or (column, text) in self._seen:
            return
        self._seen.add((column, text))
        if not self._is_case_settled and label not in self._listed:
            self._check_case(" ".join(text.split()), column, is_true)
        if self._may_be_lists and label not in self._listed:
            self._check_list(text, is_true)
        if is_true and label == "?" and label not in self._listed:
            self._has_question_mark = True
        self._has_punctuation |= _is_punctuation(label)

    def refuse_question_mark(self, true_labels: Array) -> None:
        """Refuse the label `?`, which many data sets use for "unknown", unless punctuation is the subject."""
        if self._has_question_mark and not self._has_punctuation:
            remedy = Sentence("If it stands for a missing value, name it with ", Setting("na", ...), ".")
            raise CellError(true_labels.tolist().index("?"), "which may be no class", remedy + IF_A_CLASS)

    def _check_case(self, text: str, column: str, is_true: bool) -> None:
        """Two spellings may be two classes if both are true labels and one model predicts both.

        Files that each keep to one spelling come from different writers, so they are in no doubt.
        """
        key = folded(text)
        if self._in_this_file.setdefault(key, text) != text:
            self._twins_in_one_file.add(key)
        (spellings := self._spellings[column, key]).add(text)
        if len(spellings) < 2:
            return
        self._columns_with_twins[key].add(is_true)
        if len(self._columns_with_twins[key]) == 2 and key in self._twins_in_one_file:
            twin = show(min(spellings - {text}))
            raise CellError(
                0,
                f"and {twin} is also both a label and a prediction, so letter case may matter",
                Sentence("Pass ", Setting("match_case", True), " if they are two classes, or ")
                + Sentence(Setting("ignore_case", True), " if they are one."),
            )

    def _check_list(self, text: str, is_true: bool) -> None:
        """A text with separators is a set if its parts are true labels too, or if they come in any order."""
        if _LIST.fullmatch(text):
            remedy = Sentence("Give each tag a row of its own.", IF_MULTILABEL, IF_A_CLASS)
            raise CellError(0, "which is a list, and not one class", remedy)
        parts = parts_of(text)
        orders = self._orders[key := frozenset(parts)]
        orders.add(parts)
        if is_true and key not in self._true:
            self._true[key] = text
            for part in key if len(key) > 1 else ():
                self._sets_with[part].append(key)
        if key in self._true and len(key) > 1 and len(orders) > 1:
            raise CellError(0, "which seems to be a set of labels", IF_A_SET + IF_A_CLASS)
        for others in self._sets_with[parts[0]] if is_true and parts else ():
            if all(frozenset([part]) in self._true for part in others):
                problem = f"and {show(self._true[others])} seems to be a set of such labels"
                raise CellError(
                    0,
                    "which seems to be a set of labels" if others == key else problem,
                    IF_A_SET + IF_A_CLASS,
                )


def _is_punctuation(text: str) -> bool:
    return text != "?" and not any(map(str.isalnum, text))


def parts_of(text: str) -> tuple[str, ...]:
    """Return the labels in a text, if the usual separators part them."""
    return tuple(part.strip() for part in _SEPARATOR.split(text) if part.strip())
