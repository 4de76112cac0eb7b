"""Reads a batch of true and predicted labels."""

from typing import Any

from streameval._types import Label, Missing
from streameval.inputs.batch import Column, Sieve
from streameval.inputs.class_scores import refuse_one_hot
from streameval.inputs.labels import Labels, Vocabulary, also_ignored
from streameval.inputs.names import require_one_order
from streameval.inputs.numbers import read_weights
from streameval.inputs.reader import Reader
from streameval.inputs.rows import Rows
from streameval.inputs.schema import WEIGHT, Argument, Role, Schema


class HardLabelReader(Reader):
    """Truth and prediction are class numbers. Without `classes`, they are `Coded` labels."""

    def __init__(
        self,
        classes: int | list[Label] | None,
        pos_label: Label | None,
        ignore_label: Label | None,
        missing: Missing,
    ) -> None:
        self._vocabulary = None if classes is None else Vocabulary.of_classes(classes)
        self._ignore_label, self._missing = ignore_label, missing
        positive = [] if pos_label is None else [pos_label]
        self.known = positive if self._vocabulary is None else list(self._vocabulary.numbers)
        valid = next(label for label in [*positive, *self.known, 0, 1] if label != ignore_label)
        self.schema = Schema(
            {"y_true": Argument(Role.LABEL), "y_pred": Argument(Role.LABEL)} | WEIGHT,
            labels=also_ignored(self.known, ignore_label),
            example=(valid, valid),
            skips_missing=missing == "skip",
            learns_negative=classes is None and pos_label is not None,
        )

    def call(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> tuple[Any, ...]:
        return y_true, y_pred, sample_weight

    def read(self, call: tuple[Any, ...]) -> Rows:
        y_true, y_pred, sample_weight = call
        truth, prediction = Column("y_true", y_true), Column("y_pred", y_pred)
        prediction.require_shape_of(truth, "Pass one predicted label per true label, not a row of scores.")
        require_one_order("y_pred", y_pred, y_true)
        refuse_one_hot(truth, prediction, "Pass the argmax of each row.", distributions=True)
        sieve = Sieve(self._missing)
        columns = Labels(truth, sieve, self._ignore_label), Labels(prediction, sieve)
        weights = read_weights(sample_weight, truth, sieve)
        true, predicted = (
            labels.coded(sieve) if self._vocabulary is None else self._vocabulary.encode(labels, sieve)
            for labels in columns
        )
        return sieve.rows(truth.shape, true, predicted, weights)
