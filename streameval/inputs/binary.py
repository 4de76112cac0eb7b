"""Reads a batch of two-class labels and scores."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streameval._sentences import NAME_THE_PADDING, POS_LABEL, Advice, Sentence, Setting
from streameval._types import Array, Label, Mask, Missing, ScoreType
from streameval.errors import InputError
from streameval.inputs.arrays import LARGEST_EXACT_INTEGER, packed, to_array
from streameval.inputs.batch import Column, Sieve
from streameval.inputs.class_scores import check_sums, refuse_signed_margins
from streameval.inputs.labels import Labels, Vocabulary, also_ignored
from streameval.inputs.names import column_names, require_column_order, require_one_order
from streameval.inputs.numbers import Scores, extremes, read_weights, score_range
from streameval.inputs.one_hot import refuse_one_hot_scores
from streameval.inputs.reader import Reader
from streameval.inputs.rows import PREDICTION, TRUTH, WEIGHTS, Categorical, Rows
from streameval.inputs.schema import LABELS_AND_SCORES, WEIGHT, Argument, Role, Schema

_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
_NUMBERS = frozenset({int, bool, float, np.bool_, np.int32, np.int64, np.float32, np.float64})
_SCALARS = _NUMBERS | {str}
# Light enough that no number of such events could overflow the total.
_HEAVIEST_EVENT = 1e15
_CONVERT = "Convert the labels to 0 and 1, or name the positive one with "
_ZERO_AND_ONE = Vocabulary(
    [0, 1], ("which is not 0 or 1", Sentence(_CONVERT, Setting("pos_label", ...), ".", NAME_THE_PADDING))
)


class BinaryReader(Reader):
    """The prediction is the score. The truth is True for positives, or with `pos_label`, the labels."""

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
        self._low, self._high = low, high = score_range(score_type)
        self._event_range = max(low, -float(LARGEST_EXACT_INTEGER)), min(high, float(LARGEST_EXACT_INTEGER))
        self.plain_scores = self._event_range if self._expects_zero_one else Reader.plain_scores
        labels: list[Label] = [0, 1] if pos_label is None else [pos_label]
        self.known = labels
        self._event_labels = {label: label for label in labels if label != ignore_label}
        self.schema = Schema(
            LABELS_AND_SCORES,
            labels=also_ignored(labels, ignore_label),
            example=(next(iter(self._event_labels)), 0.5),
            skips_missing=missing == "skip",
            learns_negative=pos_label is not None,
            score_type=score_type,
        )

    def read(self, call: tuple[Any, ...]) -> Rows:
        y_true, y_score, sample_weight = call
        labels, scores = to_array(y_true, "y_true"), to_array(y_score, "y_score")
        # The usual batch, in as few NumPy calls as will prove it valid. Any doubt goes to the full checks.
        is_plain = labels.shape == (shape := scores.shape) and len(shape) == 1 and scores.dtype.char in "fd"
        if is_plain and sample_weight is None and self._expects_zero_one:
            lowest, highest = extremes(scores)
            if self._low <= lowest and highest <= self._high and (positive := zero_one(labels)) is not None:
                return Rows({TRUTH: positive, PREDICTION: scores}, shape[0], shape)
        if labels.shape == shape:
            require_one_order("y_score", y_score, y_true)
        elif names := column_names(y_score):
            require_column_order("y_score", names, ["0", "1"], "the classes")
        return self._checked(Column("y_true", labels), Column("y_score", scores), sample_weight)

    def event(self, constraints: Any, call: tuple[Any, ...]) -> tuple[Any, ...] | None:
        label, score, weight = call
        if type(score) is not float:
            if type(score) not in _NUMBERS or not abs(score) < 1e15:
                return None
            score = float(score)  # NumPy would compare in the scalar's own precision.
        low, high = self._event_range
        if type(label) not in _SCALARS or not low < score < high:
            return None
        if (known := self._event_labels.get(label)) is None:
            if label not in constraints.labels:
                return None
            known = constraints.labels[-1]
        if weight is None:
            return known, score, 1.0
        return (known, score, weight) if type(weight) in _NUMBERS and 0 <= weight < _HEAVIEST_EVENT else None

    def read_events(self, events: list[Sequence[Any]]) -> Rows:
        labels, scores, weights = events
        truth = np.frombuffer(bytes(labels), bool) if self._pos_label is None else Categorical.of(labels)
        columns = {TRUTH: truth, PREDICTION: packed(scores, "d")}
        if weights.count(1.0) < len(weights):
            columns[WEIGHTS] = packed(weights, "d")
        return Rows(columns, len(scores))

    def _checked(self, truth: Column, score: Column, sample_weight: Any) -> Rows:
        self._line_up(truth, score)
        sieve = Sieve(self._missing)
        positive: Any = zero_one(truth.values) if self._expects_zero_one else None
        if positive is None and _are_swapped(truth.values, score.values):
            raise InputError("y_true holds fractions, and y_score only 0s and 1s.\nPass the labels first.")
        labels = Labels(truth, sieve, self._ignore_label) if positive is None else None
        scores = Scores(score, sieve)
        weights = read_weights(sample_weight, truth, sieve)
        if labels is not None and self._pos_label is None:
            positive = _ZERO_AND_ONE.encode(labels, sieve) == 1
        elif labels is not None and self._pos_label is not None:
            labels.require_type_of(self._pos_label, "pos_label", sieve)
            positive = labels.coded(sieve)
        scores.check(self.score_type)
        values = scores.values if scores.values.ndim == 1 else self._one_column(score, scores.values, sieve)
        return sieve.rows(truth.shape, positive, values, weights)

    def _line_up(self, truth: Column, score: Column) -> None:
        if score.lines_up_with(truth):
            refuse_one_hot_scores(truth, score, self.score_type)
            return
        rows = len(truth.values)
        if rows and score.shape == (rows, 2) and truth.shape in ((), (rows,), (rows, 1)):
            if self._pos_label is not None or self.score_type == "raw":
                reason = "raw scores" if self._pos_label is None else POS_LABEL
                raise InputError(
                    Sentence("y_score has two columns, and with ", reason)
                    + " it is unclear which is the positive one.\n"
                    + Sentence(Advice("vectors", "Pass one column: the positive class's scores."))
                )
            score.split_classes(1)
        elif len(score.values) == rows:
            score.require_shape_of(
                truth, "Give both one shape, with squeeze or reshape. Nothing is broadcast."
            )
        elif len(score.shape) == 2 and score.shape[0] == rows:
            score.require_shape_of(
                truth,
                Sentence(
                    Advice("vectors", "For a score per class, use a MulticlassEvaluator, or pass classes=.")
                ),
            )
        else:
            score.require_shape_of(truth, "Pass one score per label. Nothing is broadcast.")

    def _one_column(self, column: Column, pairs: Array, sieve: Sieve) -> Array:
        if self.score_type == "probability":
            check_sums(column, pairs, sieve)
            return pairs[:, 1]
        refuse_signed_margins(column.name, pairs)
        with np.errstate(invalid="ignore", over="ignore"):
            log_odds: Array = np.subtract(pairs[:, 1], pairs[:, 0], dtype=np.float64)
        remedy = "Two infinite logits of one sign give no probability. Fix or drop such rows."
        sieve.refuse(column, np.isnan(log_odds), "whose difference is undefined", remedy)
        return log_odds


class ScoreReader(BinaryReader):
    """Scores without labels. Every row is a negative."""

    def __init__(self, score_type: ScoreType, missing: Missing) -> None:
        super().__init__(score_type, missing=missing)
        arguments = {"y_score": Argument(Role.SCORE)} | WEIGHT
        self.schema = replace(self.schema, arguments=arguments, example=(0.5,))
        self.plain_scores = Reader.plain_scores  # It takes no label.

    def call(self, y_score: Any, *, sample_weight: Any = None) -> tuple[Any, ...]:  # type: ignore[override]
        return 0, y_score, sample_weight

    def read(self, call: tuple[Any, ...]) -> Rows:
        scores = to_array(call[1], "y_score")
        if scores.shape[1:] not in ((), (1,), (2,)):
            raise InputError(
                f"y_score has shape {scores.shape}.\n"
                + Sentence(Advice("vectors", "Pass one score per row: one class's, or the top."))
            )
        return super().read(
            (np.zeros(scores.shape[:1], bool), call[1] if scores.ndim > 1 else scores, call[2])
        )


def _are_swapped(labels: Array, scores: Array) -> bool:
    if labels.dtype.kind != "f" or len(labels) < 2 or not np.isfinite(labels).all():
        return False
    return bool((labels % 1 != 0).mean() > 0.5 and zero_one(scores) is not None)


def zero_one(values: Array) -> Mask | None:
    """The positives, if every label is plainly 0 or 1: the usual case, at two passes over the labels."""
    kind = values.dtype.kind
    if kind == "b":
        return values
    if kind in "iu" and len(values):
        unsigned = values.view(_UNSIGNED[values.itemsize])  # Seen this way, a negative number is huge.
        return values.astype(bool) if unsigned.item(unsigned.argmax()) <= 1 else None
    if kind == "f":
        positive: Mask = values == 1
        return positive if (positive | (values == 0)).all() else None
    return None
