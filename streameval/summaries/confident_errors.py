"""`ConfidentErrors`: the most confident wrong predictions on each true class."""

import heapq
import math
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple, Self

import numpy as np

from streameval._types import Array, Floats, Label, State
from streameval.errors import expect
from streameval.inputs.arrays import is_missing
from streameval.inputs.labels import as_label
from streameval.summaries.base import Summary

# A row's predicted class, any number that rises with the model's confidence in it, and the row's id.
PREDICTION_DTYPE = np.dtype([("prediction", np.int32), ("confidence", np.float64), ("id", object)])
_NO_ID, _INT_ID, _TEXT_ID = range(3)
_BYTES_PER_ERROR = 200


class PredictionRows(NamedTuple):
    """A batch of true class numbers, with predictions of `PREDICTION_DTYPE`."""

    truth: Array
    predictions: Array
    weights: Floats | None


class ErrorRow(NamedTuple):
    """One wrong row. These sort by true class, then most confident first, then by id and not by arrival."""

    truth: int
    negated_confidence: float
    id_kind: int  # This comes before the id, so that a number is never compared with text.
    id: Label
    prediction: int

    @classmethod
    def of(cls, truth: int, prediction: int, confidence: float, row_id: Any) -> "ErrorRow":
        negated = -confidence + 0.0  # Adding 0.0 removes any -0.0.
        if is_missing(row_id):
            return cls(truth, negated, _NO_ID, 0, prediction)
        label = as_label(row_id)
        if label is None:
            label = str(row_id)
        return cls(truth, negated, _TEXT_ID if isinstance(label, str) else _INT_ID, label, prediction)

    @property
    def optional_id(self) -> Label | None:
        return None if self.id_kind == _NO_ID else self.id


@dataclass(frozen=True, eq=False)
class ConfidentErrors(Summary):
    """The `k` most confident errors on each true class, and the total weight of all errors."""

    name = "worst"
    stored = ("wrong", "truth", "sureness", "ids", "prediction")  # Here "sureness" is the confidence.

    k: int
    class_count: int
    error_weight: float = 0.0
    errors: tuple[ErrorRow, ...] = ()  # These are sorted.

    def updated(self, rows: PredictionRows) -> Self:
        truth, confidence = rows.truth, rows.predictions["confidence"]
        wrong = np.flatnonzero(truth != rows.predictions["prediction"])
        error_weight = float(len(wrong) if rows.weights is None else rows.weights[wrong].sum())
        candidates = wrong[confidence[wrong] >= self._min_confidences()[truth[wrong]]]
        candidates = candidates[np.lexsort((-confidence[candidates], truth[candidates]))]
        # Equal rows are listed once, so a class's last possible entry is at its k-th distinct confidence.
        truth, confidence = truth[candidates], confidence[candidates]
        dense_rank = np.append(0, confidence[1:] != confidence[:-1]).cumsum()[: len(candidates)]
        kept = candidates[dense_rank - dense_rank[truth.searchsorted(truth)] < self.k]
        pairs = zip(rows.truth[kept].tolist(), rows.predictions[kept].tolist(), strict=True)
        errors = tuple(ErrorRow.of(true_class, *prediction) for true_class, prediction in pairs)
        return self.merged(replace(self, error_weight=error_weight, errors=errors))

    def _min_confidences(self) -> Floats:
        """Return, for each true class, the confidence that a new error needs to enter the list."""
        floors = np.full(self.class_count, -np.inf)
        for truth, errors in self.by_class().items():
            if len(errors) == self.k:
                floors[truth] = -errors[-1].negated_confidence
        return floors

    def by_class(self) -> dict[int, list[ErrorRow]]:
        """Return the errors of each true class that has any, most confident first."""
        return {truth: [*errors] for truth, errors in groupby(self.errors, lambda error: error.truth)}

    def merged(self, other: Self) -> Self:
        error_weight = self.error_weight + other.error_weight
        if not other.errors:
            return replace(self, error_weight=error_weight)
        by_class: dict[int, set[ErrorRow]] = {}
        for error in self.errors + other.errors:
            by_class.setdefault(error.truth, set()).add(error)
        errors = [error for truth in sorted(by_class) for error in heapq.nsmallest(self.k, by_class[truth])]
        return replace(self, error_weight=error_weight, errors=tuple(errors))

    def dump(self) -> State:
        return {
            "wrong": self.error_weight,
            "truth": np.array([error.truth for error in self.errors], np.int32),
            "sureness": np.array([-error.negated_confidence for error in self.errors], float),
            "ids": [error.optional_id for error in self.errors],
            "prediction": np.array([error.prediction for error in self.errors], np.int32),
        }

    def _with_state(self, state: State) -> Self:
        expect({*map(type, state["ids"])} <= {int, str, type(None)}, "an id is malformed")
        columns = (state[name].tolist() for name in ("truth", "prediction", "sureness"))
        errors = tuple(map(ErrorRow.of, *columns, state["ids"]))
        return replace(self, error_weight=state["wrong"], errors=errors)

    def check(self, weight: float) -> None:
        expect(0 <= self.error_weight <= weight * (1 + 1e-6), "its errors outweigh its rows")
        classes = range(self.class_count)
        are_valid = all(
            error.truth in classes
            and error.prediction in classes
            and error.truth != error.prediction
            and not math.isnan(error.negated_confidence)
            for error in self.errors
        )
        are_sorted = replace(self, errors=()).merged(self).errors == self.errors
        expect(are_valid and are_sorted, "its errors are malformed")

    @property
    def nbytes(self) -> int:
        return _BYTES_PER_ERROR * len(self.errors)
