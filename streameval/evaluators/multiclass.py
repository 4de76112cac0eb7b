"""Every metric of a model that picks one of many classes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streameval._cached import cached
from streameval._types import Array, Floats, Label, Missing, ScoreType, State
from streameval.core.engine import Engine
from streameval.core.evaluator import Evaluator, read, report_of
from streameval.core.task import Judged
from streameval.errors import InputError, expect
from streameval.evaluators import one_vs_rest
from streameval.evaluators.calibrating import curve_of
from streameval.evaluators.classes import class_settings, require_averaged
from streameval.evaluators.judging import JudgingReader
from streameval.evaluators.one_vs_rest import OneVsRest, curve_settings
from streameval.formulas.calibration import CalibrationCurve, calibration_curve
from streameval.formulas.class_rates import ClassCounts
from streameval.formulas.class_scores import Judge, Verdicts
from streameval.inputs import settings
from streameval.inputs.class_scores import ClassScoreReader
from streameval.inputs.reader import Reader
from streameval.inputs.rows import PREDICTION, TRUTH, Rows
from streameval.report import Report
from streameval.summaries.base import Summaries, Summary
from streameval.summaries.bins import Bins
from streameval.summaries.class_losses import ClassLosses, Confidence
from streameval.summaries.class_report import WHY_UNDEFINED, class_report
from streameval.summaries.class_rows import ClassRows
from streameval.summaries.confusion import Cells
from streameval.summaries.per_class import TopClass
from streameval.summaries.runs import Runs
from streameval.summaries.sums import Margins, TopK

# Above this, even the occupied cells could take gigabytes. Stored state depends on the number.
_MOST_CLASSES_WITH_MATRIX = 5000
_MOST_CONFIDENCE_BINS = 4096


@dataclass(frozen=True)
class MulticlassTask(OneVsRest):
    classes: int | list[Label]
    score_type: ScoreType
    exact: bool
    max_bins: int
    curves: bool
    top_k: list[int]
    class_axis: int | None
    ignore_label: Label | None
    missing: Missing
    log_loss_eps: float
    adaptive: bool
    beta: list[float]
    average_over: list[Label] | None
    class_names: list[str] | None
    ordinal: bool
    micro: bool

    @cached
    def reader(self) -> Reader:
        how = self.class_axis, self.ignore_label, self.missing
        if self.curves:
            return ClassScoreReader(self.classes, self.score_type, *how)
        return JudgingReader(self.classes, self._judge, *how)

    @property
    def _judge(self) -> Judge:
        return Judge(self.score_type, self.log_loss_eps, ranks=bool(self.top_k), log_odds=self.curves)

    def summaries(self) -> list[Summary]:
        parts, width = self.curve_summaries(every_row=True), self.width
        parts.append(Cells() if width <= _MOST_CLASSES_WITH_MATRIX else Margins(np.zeros((3, width))))
        if self.top_k:
            parts.append(TopK(np.zeros(len(self.top_k) + 1), tuple(self.top_k)))
        if self.score_type != "raw":
            parts += [ClassLosses(self.score_type == "logit", self.log_loss_eps), Confidence()]
            if self.curves:
                kept = Runs() if self.exact else Bins(True, min(self.max_bins, _MOST_CONFIDENCE_BINS))
                parts.append(TopClass.of(kept, 1, every_row=True))
        return parts

    def prepare(self, truth: Array, prediction: Array, weights: Floats | None) -> ClassRows:
        if not self.curves:
            return ClassRows(truth, Verdicts(*prediction.T), weights)
        verdicts = self._judge(truth, prediction)
        return ClassRows(truth, verdicts, weights, prediction, self.score_type == "logit")

    def judged(self, rows: Rows) -> Judged:
        scores = rows.columns[PREDICTION]
        predicted = scores.argmax(axis=1) if self.curves else Verdicts(*scores.T).prediction
        return Judged(predicted == rows.columns[TRUTH])

    def restore(self, stored: State) -> Summaries:
        state = super().restore(stored)
        expect(Cells not in state or state[Cells].classes_needed <= self.width, "a cell has no label")
        return state

    def report(self, state: Summaries) -> Report:
        pools = self.micro or self.average_over is not None
        parts = [class_report(self._class_counts(state), self.names, self.averaged, self.beta, micro=pools)]
        if self.ordinal:
            parts.append(Report(state[Cells].ordinal_kappas(self.width)))
        if TopK in state:
            parts.append(Report(state[TopK].accuracies()))
        if ClassLosses in state:
            parts += [state[ClassLosses].report(), state[Confidence].report(state.count)]
        return self.reported(
            state, *parts, *self.curve_reports(state, micro=self.micro), why_undefined=WHY_UNDEFINED
        )

    def listed(self, state: Summaries) -> tuple[Sequence[Label], Cells]:
        if Cells not in state:
            raise InputError(
                f"Above {_MOST_CLASSES_WITH_MATRIX:,} classes, the matrix is not kept.\n"
                "Use per_class() for each class's counts, or feed predicted labels to a ConfusionMatrix."
            )
        return self.names, state[Cells]

    def _class_counts(self, state: Summaries) -> ClassCounts:
        return (
            ClassCounts(*state[Margins].sums) if Margins in state else state[Cells].class_counts(self.width)
        )

    def matrices(self, state: Summaries) -> Floats:
        return self._class_counts(state).matrices()

    @property
    def ignored_class(self) -> Label | None:
        return self.ignore_label

    def whole_calibration(self, state: Summaries, how: tuple[int, bool] | None) -> CalibrationCurve:
        if how is None:
            return calibration_curve(state[Confidence].weight[0], state[Confidence].probability[0])
        self.require_curves()
        if TopClass.name in state.lacking:
            raise InputError(
                "Some rows were saved by a release that kept only 15 equal bins of confidence.\n"
                "Use those, or name a class."
            )
        return curve_of(state[TopClass].of_class(0).ranking(every_threshold=True), how, logits=False)


class MulticlassEvaluator(Evaluator):
    """Accuracy, per-class rates, losses and curves, from a score for each class.

    >>> evaluator = MulticlassEvaluator(["cat", "dog", "emu"], top_k=[2])
    >>> evaluator.update(["cat", "emu"], [[0.7, 0.2, 0.1], [0.1, 0.5, 0.4]])
    >>> report = evaluator.compute()
    >>> report["accuracy"], report["top_2_accuracy"], evaluator.per_class()["cat"]["recall"]
    (0.5, 1.0, 1.0)

    Args:
        classes: The number of classes, or their labels in column order.
        score_type: "probability" (rows sum to 1), "logit", or "raw". It is never guessed.
        exact: Keep every score, rather than bins.
        max_bins: Bins per class. By default, bins and waiting rows together stay under 100 MB.
        top_k: Each k at which to report top-k accuracy.
        curves: Whether to keep scores for AUC, AP and curves. The default is True up to 2,000 classes.
        class_axis: Where the classes are in `y_score`: 1 for `(B, C, H, W)`. By default they are on the
            last axis, and scores with four or more axes are refused if axis 1 would fit too.
        ignore_label: Rows with this label are dropped before their scores are checked.
        missing: "raise" on a NaN or null, or "skip" its row and count it in `skipped`.
        log_loss_eps: The log loss clips probabilities to `[eps, 1 - eps]`.
        adaptive: As in `BinaryEvaluator`, for each class.
        beta: As in `BinaryEvaluator`. It adds keys such as `f2_macro`.
        average_over: The classes in the `_macro`, `_weighted` and `_micro` keys, say without a
            background. The rows of the others still count. It adds the `_micro` rates.
        class_names: Names for classes that are numbers: a list in their order, or a dict.
        ordinal: The classes are in order, like grades. It adds the linear and quadratic kappas.
        micro: Adds the `_micro` rates and areas, which pool every class's scores and so take longer to read.
    """

    _engine: Engine[MulticlassTask]

    def __init__(
        self,
        classes: int | Sequence[Label] | Array,
        *,
        score_type: ScoreType = "probability",
        exact: bool = False,
        max_bins: int | None = None,
        top_k: Iterable[int] = (),
        curves: bool | None = None,
        class_axis: int | None = None,
        ignore_label: Label | None = None,
        missing: Missing = "raise",
        log_loss_eps: float = 2**-52,
        adaptive: bool = True,
        beta: float | Iterable[float] = (),
        average_over: Iterable[Label] | None = None,
        class_names: Sequence[str] | Mapping[Any, str] | None = None,
        ordinal: bool = False,
        micro: bool = False,
    ) -> None:
        given = settings.classes(classes)
        task = MulticlassTask(
            classes=given,
            score_type=settings.score_type(score_type),
            **curve_settings(given, exact, max_bins, curves, adaptive),
            top_k=settings.several(top_k, lambda k: settings.whole("top_k", k, least=1)),
            class_axis=settings.class_axis(class_axis),
            ignore_label=settings.label("ignore_label", ignore_label),
            missing=settings.missing(missing),
            log_loss_eps=settings.log_loss_eps(log_loss_eps),
            **class_settings(given, beta, average_over, class_names),
            ordinal=settings.flag("ordinal", ordinal),
            micro=settings.flag("micro", micro),
        )
        if task.ordinal and task.width > _MOST_CLASSES_WITH_MATRIX:
            raise settings.refusal("ordinal", ordinal, f"it only up to {_MOST_CLASSES_WITH_MATRIX:,} classes")
        require_averaged(task.average_over, task.ignore_label)
        super().__init__(task)

    def update(self, y_true: Any, y_score: Any, sample_weight: Any = None) -> None:
        """Add labels of any shape, and scores of that shape plus a class axis.

        The caller's arrays are neither kept nor changed. Bad input raises `InputError` and changes nothing.
        """
        self._engine.update((y_true, y_score, sample_weight))

    def compute(self) -> Report:
        """Every metric of the rows so far. docs/reference/metrics.md defines the keys."""
        return report_of(self)

    def confusion_matrix(self) -> Array:
        """The counts, with true classes in rows, in the order of `classes`."""
        labels, cells = self._engine.task.listed(read(self))
        return cells.matrix(len(labels))

    per_class = one_vs_rest.per_class
    roc_curve, pr_curve = one_vs_rest.roc_curve, one_vs_rest.pr_curve
    best_threshold, best_thresholds = one_vs_rest.best_threshold, one_vs_rest.best_thresholds
    calibration_curve, calibrator = one_vs_rest.calibration_curve, one_vs_rest.calibrator
