"""Summaries that are one array of weights, and so merge by adding."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from streameval._types import Array, Floats, Mask
from streameval.errors import expect
from streameval.formulas.arithmetic import ratio
from streameval.formulas.class_rates import ClassCounts
from streameval.inputs.multilabel import IGNORED
from streameval.summaries.base import Summary, expect_weights
from streameval.summaries.class_rows import ClassRows, MultilabelRows


@dataclass(frozen=True, eq=False)
class Sums(Summary):
    stored = ("sums",)

    sums: Floats

    @abstractmethod
    def _of(self, rows: Any) -> Any:
        """The sums of these rows alone."""

    def _partition(self) -> Floats:
        """The sums that hold each row exactly once."""
        return self.sums

    def updated(self, rows: Any) -> Self:
        return replace(self, sums=self.sums + self._of(rows))

    def merged(self, other: Self) -> Self:
        return replace(self, sums=self.sums + other.sums)

    def check(self, weight: float) -> None:
        expect_weights(self.name, weight, self._partition())
        expect(
            ((self.sums >= 0) & (self.sums <= weight * (1 + 1e-6))).all(), f"its {self.name} are out of range"
        )


@dataclass(frozen=True, eq=False)
class Margins(Sums):
    """Each class's tp, fp and fn, in three rows: all that the rates need of a confusion matrix."""

    name = "margins"

    def _of(self, rows: ClassRows) -> ClassCounts:
        return ClassCounts.of(rows.truth, rows.prediction, rows.weights, self.sums.shape[1])

    def _partition(self) -> Floats:
        return self.sums[:2]


@dataclass(frozen=True, eq=False)
class TopK(Sums):
    """The weight whose true class first enters the top k at each of the ascending `cuts`, or at none."""

    name = "top_k"

    cuts: tuple[int, ...]

    def _of(self, rows: ClassRows) -> Array:
        return np.bincount(
            np.searchsorted(self.cuts, rows.verdicts.rank, "right"), rows.weights, len(self.sums)
        )

    def accuracies(self) -> dict[str, float]:
        within = self.sums.cumsum()
        return {
            f"top_{k}_accuracy": ratio(hits, within[-1]) for k, hits in zip(self.cuts, within, strict=False)
        }


@dataclass(frozen=True, eq=False)
class LabelOutcomes(Sums):
    """`[[tn, fp], [fn, tp]]` per label. In one more, tp is the rows with no mistake, and fn the rest."""

    name = "label_outcomes"

    def _of(self, rows: MultilabelRows) -> Floats:
        def weigh(cells: Mask) -> Any:
            return (
                cells.sum(axis=0) if rows.weights is None else np.einsum("i,i...->...", rows.weights, cells)
            )

        flagged, sums = rows.flagged, np.zeros_like(self.sums)
        for truth in (0, 1):
            is_truth = rows.truth == truth
            sums[:-1, truth] = np.transpose([weigh(is_truth & ~flagged), weigh(is_truth & flagged)])
        wrong = ((rows.truth != flagged) & (rows.truth != IGNORED)).any(axis=1)
        sums[-1, 1] = weigh(wrong), weigh(~wrong)
        return sums

    def _partition(self) -> Floats:
        return self.sums[-1:]

    @property
    def matrices(self) -> Floats:
        return self.sums[:-1]

    def subset_accuracy(self) -> float:
        return float(ratio(self.sums[-1, 1, 1], self.sums[-1].sum()))
