"""Log loss and Brier score, per class, and the rows whose probabilities were too extreme."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from streameval._sentences import IF_PROBABILITIES, LOGIT, Advice, Sentence
from streameval._text import so_many
from streameval._types import Array, Floats
from streameval.errors import expect
from streameval.formulas.arithmetic import pooled_mean, rebalanced
from streameval.formulas.losses import logit_losses, probability_losses, summed_losses
from streameval.summaries.base import expect_weights
from streameval.summaries.grouped_rows import GroupedRows, GroupedRun
from streameval.summaries.grouped_summary import Totals, one_group
from streameval.summaries.report_columns import ReportColumns

_ABOVE_ZERO, _ABOVE_ONE = math.nextafter(0, 1), math.nextafter(1, 2)
_TOO_MANY_FOR_CHANCE = 20


@dataclass(frozen=True, eq=False)
class Losses(Totals):
    """A cell has the negatives first. Means are kept rather than sums, which huge weights would overflow."""

    name = "losses"
    stored = ("weight", "log_loss", "brier", "saturated", "clipped", "outside")
    means = ("log_loss", "brier")

    logits: bool
    eps: float
    weight: Floats = one_group(2)
    log_loss: Floats = one_group(2)
    brier: Floats = one_group(2)
    saturated: Floats = one_group(2, 2)  # Weight at exactly 0, and at 1.
    clipped: Array = one_group(dtype=np.int64)  # Rows that gave their true class less than eps.
    outside: Array = one_group(dtype=np.int64)  # Rows whose score lies outside [0, 1].

    def _of(self, rows: GroupedRows) -> Self:
        log_loss, brier = np.stack([self._means(run, bool(label)) for label, run in enumerate(rows)], axis=2)
        ranges = [run.cut(run.rows_below((0, _ABOVE_ZERO, 1, _ABOVE_ONE))) for run in rows]
        return replace(
            self,
            weight=np.column_stack([run.weights for run in rows]),
            log_loss=log_loss,
            brier=brier,
            saturated=np.stack([own.weights.reshape(-1, 5)[:, 1::2] for own in ranges], axis=1),
            clipped=self._clipped(*rows),
            outside=(ranges[0].sizes + ranges[1].sizes).reshape(-1, 5)[:, ::4].sum(axis=1),
        )

    def _means(self, run: GroupedRun, positive: bool) -> Floats:
        if self.logits:
            return run.means(2, partial(logit_losses, positive=positive), None)
        each = partial(probability_losses, positive=positive, eps=self.eps)
        return run.means(2, each, partial(summed_losses, positive=positive, eps=self.eps))

    def _clipped(self, negative: GroupedRun, positive: GroupedRun) -> Array:
        if self.logits or not self.eps:
            return np.zeros_like(negative.sizes)
        sure = min(1 - self.eps, math.nextafter(1, 0))
        below = positive.rows_below((self.eps,))[:, 0] - positive.edges[:-1]
        return np.asarray(below + negative.edges[1:] - negative.rows_below((sure,), inclusive=True)[:, 0])

    def check(self, weight: Any) -> None:
        expect_weights(self.name, weight, self.weight)
        expect(
            all((own >= 0).all() for own in self.dump_cells().values()), "its losses are negative or missing"
        )

    def columns(self, prevalence: float | None = None) -> ReportColumns:
        means, weight = np.array([self.log_loss, self.brier]), rebalanced(self.weight, prevalence)
        means = pooled_mean(means[..., 0], weight[:, 0], means[..., 1], weight[:, 1])
        log_loss, brier = np.where(weight.sum(axis=1) > 0, means, np.nan)
        odd = (
            self.outside == 0
            if self.logits
            else (self.clipped + self.outside > 0) | self.saturated.any(axis=(1, 2))
        )
        notes = {
            cell: self._notes(cell, log_loss[cell])
            for cell in (odd | np.isinf(log_loss)).nonzero()[0].tolist()
        }
        return ReportColumns({"log_loss": log_loss, "brier_score": brier}, notes=notes)

    def _notes(self, cell: int, log_loss: float) -> list[str]:
        """A tie at 0 or 1 loses order when it holds both classes, or every row."""
        weight, extremes = self.weight[cell], (int(self.clipped[cell]), int(self.outside[cell]))
        return loss_notes(log_loss, self.logits, self.eps, weight.sum(), *extremes) + [
            f"{tie.sum() / weight.sum() * 100:.3g}% of the rows tie at a probability of exactly {end}. "
            + Sentence(
                "If a sigmoid saturated, as it does in half precision, pass the logits with ", LOGIT, "."
            )
            for end, tie in enumerate(() if self.logits else self.saturated[cell].T)
            if tie.all() or (tie.any() and (np.abs(tie - weight) <= 1e-12 * weight).all())
        ]


def loss_notes(
    log_loss: float, logits: bool, eps: float, weight: float, clipped: int, outside: int
) -> list[str]:
    notes: list[str] = []
    if clipped:
        notes.append(
            f"{so_many(clipped, 'row')} gave the true class a probability below {eps:.3g}, and log_loss "
            + Sentence("counts that value instead", Advice("log_loss_eps", " (log_loss_eps)"), ". ")
            + Sentence("Logits, passed with ", LOGIT, ", are never clipped.")
        )
    if logits and not outside and weight >= _TOO_MANY_FOR_CHANCE:
        notes.append("Every logit lies in [0, 1]. " + IF_PROBABILITIES)
    if outside and not logits:
        notes.append(
            f"{so_many(outside, 'row')} had a probability just outside [0, 1], which the losses clip."
        )
    if log_loss == math.inf:
        notes.append("log_loss is infinite because a row gave its true class no chance at all.")
    return notes
