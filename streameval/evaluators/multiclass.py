"""`MulticlassEvaluator`: every metric of a model that picks one of many classes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streameval._cached import cached
from streameval._types import Array, Floats, Label, Missing, ScoreType, State
from streameval.core.engine import Engine
from streameval.core.evaluator import Evaluator, read_state, report_of
from streameval.core.task import RowCorrectness
from streameval.errors import InputError, expect
from streameval.evaluators import one_vs_rest
from streameval.evaluators.calibrating import CurveBinning
from streameval.evaluators.class_settings import parse_class_settings, refuse_empty_average
from streameval.evaluators.one_vs_rest import OneVsRestTask, parse_curve_settings
from streameval.evaluators.reducing_reader import ReducingReader
from streameval.formulas.calibration import CalibrationCurve, calibration_curve
from streameval.formulas.class_rates import ClassCounts
from streameval.formulas.class_scores import RowResults, RowScorer
from streameval.inputs import settings
from streameval.inputs.class_scores import ClassScoreReader
from streameval.inputs.reader import Reader
from streameval.inputs.rows import PREDICTION, TRUTH, Rows
from streameval.report import Report
from streameval.summaries.base import Summaries, Summary
from streameval.summaries.bins import Bins
from streameval.summaries.class_report import ONE_CLASS_REASON, class_rate_columns
from streameval.summaries.confusion import SparseConfusion
from streameval.summaries.exact_scores import ExactScores
from streameval.summaries.grouped_state import GroupedState
from streameval.summaries.multiclass import (
    ClassMargins,
    ConfidenceBins,
    MulticlassLosses,
    MulticlassRows,
    TopKHits,
)
from streameval.summaries.per_class import ConfidenceScores
from streameval.summaries.report_columns import ReportColumns
from streameval.summaries.rows_by_group import RowsByGroup, is_column_of

# Above this, even the matrix's occupied cells could take gigabytes. Stored state depends on this number.
_MAX_CLASSES_WITH_MATRIX = 5000
_MAX_CONFIDENCE_BINS = 4096


@dataclass(frozen=True)
class MulticlassTask(OneVsRestTask):
    """The task of a `MulticlassEvaluator`, whose docstring describes the settings."""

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
        common = self.class_axis, self.ignore_label, self.missing
        if self.curves:
            return ClassScoreReader(self.classes, self.score_type, *common)
        return ReducingReader(self.classes, self._scorer, *common)

    @property
    def _scorer(self) -> RowScorer:
        return RowScorer(self.score_type, self.log_loss_eps, ranks=bool(self.top_k), log_odds=self.curves)

    @property
    def ignored_class(self) -> Label | None:
        return self.ignore_label

    def summaries(self) -> list[Summary]:
        parts = self._curve_summaries(has_every_row=True)
        if self.width <= _MAX_CLASSES_WITH_MATRIX:
            parts.append(SparseConfusion())
        else:
            parts.append(ClassMargins(np.zeros((1, 3, self.width))))
        if self.top_k:
            parts.append(TopKHits(np.zeros((1, len(self.top_k) + 1)), tuple(self.top_k)))
        if self.score_type != "raw":
            parts += [MulticlassLosses(self.score_type == "logit", self.log_loss_eps), ConfidenceBins()]
            if self.curves:
                bins = Bins(probability=True, max_bins=min(self.max_bins, _MAX_CONFIDENCE_BINS))
                parts.append(
                    ConfidenceScores.empty(ExactScores() if self.exact else bins, 1, has_every_row=True)
                )
        return parts

    def prepare_groups(self, rows: RowsByGroup) -> MulticlassRows:
        truth, scores, weights, edges = rows
        if not self.curves:  # Then the reader has already reduced the scores to each row's results.
            return MulticlassRows(truth, RowResults(*scores.T), weights, edges)
        results = self._scorer(truth, scores)
        return MulticlassRows(truth, results, weights, edges, scores, logits=self.score_type == "logit")

    def _could_have_read(self, rows: RowsByGroup) -> bool:
        values_per_row, last_class = self.width if self.curves else self._scorer.width, self.width - 1
        return (
            is_column_of(rows.truth, "iu", 0, last_class)
            and is_column_of(rows.prediction, "f", row_shape=(values_per_row,))
            and (self.curves or is_column_of(RowResults(*rows.prediction.T).prediction, "f", 0, last_class))
        )

    def row_correctness(self, rows: Rows) -> RowCorrectness:
        scores = rows.columns[PREDICTION]
        predicted = scores.argmax(axis=1) if self.curves else RowResults(*scores.T).prediction
        return RowCorrectness(predicted == rows.columns[TRUTH])

    def restore(self, stored: State) -> Summaries:
        state = super().restore(stored)
        if SparseConfusion in state:
            expect(state[SparseConfusion].min_class_count <= self.width, "a cell has no label")
        return state

    def report_columns(self, state: GroupedState) -> ReportColumns:
        micro_rates = self.micro or self.average_over is not None
        counts = self._class_counts(state)
        metrics = class_rate_columns(counts, self.names, self.averaged, self.beta, micro=micro_rates)
        if self.ordinal:
            metrics |= ReportColumns(state[SparseConfusion].ordinal_kappas(self.width))
        if TopKHits in state:
            metrics |= state[TopKHits].columns()
        if MulticlassLosses in state:
            metrics |= state[MulticlassLosses].columns()
            metrics |= state[ConfidenceBins].ece_columns(state.counts.counted)
        metrics |= self._curve_columns(state, micro=self.micro)
        return self._complete_columns(state, metrics, lambda _: ONE_CLASS_REASON)

    def labelled_matrix(self, state: Summaries) -> tuple[Sequence[Label], SparseConfusion]:
        """Return the class names and the confusion matrix, or raise `InputError` if none is kept."""
        if SparseConfusion not in state:
            raise InputError(
                f"Above {_MAX_CLASSES_WITH_MATRIX:,} classes, the matrix is not kept.\n"
                "Use per_class() for each class's counts, or feed predicted labels to a ConfusionMatrix."
            )
        return self.names, state[SparseConfusion]

    def _class_counts(self, state: Summaries | GroupedState) -> ClassCounts:
        if ClassMargins in state:
            return ClassCounts(*state[ClassMargins].sums.swapaxes(0, 1))
        return state[SparseConfusion].class_counts(self.width)

    def matrices(self, state: Summaries) -> Floats:
        return self._class_counts(state).of_group(0).matrices()

    def overall_calibration_curve(self, state: Summaries, binning: CurveBinning) -> CalibrationCurve:
        if binning.matches_ece:
            return calibration_curve(state[ConfidenceBins].weight[0], state[ConfidenceBins].probability[0])
        self.require_curves()
        if ConfidenceScores.name in state.missing_summaries:
            raise InputError(
                "Some rows were saved by a release that kept only 15 equal bins of confidence.\n"
                "Use those, or name a class."
            )
        return binning.curve(
            state[ConfidenceScores].of_class(0).ranked_blocks(every_threshold=True), logits=False
        )


class MulticlassEvaluator(Evaluator):
    """The accuracy, per-class rates, losses and curves of a model that gives a score for each class.

    >>> evaluator = MulticlassEvaluator(["cat", "dog", "emu"], top_k=[2])
    >>> evaluator.update(["cat", "emu"], [[0.7, 0.2, 0.1], [0.1, 0.5, 0.4]])
    >>> report = evaluator.compute()
    >>> report["accuracy"], report["top_2_accuracy"], evaluator.per_class()["cat"]["recall"]
    (0.5, 1.0, 1.0)

    Args:
        classes: The number of classes, or their labels in column order.
        score_type: "probability" (rows sum to 1), "logit", or "raw". It is never guessed.
        exact: Keep every score, rather than bins.
        max_bins: The most bins for each class. By default, bins and buffered rows together stay under 100 MB.
        top_k: Each k at which to report top-k accuracy.
        curves: Whether to keep scores for AUC, AP and curves. The default is True up to 2,000 classes.
        class_axis: Where the classes are in `y_score`: 1 for `(B, C, H, W)`. By default they are on the
            last axis, and scores with four or more axes are refused if axis 1 would fit too.
        ignore_label: Rows with this label are dropped before their scores are checked.
        missing: "raise" on a NaN or null, or "skip" its row and count it in `skipped`.
        log_loss_eps: The log loss clips probabilities to `[eps, 1 - eps]`.
        adaptive: Keep the order of the rows inside a bin that a heavy tie or a tight cluster crowds.
        beta: Adds an F score for each value, in which recall matters that many times as much as precision.
            For example, 2 adds keys such as `f2_macro`.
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
        labels = settings.classes(classes)
        task = MulticlassTask(
            classes=labels,
            score_type=settings.score_type(score_type),
            **parse_curve_settings(labels, exact, max_bins, curves, adaptive),
            top_k=settings.one_or_many(top_k, lambda k: settings.whole_number("top_k", k, least=1)),
            class_axis=settings.class_axis(class_axis),
            ignore_label=settings.label("ignore_label", ignore_label),
            missing=settings.missing(missing),
            log_loss_eps=settings.log_loss_eps(log_loss_eps),
            **parse_class_settings(labels, beta, average_over, class_names),
            ordinal=settings.flag("ordinal", ordinal),
            micro=settings.flag("micro", micro),
        )
        if task.ordinal and task.width > _MAX_CLASSES_WITH_MATRIX:
            expected = f"it only up to {_MAX_CLASSES_WITH_MATRIX:,} classes"
            raise settings.setting_error("ordinal", ordinal, expected)
        refuse_empty_average(task.average_over, task.ignore_label)
        super().__init__(task)

    def update(self, y_true: Any, y_score: Any, sample_weight: Any = None) -> None:
        """Add a batch of rows.

        The caller's arrays are neither kept nor changed. Bad input raises `InputError` and changes nothing.

        Args:
            y_true: The true labels, in an array of any shape.
            y_score: The scores, in an array of that shape plus a class axis.
            sample_weight: A weight of 0 or more for each row, or one weight that applies to every row.
        """
        self._engine.update((y_true, y_score, sample_weight))

    def compute(self) -> Report:
        """Return a report of every metric of the rows so far. docs/reference/metrics.md defines the keys."""
        return report_of(self)

    def confusion_matrix(self) -> Array:
        """Return the counts, with a row for each true class, in the order of `classes`."""
        labels, confusion = self._engine.task.labelled_matrix(read_state(self))
        return confusion.matrix(len(labels))

    per_class = one_vs_rest.per_class
    roc_curve, pr_curve = one_vs_rest.roc_curve, one_vs_rest.pr_curve
    best_threshold, best_thresholds = one_vs_rest.best_threshold, one_vs_rest.best_thresholds
    calibration_curve, calibrator = one_vs_rest.calibration_curve, one_vs_rest.calibrator
