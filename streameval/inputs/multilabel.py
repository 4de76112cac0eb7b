"""Read a multilabel batch, in which every row has a 0 or 1 and a score for each label."""

import numpy as np

from streameval._sentences import NAME_THE_PADDING, Sentence
from streameval._types import Array, Label, Missing, ScoreType
from streameval.errors import InputError
from streameval.inputs.batch import Column, Explanation, RowFilter
from streameval.inputs.calls import PackedCall
from streameval.inputs.class_scores import checked_class_axis, refuse_ambiguous_class_axis
from streameval.inputs.column_names import require_matching_columns
from streameval.inputs.labels import LabelColumn, Vocabulary, positives_if_zero_one, with_ignore_label
from streameval.inputs.numbers import ScoreColumn, read_weights
from streameval.inputs.reader import Reader
from streameval.inputs.rows import Rows
from streameval.inputs.schema import LABELS_AND_SCORES, Schema

IGNORED = -1  # The truth of an entry that had the ignored label or a missing value.
_ZERO_AND_ONE = Vocabulary(
    [0, 1], Explanation("which is not 0 or 1", Sentence("Mark each label 0 or 1.", NAME_THE_PADDING))
)


class MultilabelReader(Reader):
    """The reader of rows that may each have several labels.

    In its rows, `TRUTH` and `PREDICTION` have a column for each label, and `TRUTH` holds 0, 1 or `IGNORED`.
    A row is skipped if any of its entries is missing, and dropped if all of them are ignored.
    """

    def __init__(
        self,
        labels: int | list[Label],
        score_type: ScoreType,
        class_axis: int | None,
        ignore_label: Label | None,
        missing: Missing,
    ) -> None:
        self.vocabulary = Vocabulary.of_classes(labels)
        self._score_type = score_type
        self._class_axis = class_axis
        self._ignore_label = ignore_label
        self._missing = missing
        self.known_labels = list(self.vocabulary.number_of)
        self.schema = Schema(
            LABELS_AND_SCORES,
            labels=with_ignore_label([0, 1], ignore_label),
            columns=self.known_labels,
            score_type=score_type,
            example=([0] * len(self.known_labels), [0.5] * len(self.known_labels)),
            skips_missing=missing == "skip",
        )

    def read(self, call: PackedCall) -> Rows:
        y_true, y_score, sample_weight = call
        truth, score = Column("y_true", y_true), Column("y_score", y_score)
        axis = checked_class_axis(truth, y_true, self.vocabulary, self._class_axis)
        checked_class_axis(score, y_score, self.vocabulary, self._class_axis)
        if self._class_axis is None:
            refuse_ambiguous_class_axis(score)
        require_matching_columns("y_score", y_score, "y_true", y_true)
        if truth.shape != score.shape:
            raise InputError(
                f"y_true has shape {truth.shape}, but y_score has shape {score.shape}.\n"
                "Pass one score per cell."
            )
        entry_filter = RowFilter(self._missing)
        targets, scores = self._read_entries(truth, score, entry_filter)
        targets, scores = truth.as_class_matrix(targets, axis), truth.as_class_matrix(scores, axis)
        row_filter = RowFilter(self._missing)
        if entry_filter.skipped is not None:
            row_filter.skip(np.asarray(truth.as_class_matrix(entry_filter.skipped, axis).any(axis=1)))
        if entry_filter.kept is not None:
            row_filter.drop((targets == IGNORED).all(axis=1))
        truth.split_classes(axis)
        weights = read_weights(sample_weight, truth, row_filter)
        return row_filter.to_rows(truth.shape, targets, scores, weights)

    def _read_entries(self, truth: Column, score: Column, entry_filter: RowFilter) -> tuple[Array, Array]:
        """Check each entry as if it were a binary row, and return the flat targets and scores."""
        positives = None if self._ignore_label in (0, 1) else positives_if_zero_one(truth.values)
        if positives is None:
            labels = LabelColumn(truth, entry_filter, self._ignore_label)
            positives = _ZERO_AND_ONE.encode(labels, entry_filter) == 1
        scores = ScoreColumn(score, entry_filter)
        scores.check_range(self._score_type)
        targets = positives.astype(np.int8)
        if entry_filter.kept is not None:
            targets[~entry_filter.kept] = IGNORED
        return targets, scores.values
