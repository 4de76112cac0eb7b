"""`LogLoss`: the log loss and Brier score alone, in constant memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from streameval._cached import cached
from streameval._types import Array, Label, ScoreType
from streameval.core.engine import Engine
from streameval.core.evaluator import Evaluator, report_of
from streameval.evaluators.grouped_task import GroupedTask
from streameval.evaluators.reducing_reader import ReducingReader
from streameval.evaluators.two_class import TwoClassTask
from streameval.formulas.class_scores import RowResults, RowScorer
from streameval.inputs import settings
from streameval.inputs.binary import BinaryReader
from streameval.inputs.reader import Reader
from streameval.report import Report
from streameval.summaries.base import Summary
from streameval.summaries.binary_totals import BinaryLosses
from streameval.summaries.grouped_state import GroupedState
from streameval.summaries.multiclass import MulticlassLosses, MulticlassRows
from streameval.summaries.report_columns import ReportColumns
from streameval.summaries.rows_by_group import RowsByGroup, is_column_of

_NO_ROWS = "no row has been counted"


@dataclass(frozen=True)
class BinaryLogLossTask(TwoClassTask):
    """The task of a `LogLoss` without `classes`."""

    classes: None  # A task's fields are the stored settings, which always include this one.
    score_type: ScoreType
    log_loss_eps: float

    @cached
    def reader(self) -> Reader:
        return BinaryReader(self.score_type)

    def summaries(self) -> list[Summary]:
        return [BinaryLosses(self.score_type == "logit", self.log_loss_eps)]

    def report_columns(self, state: GroupedState) -> ReportColumns:
        return self._complete_columns(state, state[BinaryLosses].columns(), lambda _: _NO_ROWS)


@dataclass(frozen=True)
class MulticlassLogLossTask(GroupedTask):
    """The task of a `LogLoss` with `classes`."""

    classes: int | list[Label]
    score_type: ScoreType
    log_loss_eps: float

    @cached
    def reader(self) -> Reader:
        return ReducingReader(self.classes, RowScorer(self.score_type, self.log_loss_eps))

    def summaries(self) -> list[Summary]:
        return [MulticlassLosses(self.score_type == "logit", self.log_loss_eps)]

    def _could_have_read(self, rows: RowsByGroup) -> bool:
        width = RowScorer(self.score_type, self.log_loss_eps).width
        return is_column_of(rows.truth, "iu") and is_column_of(rows.prediction, "f", row_shape=(width,))

    def prepare_groups(self, rows: RowsByGroup) -> MulticlassRows:
        return MulticlassRows(rows.truth, RowResults(*rows.prediction.T), rows.weights, rows.edges)

    def report_columns(self, state: GroupedState) -> ReportColumns:
        return self._complete_columns(state, state[MulticlassLosses].columns(), lambda _: _NO_ROWS)


class LogLoss(Evaluator):
    """The mean log loss (natural log) and Brier score of a two-class or multiclass model.

    >>> loss = LogLoss()
    >>> loss.update([1, 1], [0.5, 0.25])
    >>> round(loss.compute()["log_loss"], 4)
    1.0397

    Args:
        classes: For a score per class, the number of classes or their labels in column order. Without it,
            labels are 0 and 1, and each row has one score.
        score_type: "probability" or "logit". It is never guessed.
        log_loss_eps: The log loss clips probabilities to `[eps, 1 - eps]`.
    """

    _engine: Engine[BinaryLogLossTask | MulticlassLogLossTask]

    def __init__(
        self,
        classes: int | Sequence[Label] | Array | None = None,
        *,
        score_type: Literal["probability", "logit"] = "probability",
        log_loss_eps: float = 2**-52,
    ) -> None:
        labels = None if classes is None else settings.classes(classes)
        checked_type = settings.score_type(settings.choice("score_type", score_type, "probability", "logit"))
        eps = settings.log_loss_eps(log_loss_eps)
        if labels is None:
            super().__init__(BinaryLogLossTask(None, checked_type, eps))
        else:
            super().__init__(MulticlassLogLossTask(labels, checked_type, eps))

    def update(self, y_true: Any, y_score: Any, sample_weight: Any = None) -> None:
        """Add a batch of rows, or one row. Bad input raises `InputError` and changes nothing.

        Args:
            y_true: The true label of each row.
            y_score: The positive class's score for each row, or with `classes`, a score for each class.
            sample_weight: A weight of 0 or more for each row, or one weight that applies to every row.
        """
        self._engine.update((y_true, y_score, sample_weight))

    def compute(self) -> Report:
        """Return a report of `log_loss` and `brier_score`."""
        return report_of(self)
