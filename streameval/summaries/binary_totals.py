"""The fixed-size summaries of two-class rows: the confusion matrix, losses, calibration and the mean score.

Wherever an array has an axis for the two classes, the negatives come first.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from streameval._sentences import IF_PROBABILITIES, LOGIT, Advice, Sentence
from streameval._text import pluralize
from streameval._types import Array, Floats
from streameval.errors import expect
from streameval.formulas.arithmetic import pooled_mean, reweight_to_prevalence
from streameval.formulas.calibration import calibration_ratio, expected_calibration_error, normalized_entropy
from streameval.formulas.losses import logit_losses, probability_losses, sigmoid, sorted_loss_sums
from streameval.formulas.ragged import segment_sums
from streameval.formulas.rates import outcomes
from streameval.summaries.base import expect_weights
from streameval.summaries.binary_rows import GroupedRows, GroupedRun
from streameval.summaries.grouped_summary import GroupedTotals, one_group
from streameval.summaries.report_columns import ReportColumns, count_column

COUNT_KEYS = ("tp", "fp", "fn", "tn")

# These split scores into five ranges: below 0, exactly 0, between 0 and 1, exactly 1, and above 1.
_EXTREME_THRESHOLDS = (0, math.nextafter(0, 1), 1, math.nextafter(1, 2))
_AT_0_OR_1, _OUTSIDE = slice(1, None, 2), slice(0, None, 4)  # These select from those five ranges.
_MIN_SUSPICIOUS_LOGITS = 20  # This many logits are unlikely to lie in [0, 1] by chance.

ECE_BINS = 15
_INNER_EDGES = np.linspace(0, 1, ECE_BINS + 1)[1:-1]
_PROBABILITY_EDGES = tuple(_INNER_EDGES.tolist())
_LOGIT_EDGES = tuple(np.log(_INNER_EDGES / (1 - _INNER_EDGES)).tolist())
_CROWDED_SHARE = 0.8
_MIN_ROWS_FOR_CROWDED_NOTE = 100
_CROWDED_NOTE = Sentence(
    f"Most rows share one of the {ECE_BINS} bins of ece, so it cannot see errors among them.",
    Advice("calibration", ' calibration_curve(strategy="quantile") can.'),
)


@dataclass(frozen=True, eq=False)
class BinaryConfusion(GroupedTotals):
    """Each group's confusion matrix `[[tn, fp], [fn, tp]]` at one threshold."""

    name = "outcomes"
    stored = ("sums",)

    threshold: float
    sums: Floats = one_group(2, 2)

    def _from_rows(self, rows: GroupedRows) -> Self:
        by_class = [run.split_at((self.threshold,)).weights.reshape(-1, 2) for run in rows]
        return replace(self, sums=np.stack(by_class, axis=1))

    def check(self, weight: float | Floats) -> None:
        expect_weights(self.name, weight, self.sums)


def confusion_columns(
    matrices: Floats, prevalence: float | None = None, betas: Sequence[float] = ()
) -> ReportColumns:
    """Return the counts and rates of two-class confusion matrices, given in shape (groups, 2, 2)."""
    tn, fp, fn, tp = matrices.reshape(-1, 4).T
    values = outcomes(tp, fp, fn, tn, prevalence, betas)
    counts = count_column(np.array([values[key] for key in COUNT_KEYS]))
    return ReportColumns(values | dict(zip(COUNT_KEYS, counts, strict=True)))


def absent_class_reason(true_weights: Floats, predicted_weights: Floats | None) -> str:
    """Say why a two-class metric is undefined, given the weights of (negatives, positives)."""
    weights = true_weights.tolist() + ([] if predicted_weights is None else predicted_weights.tolist())
    pairs = zip(("negative", "positive", "predicted negative", "predicted positive"), weights, strict=False)
    return " and ".join([f"no row is {side}" for side, weight in pairs if not weight])


def absent_class_reasons(class_weights: Floats, matrices: Floats | None) -> Callable[[int], str]:
    """Return a function from a group's index to its `absent_class_reason`."""
    if matrices is None:
        return lambda group: absent_class_reason(class_weights[group], None)
    predicted_weights = matrices.sum(axis=1)
    return lambda group: absent_class_reason(class_weights[group], predicted_weights[group])


@dataclass(frozen=True, eq=False)
class BinaryLosses(GroupedTotals):
    """Each class's mean log loss and Brier score, and counts of the rows with extreme probabilities.

    It keeps means because huge weights would overflow sums.
    """

    name = "losses"
    stored = ("weight", "log_loss", "brier", "saturated", "clipped", "outside")
    mean_fields = ("log_loss", "brier")

    logits: bool
    eps: float
    weight: Floats = one_group(2)
    log_loss: Floats = one_group(2)
    brier: Floats = one_group(2)
    saturated: Floats = one_group(2, 2)  # Each class's weight at a score of exactly 0, and of exactly 1.
    clipped: Array = one_group(dtype=np.int64)  # The rows that gave their true class less than eps.
    outside: Array = one_group(dtype=np.int64)  # The rows whose score lies outside [0, 1].

    def _from_rows(self, rows: GroupedRows) -> Self:
        losses = [self._mean_losses(run, positive=bool(label)) for label, run in enumerate(rows)]
        log_loss, brier = np.stack(losses, axis=2)
        by_range = [run.split_at(_EXTREME_THRESHOLDS) for run in rows]
        return replace(
            self,
            weight=np.column_stack([run.weights for run in rows]),
            log_loss=log_loss,
            brier=brier,
            saturated=np.stack([run.weights.reshape(-1, 5)[:, _AT_0_OR_1] for run in by_range], axis=1),
            clipped=self._count_clipped(*rows),
            outside=(by_range[0].sizes + by_range[1].sizes).reshape(-1, 5)[:, _OUTSIDE].sum(axis=1),
        )

    def _mean_losses(self, run: GroupedRun, positive: bool) -> Floats:
        """Return one class's mean log loss and Brier score, in shape (2, groups)."""
        if self.logits:
            return run.means(2, partial(logit_losses, positive=positive))
        row_losses = partial(probability_losses, positive=positive, eps=self.eps)
        return run.means(2, row_losses, partial(sorted_loss_sums, positive=positive, eps=self.eps))

    def _count_clipped(self, negative: GroupedRun, positive: GroupedRun) -> Array:
        if self.logits or not self.eps:
            return np.zeros_like(negative.sizes)
        max_unclipped = min(1 - self.eps, math.nextafter(1, 0))
        low_positives = positive.search((self.eps,))[:, 0] - positive.edges[:-1]
        high_negatives = negative.edges[1:] - negative.search((max_unclipped,), inclusive=True)[:, 0]
        return np.asarray(low_positives + high_negatives)

    def check(self, weight: float | Floats) -> None:
        expect_weights(self.name, weight, self.weight)
        arrays = self.dump_groups().values()
        expect(all((array >= 0).all() for array in arrays), "its losses are negative or missing")

    def columns(self, prevalence: float | None = None) -> ReportColumns:
        """Return `log_loss` and `brier_score`, with notes about extreme scores."""
        by_class = np.array([self.log_loss, self.brier])
        weight = reweight_to_prevalence(self.weight, prevalence)
        means = pooled_mean(by_class[..., 0], weight[:, 0], by_class[..., 1], weight[:, 1])
        log_loss, brier = np.where(weight.sum(axis=1) > 0, means, np.nan)
        if self.logits:
            may_need_note = self.outside == 0
        else:
            may_need_note = (self.clipped + self.outside > 0) | self.saturated.any(axis=(1, 2))
        groups = (may_need_note | np.isinf(log_loss)).nonzero()[0].tolist()
        notes = {group: self._notes(group, log_loss[group]) for group in groups}
        return ReportColumns({"log_loss": log_loss, "brier_score": brier}, notes=notes)

    def _notes(self, group: int, log_loss: float) -> list[str]:
        """Return a group's notes on its losses, and on probabilities that tie at exactly 0 or 1."""
        weight, clipped, outside = self.weight[group], int(self.clipped[group]), int(self.outside[group])
        notes = loss_notes(log_loss, self.logits, self.eps, weight.sum(), clipped, outside)
        if self.logits:
            return notes
        for probability, tied in enumerate(self.saturated[group].T):
            # A tie at 0 or 1 loses order when it holds both classes, or every row.
            if tied.all() or (tied.any() and (np.abs(tied - weight) <= 1e-12 * weight).all()):
                percent = tied.sum() / weight.sum() * 100
                problem = f"{percent:.3g}% of the rows tie at a probability of exactly {probability}. "
                remedy = "If a sigmoid saturated, as it does in 16-bit floats, pass the logits with "
                notes.append(problem + Sentence(remedy, LOGIT, "."))
        return notes


def loss_notes(
    log_loss: float, logits: bool, eps: float, weight: float, clipped: int, outside: int
) -> list[str]:
    """Return notes about rows that were clipped or outside [0, 1], and about a likely wrong `score_type`."""
    notes: list[str] = []
    if clipped:
        notes.append(
            f"{pluralize(clipped, 'row')} gave the true class a probability below {eps:.3g}, and log_loss "
            + Sentence("counts that value instead", Advice("log_loss_eps", " (log_loss_eps)"), ". ")
            + Sentence("Logits, passed with ", LOGIT, ", are never clipped.")
        )
    if logits and not outside and weight >= _MIN_SUSPICIOUS_LOGITS:
        notes.append("Every logit lies in [0, 1]. " + IF_PROBABILITIES)
    if outside and not logits:
        rows = pluralize(outside, "row")
        notes.append(f"{rows} had a probability just outside [0, 1], which the losses clip.")
    if log_loss == math.inf:
        notes.append("log_loss is infinite because a row gave its true class no chance at all.")
    return notes


@dataclass(frozen=True, eq=False)
class CalibrationBins(GroupedTotals):
    """Each class's weight and mean probability in 15 equal ranges of probability."""

    name = "calibration"
    stored = ("weight", "probability")
    mean_fields = ("probability",)

    logits: bool
    weight: Floats = one_group(2, ECE_BINS)
    probability: Floats = one_group(2, ECE_BINS)

    def _from_rows(self, rows: GroupedRows) -> Self:
        weights, probabilities = zip(*map(self._bin_one_class, rows), strict=True)
        return replace(self, weight=np.stack(weights, axis=1), probability=np.stack(probabilities, axis=1))

    def _bin_one_class(self, grouped: GroupedRun) -> tuple[Floats, Floats]:
        """Return the weight and the mean probability in each bin, both in shape (groups, bins)."""
        # A probability on an edge belongs to the lower bin, as in scikit-learn's calibration_curve.
        bins = grouped.split_at(_LOGIT_EDGES if self.logits else _PROBABILITY_EDGES, inclusive=True)
        scores, row_weights = grouped.run
        if self.logits:
            (probability,) = bins.means(1, lambda chunk: [sigmoid(chunk)])
        elif row_weights is not None:
            (probability,) = bins.means(1, lambda chunk: [chunk.clip(0, 1)])
        else:
            if scores.min(initial=0) < 0 or scores.max(initial=0) > 1:
                scores = scores.clip(0, 1)
            probability = segment_sums(scores, bins.edges) / bins.weights.clip(1)
        return bins.weights.reshape(-1, ECE_BINS), probability.reshape(-1, ECE_BINS)

    def check(self, weight: float | Floats) -> None:
        expect_weights("calibration bins", weight, self.weight)
        expect((np.abs(self.probability - 0.5) < 0.5 + 1e-6).all(), "its calibration bins are out of range")

    def crowding_notes(self, row_counts: Array) -> ReportColumns:
        """Return a note for each group in which most rows share one bin, given each group's row count."""
        weight = self.weight[:, 0] + self.weight[:, 1]
        is_crowded = weight.max(axis=1) > _CROWDED_SHARE * weight.sum(axis=1)
        groups = (is_crowded & (row_counts >= _MIN_ROWS_FOR_CROWDED_NOTE)).nonzero()[0]
        return ReportColumns(notes=dict.fromkeys(groups.tolist(), (_CROWDED_NOTE,)))

    def columns(self, log_loss: Floats, prevalence: float | None) -> ReportColumns:
        """Return the calibration metrics, given each group's log loss."""
        weight = reweight_to_prevalence(self.weight, prevalence)
        values = {
            "normalized_entropy": normalized_entropy(log_loss, weight.sum(axis=2)),
            "calibration_ratio": calibration_ratio(weight, self.probability),
            "ece": expected_calibration_error(weight, self.probability),
        }
        return ReportColumns(values)


@dataclass(frozen=True, eq=False)
class MeanScore(GroupedTotals):
    """The mean of unlabelled scores. Their task passes every row as a negative."""

    name = "mean"
    stored = ("weight", "parts")
    mean_fields = ("parts",)

    weight: Floats = one_group()
    # The means of max(-score, 0) and of max(score, 0), so that infinities of both signs stay apart.
    parts: Floats = one_group(2)

    def _from_rows(self, rows: GroupedRows) -> Self:
        parts = rows.negative.means(2, lambda scores: [np.maximum(-scores, 0), np.maximum(scores, 0)])
        return replace(self, weight=rows.negative.weights, parts=parts.T.copy())

    def check(self, weight: float | Floats) -> None:
        expect_weights("scores", weight, self.weight)
        expect((self.parts >= 0).all(), "its mean is malformed")

    @property
    def values(self) -> Floats:
        """Each group's mean score, or nan if the group is empty."""
        with np.errstate(invalid="ignore"):
            return np.where(self.weight > 0, self.parts[:, 1] - self.parts[:, 0], np.nan)
