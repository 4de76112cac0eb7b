"""Every metric of a model that gives each row any number of labels."""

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
from streameval.core.evaluator import Evaluator, read, report_of
from streameval.core.task import Judged
from streameval.errors import InputError
from streameval.evaluators import one_vs_rest
from streameval.evaluators.calibrating import curve_of
from streameval.evaluators.classes import class_settings, places_of
from streameval.evaluators.one_vs_rest import OneVsRest, curve_settings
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
from streameval.summaries.class_rows import MultilabelRows
from streameval.summaries.confusion import as_counts
from streameval.summaries.label_means import LabelLosses, RowRates
from streameval.summaries.per_class import PerClass
from streameval.summaries.sums import LabelOutcomes

_TOO_MANY_FOR_CHANCE = 30


@dataclass(frozen=True)
class MultilabelTask(OneVsRest):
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
        parts = self.curve_summaries(every_row=self.ignore_label is None)
        if self.threshold is not None:
            parts.append(LabelOutcomes(np.zeros((self.width + 1, 2, 2))))
            parts.append(RowRates.of(tuple(self.beta), self.averaged))
        if self.score_type != "raw":
            parts.append(LabelLosses(self.score_type == "logit", self.log_loss_eps))
        return parts

    def prepare(self, truth: Array, prediction: Array, weights: Floats | None) -> MultilabelRows:
        return MultilabelRows(truth, prediction, weights, np.array(self.threshold, float, ndmin=1))

    def judged(self, rows: Rows) -> Judged | None:
        if self.threshold is None:
            return None
        truth = rows.columns[TRUTH]
        flagged = self.prepare(truth, rows.columns[PREDICTION], None).flagged
        return Judged(((flagged == (truth == 1)) | (truth == IGNORED)).all(axis=1))

    @property
    def heaviest(self) -> float:
        return super().heaviest / self.width  # Micro averages add up every label's weight.

    def matrices(self, state: Summaries) -> Floats | None:
        return None if self.threshold is None else state[LabelOutcomes].matrices

    def report(self, state: Summaries) -> Report:
        parts = []
        if (matrices := self.matrices(state)) is not None:
            tn, fp, fn, tp = matrices.reshape(-1, 4).T
            whole_rows = {
                "subset_accuracy": state[LabelOutcomes].subset_accuracy(),
                "hamming_loss": rates(tp.sum(), fp.sum(), fn.sum(), tn.sum())["error_rate"],
            }
            parts += [
                Report(whole_rows),
                averaged_rates(ClassCounts(tp, fp, fn), self.names, self.averaged, self.beta, micro=True),
                state[RowRates].report(),
                Report(notes=self._logit_notes(matrices)),
            ]
        if LabelLosses in state:
            parts.append(state[LabelLosses].report())
        reason = "the labels or the predictions lack either positives or negatives"
        return self.reported(state, *parts, *self.curve_reports(state, micro=True), why_undefined=reason)

    def whole_calibration(self, state: Summaries, how: tuple[int, bool] | None) -> CalibrationCurve:
        self.require_curves()
        ranking = state[PerClass].pooled(self.averaged).ranking(every_threshold=True)
        return curve_of(ranking, how, logits=self.score_type == "logit")

    def _logit_notes(self, matrices: Floats) -> list[str]:
        """Probabilities read as logits put every cell above the threshold of 0."""
        below, above = matrices.sum(axis=(0, 1))
        if self.score_type != "logit" or self.threshold != 0 or below or above < _TOO_MANY_FOR_CHANCE:
            return []
        return ["No logit is below 0. " + IF_PROBABILITIES]


def _thresholds(given: Any, kind: ScoreType, labels: Sequence[Label], names: list[str] | None) -> Any:
    """One for all the labels, or a list with one for each."""
    if hasattr(given, "iloc") and given.ndim == 1 and not given.index.equals(given.reset_index().index):
        given = given.to_dict()
    if isinstance(given, Mapping):
        places = {str(own): at for own, at in places_of(labels, names).items()}  # JSON's keys are text.
        by_place = {places.get(str(as_label(key))): own for key, own in given.items()}
        if None in by_place or not len(by_place) == len(given) == len(labels):
            raise settings.refusal("threshold", given, f"one for each of {show_all(names or labels)}")
        given = [by_place[at] for at in range(len(labels))]
    if given is None or isinstance(given, Real | str) or not (array := to_array(given, "threshold")).ndim:
        return settings.threshold(given, kind)
    if array.shape != (len(labels),):
        raise settings.refusal(
            "threshold", given, f"one number, or one for each of the {len(labels):,} labels"
        )
    cuts = [settings.any_threshold(own, kind) for own in array.tolist()]
    return cuts if len({*cuts}) > 1 else cuts[0]


class MultilabelEvaluator(Evaluator):
    """Per-label rates and curves with their averages, from two `(n, L)` arrays: 0/1 cells, and scores.

    >>> evaluator = MultilabelEvaluator(["music", "speech"])
    >>> evaluator.update([[1, 0], [1, 1]], [[0.9, 0.2], [0.4, 0.8]])
    >>> report = evaluator.compute()
    >>> report["subset_accuracy"], report["hamming_loss"], report["average_precision_macro"]
    (0.5, 0.25, 1.0)

    Args:
        labels: The number of labels, or their names in column order.
        threshold: A label is predicted when `score >= threshold`; the defaults are `BinaryEvaluator`'s. For
            one per label, pass a list, or a dict such as `best_thresholds()` gives.
        ignore_label: Single cells of `y_true` with this value are dropped.

    The other settings are `MulticlassEvaluator`'s.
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
        given, score_type = settings.classes(labels, "labels", least=1), settings.score_type(score_type)
        reporting = class_settings(given, beta, average_over, class_names)
        known = range(given) if isinstance(given, int) else given
        task = MultilabelTask(
            labels=given,
            score_type=score_type,
            threshold=_thresholds(threshold, score_type, known, reporting["class_names"]),
            **curve_settings(given, exact, max_bins, curves, adaptive),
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
        """Add 0/1 cells and their scores, in two arrays of one shape. A weight belongs to a row.

        The caller's arrays are neither kept nor changed. Bad input raises `InputError` and changes nothing.
        """
        self._engine.update((y_true, y_score, sample_weight))

    def compute(self) -> Report:
        """Every metric of the rows so far. docs/reference/metrics.md defines the keys."""
        return report_of(self)

    def confusion_matrix(self) -> Array:
        """`[[tn, fp], [fn, tp]]` for each label: an array of shape `(L, 2, 2)`."""
        if (matrices := self._engine.task.matrices(read(self))) is None:
            raise settings.no_threshold()
        return as_counts(matrices)

    per_class = one_vs_rest.per_class
    roc_curve, pr_curve = one_vs_rest.roc_curve, one_vs_rest.pr_curve
    best_threshold, best_thresholds = one_vs_rest.best_threshold, one_vs_rest.best_thresholds
    calibration_curve, calibrator = one_vs_rest.calibration_curve, one_vs_rest.calibrator
