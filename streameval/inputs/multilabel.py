"""Reads a batch in which every row has a 0/1 cell and a score for each label."""

from typing import Any

import numpy as np

from streameval._sentences import NAME_THE_PADDING, Sentence
from streameval._types import Array, Label, Missing, ScoreType
from streameval.errors import InputError
from streameval.inputs.batch import Column, Sieve
from streameval.inputs.binary import zero_one
from streameval.inputs.class_scores import class_axis_of, require_one_class_axis
from streameval.inputs.labels import Labels, Vocabulary, also_ignored
from streameval.inputs.names import require_one_order
from streameval.inputs.numbers import Scores, read_weights
from streameval.inputs.reader import Reader
from streameval.inputs.rows import Rows
from streameval.inputs.schema import LABELS_AND_SCORES, Schema

IGNORED = -1
_CELLS = Vocabulary([0, 1], ("which is not 0 or 1", Sentence("Mark each label 0 or 1.", NAME_THE_PADDING)))


class MultilabelReader(Reader):
    """Truth and prediction have a column per label. Truth is 0, 1 or `IGNORED`."""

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
        self.known = list(self.vocabulary.numbers)
        self.schema = Schema(
            LABELS_AND_SCORES,
            labels=also_ignored([0, 1], ignore_label),
            columns=self.known,
            score_type=score_type,
            example=([0] * len(self.known), [0.5] * len(self.known)),
            skips_missing=missing == "skip",
        )

    def read(self, call: tuple[Any, ...]) -> Rows:
        y_true, y_score, sample_weight = call
        truth, score = Column("y_true", y_true), Column("y_score", y_score)
        axis = class_axis_of(truth, y_true, self.vocabulary, self._class_axis)
        class_axis_of(score, y_score, self.vocabulary, self._class_axis)
        if self._class_axis is None:
            require_one_class_axis(score)
        require_one_order("y_score", y_score, y_true)
        if truth.shape != score.shape:
            raise InputError(
                f"y_true has shape {truth.shape}, but y_score has shape {score.shape}.\n"
                "Pass one score per cell."
            )
        cells = Sieve(self._missing)
        marks, scores = self._read_cells(truth, score, cells)
        marks, scores = truth.by_class(marks, axis), truth.by_class(scores, axis)
        rows, missing = Sieve(self._missing), cells.skipped_rows
        if missing is not None:
            rows.skip(truth.by_class(missing, axis).any(axis=1))
        if cells.dropped_any:
            rows.drop((marks == IGNORED).all(axis=1))
        truth.split_classes(axis)
        weights = read_weights(sample_weight, truth, rows)
        return rows.rows(truth.shape, marks, scores, weights)

    def _read_cells(self, truth: Column, score: Column, cells: Sieve) -> tuple[Array, Array]:
        positive = None if self._ignore_label in (0, 1) else zero_one(truth.values)
        if positive is None:
            labels = Labels(truth, cells, self._ignore_label)
            positive = _CELLS.encode(labels, cells) == 1
        scores = Scores(score, cells)
        scores.check(self._score_type)
        marks = positive.astype(np.int8)
        if cells.dropped_any:
            marks[~cells.among_kept(np.ones(len(marks), bool))] = IGNORED
        return marks, scores.values
