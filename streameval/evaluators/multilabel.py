"""`MultilabelEvaluator`: every metric of a model that gives each row any number of labels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from streameval._cached import cached
from streameval._sentences import IF_PROBABILITIES
from streameval._text import show_all
from streameval._types import Array, Floats, Label, Missing, ScoreType
from streameval.core.engine import Engine
from streameval.core.evaluator import Evaluator, read_state, report_of
from streameval.core.task import RowCorrectness
from streameval.errors import InputError
from streameval.evaluators import one_vs_rest
from streameval.evaluators.calibrating import CurveBinning
from streameval.evaluators.class_settings import class_columns, parse_class_settings
from streameval.evaluators.one_vs_rest import OneVsRestTask, parse_curve_settings
from streameval.formulas.calibration import CalibrationCurve
from streameval.formulas.class_rates import ClassCounts
from streameval.formulas.rates import rates
from streameval.inputs import settings
from streameval.inputs.arrays import to_array
from streameval.inputs.labels import as_label
from streameval.inputs.multilabel import IGNORED, MultilabelReader
from streameval.inputs.rows import PREDICTION, TRUTH, Rows
from streameval.report import Report
from streameval.summaries.base import Summaries, Summary
from streameval.summaries.class_report import averaged_rates
from streameval.summaries.grouped_state import GroupedState
from streameval.summaries.multilabel import LabelConfusion, MultilabelLosses, MultilabelRows, SampleAverages
from streameval.summaries.per_class import PerClassScores
from streameval.summaries.report_columns import ReportColumns, as_counts
from streameval.summaries.rows_by_group import RowsByGroup, is_column_of

_MIN_SUSPICIOUS_LOGITS = 30  # This many logits are unlikely to be all 0 or more by chance.


@dataclass(frozen=True)
class MultilabelTask(OneVsRestTask):
    """The task of a `MultilabelEvaluator`, whose docstring describes the settings."""

    labels: int | list[Label]
    score_type: ScoreType
    threshold: float | list[float] | None
    exact: bool
    max_bins: int
    curves: bool
    class_axis: int | None
    ignore_label: Label | None
    missing: Missing
    adaptive: bool
    beta: list[float]
    average_over: list[Label] | None
    class_names: list[str] | None
    log_loss_eps: float

    @cached
    def reader(self) -> MultilabelReader:
        return MultilabelReader(
            self.labels, self.score_type, self.class_axis, self.ignore_label, self.missing
        )

    def summaries(self) -> list[Summary]:
        parts = self._curve_summaries(has_every_row=self.ignore_label is None)
        if self.threshold is not None:
            parts.append(LabelConfusion(np.zeros((1, self.width + 1, 2, 2))))
            parts.append(SampleAverages.empty(tuple(self.beta), self.averaged))
        if self.score_type != "raw":
            parts.append(MultilabelLosses(self.score_type == "logit", self.log_loss_eps))
        return parts

    def prepare_groups(self, rows: RowsByGroup) -> MultilabelRows:
        return MultilabelRows(*rows, np.array(self.threshold, float, ndmin=1))

    def _could_have_read(self, rows: RowsByGroup) -> bool:
        if not is_column_of(rows.truth, "bi", IGNORED, 1, (self.width,)):
            return False
        # The score of an ignored entry may be anything.
        has_shape = rows.prediction.shape == rows.truth.shape
        return has_shape and is_column_of(np.where(rows.truth == IGNORED, 0, rows.prediction).ravel(), "f")

    def row_correctness(self, rows: Rows) -> RowCorrectness | None:
        if self.threshold is None:
            return None
        truth = rows.columns[TRUTH]
        predicted = self.prepare(truth, rows.columns[PREDICTION], None).predicted
        return RowCorrectness(((predicted == (truth == 1)) | (truth == IGNORED)).all(axis=1))

    @property
    def max_total_weight(self) -> float:
        return super().max_total_weight / self.width  # Micro averages add up every label's weight.

    def matrices(self, state: Summaries) -> Floats | None:
        return None if self.threshold is None else state[LabelConfusion].matrices[0]

    def report_columns(self, state: GroupedState) -> ReportColumns:
        metrics = ReportColumns()
        if self.threshold is not None:
            confusion = state[LabelConfusion]
            (_, fp), (fn, tp) = by_cell = confusion.matrices.transpose(2, 3, 0, 1).copy()
            (all_tn, all_fp), (all_fn, all_tp) = by_cell.sum(axis=3)
            overall = {
                "subset_accuracy": confusion.subset_accuracy(),
                "hamming_loss": rates(all_tp, all_fp, all_fn, all_tn)["error_rate"],
            }
            averages = averaged_rates(
                ClassCounts(tp, fp, fn), self.names, self.averaged, self.beta, micro=True
            )
            metrics = ReportColumns(overall) | averages | state[SampleAverages].columns()
            metrics |= self._logit_notes(below=all_tn + all_fn, above=all_fp + all_tp)
        if MultilabelLosses in state:
            metrics |= state[MultilabelLosses].columns()
        metrics |= self._curve_columns(state, micro=True)
        reason = "the labels or the predictions lack either positives or negatives"
        return self._complete_columns(state, metrics, lambda _: reason)

    def overall_calibration_curve(self, state: Summaries, binning: CurveBinning) -> CalibrationCurve:
        self.require_curves()
        ranking = state[PerClassScores].pooled(self.averaged).ranked_blocks(every_threshold=True)
        return binning.curve(ranking, logits=self.score_type == "logit")

    def _logit_notes(self, below: Floats, above: Floats) -> ReportColumns:
        """Return a note for each group with no logit below 0, whose scores may really be probabilities."""
        if self.score_type != "logit" or self.threshold != 0:
            return ReportColumns()
        groups = ((below == 0) & (above >= _MIN_SUSPICIOUS_LOGITS)).nonzero()[0].tolist()
        return ReportColumns(notes=dict.fromkeys(groups, ("No logit is below 0. " + IF_PROBABILITIES,)))


def _parse_thresholds(
    given: Any, score_type: ScoreType, labels: Sequence[Label], names: list[str] | None
) -> float | list[float] | None:
    """Check a user's `threshold`. Return one for all the labels, or a list if they differ between labels."""
    if hasattr(given, "iloc") and given.ndim == 1 and not given.index.equals(given.reset_index().index):
        given = given.to_dict()  # It is a pandas Series that is indexed by label.
    if isinstance(given, Mapping):
        # Keys are compared as text, since that is all that JSON has.
        columns = {str(key): column for key, column in class_columns(labels, names).items()}
        by_column = {columns.get(str(as_label(key))): threshold for key, threshold in given.items()}
        if None in by_column or not len(by_column) == len(given) == len(labels):
            raise settings.setting_error("threshold", given, f"one for each of {show_all(names or labels)}")
        given = [by_column[column] for column in range(len(labels))]
    if given is None or isinstance(given, Real | str) or not (array := to_array(given, "threshold")).ndim:
        return settings.threshold(given, score_type)
    if array.shape != (len(labels),):
        expected = f"one number, or one for each of the {len(labels):,} labels"
        raise settings.setting_error("threshold", given, expected)
    thresholds = [settings.explicit_threshold(threshold, score_type) for threshold in array.tolist()]
    return thresholds if len({*thresholds}) > 1 else thresholds[0]


class MultilabelEvaluator(Evaluator):
    """The per-label rates and curves of a multilabel model, and their averages.

    >>> evaluator = MultilabelEvaluator(["music", "speech"])
    >>> evaluator.update([[1, 0], [1, 1]], [[0.9, 0.2], [0.4, 0.8]])
    >>> report = evaluator.compute()
    >>> report["subset_accuracy"], report["hamming_loss"], report["average_precision_macro"]
    (0.5, 0.25, 1.0)

    Args:
        labels: The number of labels, or their names in column order.
        score_type: "probability", "logit", or "raw" if only the order matters. It is never guessed.
        threshold: A label is predicted when `score >= threshold`. The default is 0.5 for probabilities and 0
            for logits. For one per label, pass a list, or a dict such as `best_thresholds()` gives.
        exact: Keep every score, rather than bins.
        max_bins: The most bins for each label. By default, bins and buffered rows together stay under 100 MB.
        curves: Whether to keep scores for AUC, AP and curves. The default is True up to 2,000 labels.
        class_axis: Where the labels are in both arrays: 1 for `(B, L, H, W)`. The default is the last axis.
        ignore_label: Single entries of `y_true` with this value are dropped. The rest of their row counts.
        missing: "raise" on a NaN or null, or "skip" its row and count it in `skipped`.
        adaptive: Keep the order of the rows inside a bin that a heavy tie or a tight cluster crowds.
        beta: Adds an F score for each value, in which recall matters that many times as much as precision.
        average_over: The labels in the `_macro`, `_weighted`, `_micro` and `_samples` keys.
        class_names: Names for labels that are numbers: a list in their order, or a dict.
        log_loss_eps: The log loss clips probabilities to `[eps, 1 - eps]`.
    """

    _engine: Engine[MultilabelTask]

    def __init__(
        self,
        labels: int | Sequence[Label] | Array,
        *,
        score_type: ScoreType = "probability",
        threshold: float | Sequence[float] | Mapping[Any, float] | Array | None = None,
        exact: bool = False,
        max_bins: int | None = None,
        curves: bool | None = None,
        class_axis: int | None = None,
        ignore_label: Label | None = None,
        missing: Missing = "raise",
        adaptive: bool = True,
        beta: float | Iterable[float] = (),
        average_over: Iterable[Label] | None = None,
        class_names: Sequence[str] | Mapping[Any, str] | None = None,
        log_loss_eps: float = 2**-52,
    ) -> None:
        classes = settings.classes(labels, "labels", least=1)
        score_type = settings.score_type(score_type)
        reporting = parse_class_settings(classes, beta, average_over, class_names)
        all_labels = range(classes) if isinstance(classes, int) else classes
        task = MultilabelTask(
            labels=classes,
            score_type=score_type,
            threshold=_parse_thresholds(threshold, score_type, all_labels, reporting["class_names"]),
            **parse_curve_settings(classes, exact, max_bins, curves, adaptive),
            class_axis=settings.class_axis(class_axis),
            ignore_label=settings.label("ignore_label", ignore_label),
            missing=settings.missing(missing),
            log_loss_eps=settings.log_loss_eps(log_loss_eps),
            **reporting,
        )
        if task.threshold is None and not task.curves:
            raise InputError(
                "Raw scores without curves leave nothing to report.\nPass threshold= or curves=True."
            )
        super().__init__(task)

    def update(self, y_true: Any, y_score: Any, sample_weight: Any = None) -> None:
        """Add a batch of rows.

        The caller's arrays are neither kept nor changed. Bad input raises `InputError` and changes nothing.

        Args:
            y_true: A 0 or 1 for each row and label, usually in shape `(rows, labels)`.
            y_score: The scores, in an array of the same shape.
            sample_weight: A weight of 0 or more for each row, or one weight that applies to every row.
        """
        self._engine.update((y_true, y_score, sample_weight))

    def compute(self) -> Report:
        """Return a report of every metric of the rows so far. docs/reference/metrics.md defines the keys."""
        return report_of(self)

    def confusion_matrix(self) -> Array:
        """Return `[[tn, fp], [fn, tp]]` for each label, in an array of shape `(labels, 2, 2)`."""
        if (matrices := self._engine.task.matrices(read_state(self))) is None:
            raise settings.no_threshold_error()
        return as_counts(matrices)

    per_class = one_vs_rest.per_class
    roc_curve, pr_curve = one_vs_rest.roc_curve, one_vs_rest.pr_curve
    best_threshold, best_thresholds = one_vs_rest.best_threshold, one_vs_rest.best_thresholds
    calibration_curve, calibrator = one_vs_rest.calibration_curve, one_vs_rest.calibrator
