"""Log loss and Brier score, in constant memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from streameval._cached import cached
from streameval._types import Array, Floats, Label, ScoreType
from streameval.core.engine import Engine
from streameval.core.evaluator import Evaluator, report_of
from streameval.evaluators.judging import JudgingReader
from streameval.evaluators.summarized import Summarized
from streameval.evaluators.two_class import TwoClass
from streameval.formulas.class_scores import Judge, Verdicts
from streameval.inputs import settings
from streameval.inputs.binary import BinaryReader
from streameval.inputs.reader import Reader
from streameval.report import Report
from streameval.summaries.base import Summaries, Summary
from streameval.summaries.class_losses import ClassLosses
from streameval.summaries.class_rows import ClassRows
from streameval.summaries.grouped_state import GroupedState
from streameval.summaries.losses import Losses
from streameval.summaries.report_columns import ReportColumns

_NO_ROWS = "no row has been counted"


@dataclass(frozen=True)
class LogLossTask(TwoClass):
    classes: None
    score_type: ScoreType
    log_loss_eps: float

    @cached
    def reader(self) -> Reader:
        return BinaryReader(self.score_type)

    def summaries(self) -> list[Summary]:
        return [Losses(self.score_type == "logit", self.log_loss_eps)]

    def columns(self, sheet: GroupedState) -> ReportColumns:
        return self.tallied(sheet, sheet[Losses].columns(), lambda cell: _NO_ROWS)


@dataclass(frozen=True)
class ClassLogLossTask(Summarized):
    classes: int | list[Label]
    score_type: ScoreType
    log_loss_eps: float

    @cached
    def reader(self) -> Reader:
        return JudgingReader(self.classes, Judge(self.score_type, self.log_loss_eps))

    def summaries(self) -> list[Summary]:
        return [ClassLosses(self.score_type == "logit", self.log_loss_eps)]

    def prepare(self, truth: Array, prediction: Array, weights: Floats | None) -> ClassRows:
        return ClassRows(truth, Verdicts(*prediction.T), weights)

    def report(self, state: Summaries) -> Report:
        return self.reported(state, state[ClassLosses].report(), why_undefined=_NO_ROWS)


class LogLoss(Evaluator):
    """The mean log loss (natural log) and Brier score: binary, or with `classes`, multiclass.

    >>> loss = LogLoss()
    >>> loss.update([1, 1], [0.5, 0.25])
    >>> round(loss.compute()["log_loss"], 4)
    1.0397
    """

    _engine: Engine[LogLossTask | ClassLogLossTask]

    def __init__(
        self,
        classes: int | Sequence[Label] | Array | None = None,
        *,
        score_type: Literal["probability", "logit"] = "probability",
        log_loss_eps: float = 2**-52,
    ) -> None:
        given = None if classes is None else settings.classes(classes)
        kind = settings.score_type(settings.choice("score_type", score_type, "probability", "logit"))
        eps = settings.log_loss_eps(log_loss_eps)
        super().__init__(
            LogLossTask(None, kind, eps) if given is None else ClassLogLossTask(given, kind, eps)
        )

    def update(self, y_true: Any, y_score: Any, sample_weight: Any = None) -> None:
        """Add a batch, or one row. Bad input raises `InputError` and changes nothing."""
        self._engine.update((y_true, y_score, sample_weight))

    def compute(self) -> Report:
        """`log_loss` and `brier_score`."""
        return report_of(self)
