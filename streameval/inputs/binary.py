"""Read a batch of two-class labels and scores."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streameval._sentences import NAME_THE_PADDING, POS_LABEL, Advice, Sentence, Setting
from streameval._types import Array, Label, Missing, ScoreType
from streameval.errors import InputError
from streameval.inputs.arrays import LARGEST_EXACT_INTEGER, pack_numbers, to_array
from streameval.inputs.batch import Column, Explanation, RowFilter
from streameval.inputs.calls import PackedCall
from streameval.inputs.class_scores import check_probability_sums, refuse_signed_margins
from streameval.inputs.column_names import column_names, require_column_order, require_matching_columns
from streameval.inputs.labels import LabelColumn, Vocabulary, positives_if_zero_one, with_ignore_label
from streameval.inputs.numbers import ScoreColumn, min_max, read_weights, score_range
from streameval.inputs.one_hot import refuse_one_hot_scores
from streameval.inputs.reader import Event, Reader
from streameval.inputs.rows import PREDICTION, TRUTH, WEIGHTS, Categorical, Rows
from streameval.inputs.schema import LABELS_AND_SCORES, SAMPLE_WEIGHT, Argument, Role, Schema

# A single event takes the fast path only if its values have these types.
_NUMBER_TYPES = frozenset({int, bool, float, np.bool_, np.int32, np.int64, np.float32, np.float64})
_LABEL_TYPES = _NUMBER_TYPES | {str}
_MAX_EVENT_WEIGHT = 1e15  # Events this light can never add up to an overflow of the total weight.
_CONVERT_LABELS = "Convert the labels to 0 and 1, or name the positive one with "
_NOT_ZERO_OR_ONE = Sentence(_CONVERT_LABELS, Setting("pos_label", ...), ".", NAME_THE_PADDING)
_ZERO_AND_ONE = Vocabulary([0, 1], Explanation("which is not 0 or 1", _NOT_ZERO_OR_ONE))


class BinaryReader(Reader):
    """The reader of two-class labels with one score each.

    In its rows, `PREDICTION` is the score and `TRUTH` is True for a positive. With `pos_label`, `TRUTH` is a
    `Categorical` of the labels instead, so that the task can check that only one other label ever comes.
    """

    def __init__(
        self,
        score_type: ScoreType,
        pos_label: Label | None = None,
        ignore_label: Label | None = None,
        missing: Missing = "raise",
    ) -> None:
        self.score_type, self._missing = score_type, missing
        self._pos_label, self._ignore_label = pos_label, ignore_label
        self._expects_zero_one = pos_label is None and ignore_label not in (0, 1)
        self._min_score, self._max_score = low, high = score_range(score_type)
        self._event_range = max(low, -float(LARGEST_EXACT_INTEGER)), min(high, float(LARGEST_EXACT_INTEGER))
        self.event_score_range = self._event_range if self._expects_zero_one else Reader.event_score_range
        labels: list[Label] = [0, 1] if pos_label is None else [pos_label]
        self.known_labels = labels
        # A look-up in this dict also turns True and 1.0 into 1.
        self._event_labels = {label: label for label in labels if label != ignore_label}
        self.schema = Schema(
            LABELS_AND_SCORES,
            labels=with_ignore_label(labels, ignore_label),
            example=(next(iter(self._event_labels)), 0.5),
            skips_missing=missing == "skip",
            learns_negative=pos_label is not None,
            score_type=score_type,
        )

    def read(self, call: PackedCall) -> Rows:
        y_true, y_score, sample_weight = call
        labels, scores = to_array(y_true, "y_true"), to_array(y_score, "y_score")
        shape = scores.shape
        # Prove the usual batch valid in as few NumPy calls as possible. Any doubt goes to the full checks.
        are_vectors = labels.shape == shape and len(shape) == 1
        if are_vectors and scores.dtype.char in "fd" and sample_weight is None and self._expects_zero_one:
            lowest, highest = min_max(scores)
            in_range = self._min_score <= lowest and highest <= self._max_score
            if in_range and (positives := positives_if_zero_one(labels)) is not None:
                return Rows({TRUTH: positives, PREDICTION: scores}, shape[0], shape)
        if labels.shape == shape:
            require_matching_columns("y_score", y_score, "y_true", y_true)
        elif names := column_names(y_score):
            require_column_order("y_score", names, ["0", "1"], "the classes")
        return self._read_with_all_checks(Column("y_true", labels), Column("y_score", scores), sample_weight)

    def as_event(self, constraints: Any, call: PackedCall) -> Event | None:
        label, score, weight = call
        if type(score) is not float:
            if type(score) not in _NUMBER_TYPES or not abs(score) < 1e15:  # A larger integer might round.
                return None
            score = float(score)  # NumPy would compare in the scalar's own precision.
        low, high = self._event_range
        if type(label) not in _LABEL_TYPES or not low < score < high:
            return None
        if (known_label := self._event_labels.get(label)) is None:
            if label not in constraints.labels:
                return None
            known_label = constraints.labels[-1]  # The negative label that earlier rows established.
        if weight is None:
            return known_label, score, 1.0
        if type(weight) in _NUMBER_TYPES and 0 <= weight < _MAX_EVENT_WEIGHT:
            return known_label, score, weight
        return None

    def read_events(self, events: list[Sequence[Any]]) -> Rows:
        labels, scores, weights = events
        truth = np.frombuffer(bytes(labels), bool) if self._pos_label is None else Categorical.of(labels)
        columns = {TRUTH: truth, PREDICTION: pack_numbers(scores, "d")}
        if weights.count(1.0) < len(weights):
            columns[WEIGHTS] = pack_numbers(weights, "d")
        return Rows(columns, len(scores))

    def _read_with_all_checks(self, truth: Column, score: Column, sample_weight: Any) -> Rows:
        """Read a batch by the slow path, which handles any labels, missing values and bad input."""
        self._check_shapes(truth, score)
        row_filter = RowFilter(self._missing)
        targets: Any = positives_if_zero_one(truth.values) if self._expects_zero_one else None
        labels = None
        if targets is None:
            if _look_swapped(truth.values, score.values):
                problem = "y_true holds fractions, and y_score only 0s and 1s."
                raise InputError(f"{problem}\nPass the labels first.")
            labels = LabelColumn(truth, row_filter, self._ignore_label)
        scores = ScoreColumn(score, row_filter)
        weights = read_weights(sample_weight, truth, row_filter)
        # Only now is it known which rows are dropped, and so which values must be valid.
        if labels is not None:
            if self._pos_label is None:
                targets = _ZERO_AND_ONE.encode(labels, row_filter) == 1
            else:
                labels.require_type_of(self._pos_label, "pos_label", row_filter)
                targets = labels.checked_categorical(row_filter)
        scores.check_range(self.score_type)
        values = scores.values
        if values.ndim == 2:
            values = self._positive_class_scores(score, values, row_filter)
        return row_filter.to_rows(truth.shape, targets, values, weights)

    def _check_shapes(self, truth: Column, score: Column) -> None:
        """Raise unless each label has one score or a pair of them. Pairs become the rows of `score`."""
        if score.lines_up_with(truth):
            refuse_one_hot_scores(truth, score, self.score_type)
            return
        count = len(truth.values)
        if count and score.shape == (count, 2) and truth.shape in ((), (count,), (count, 1)):
            if self._pos_label is not None or self.score_type == "raw":
                reason = "raw scores" if self._pos_label is None else POS_LABEL
                raise InputError(
                    Sentence("y_score has two columns, and with ", reason)
                    + " it is unclear which is the positive one.\n"
                    + Sentence(Advice("vectors", "Pass one column: the positive class's scores."))
                )
            score.split_classes(1)
            return
        if len(score.values) == count:
            remedy = "Give both one shape, with squeeze or reshape. Nothing is broadcast."
        elif len(score.shape) == 2 and score.shape[0] == count:
            advice = "For a score per class, use a MulticlassEvaluator, or pass classes=."
            remedy = Sentence(Advice("vectors", advice))
        else:
            remedy = "Pass one score per label. Nothing is broadcast."
        score.require_shape_of(truth, remedy)

    def _positive_class_scores(self, column: Column, pairs: Array, row_filter: RowFilter) -> Array:
        """Reduce two scores per row to one: the second probability, or the difference of the logits."""
        if self.score_type == "probability":
            check_probability_sums(column, pairs, row_filter)
            return pairs[:, 1]
        refuse_signed_margins(column.name, pairs)
        with np.errstate(invalid="ignore", over="ignore"):
            log_odds: Array = np.subtract(pairs[:, 1], pairs[:, 0], dtype=np.float64)
        remedy = "Two infinite logits of one sign give no probability. Fix or drop such rows."
        row_filter.refuse(column, np.isnan(log_odds), "whose difference is undefined", remedy)
        return log_odds


class ScoreReader(BinaryReader):
    """The reader of scores that have no labels. It labels every row as a negative."""

    def __init__(self, score_type: ScoreType, missing: Missing) -> None:
        super().__init__(score_type, missing=missing)
        arguments = {"y_score": Argument(Role.SCORE)} | SAMPLE_WEIGHT
        self.schema = replace(self.schema, arguments=arguments, example=(0.5,))
        self.event_score_range = Reader.event_score_range  # That shortcut needs a label in the call.

    def call(self, y_score: Any, *, sample_weight: Any = None) -> PackedCall:  # type: ignore[override]
        return 0, y_score, sample_weight

    def read(self, call: PackedCall) -> Rows:
        _, y_score, sample_weight = call
        scores = to_array(y_score, "y_score")
        if scores.shape[1:] not in ((), (1,), (2,)):
            remedy = Sentence(Advice("vectors", "Pass one score per row: one class's, or the top."))
            raise InputError(f"y_score has shape {scores.shape}.\n" + remedy)
        negatives = np.zeros(scores.shape[:1], bool)
        # A table goes on as it came, so that the names of its columns are checked.
        return super().read((negatives, y_score if scores.ndim > 1 else scores, sample_weight))


def _look_swapped(labels: Array, scores: Array) -> bool:
    """Return whether most labels are fractions while every score is 0 or 1."""
    if labels.dtype.kind != "f" or len(labels) < 2 or not np.isfinite(labels).all():
        return False
    return bool((labels % 1 != 0).mean() > 0.5 and positives_if_zero_one(scores) is not None)
