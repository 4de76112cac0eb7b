"""How much each key of each model varies by chance: a delete-a-group jackknife, or DeLong's for the AUC."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from streameval._cached import cached
from streameval._sentences import TRY_ADAPTIVE, Sentence
from streameval._text import in_words
from streameval._types import Floats
from streameval.comparison.reader import rows_of
from streameval.comparison.sample import ENOUGH_UNITS, Groups, Sample
from streameval.core.evaluator import Evaluator, engine_of
from streameval.core.table import Table
from streameval.core.wrapping import part_of, results
from streameval.evaluators.two_class import TwoClass
from streameval.formulas.intervals import placements
from streameval.formulas.student import critical_value
from streameval.inputs.rows import PREDICTION, TRUTH, WEIGHTS, Coded
from streameval.keys import Scale, describe, is_approximate, is_per_class, is_thresholded, size_key
from streameval.report import Report, as_report, with_intervals

TOO_FEW, FEW = 10, 100
BIASED = ("ece",)  # Upward, so only its upper limit holds.
_NO_INTERVAL = math.nan, math.nan
_TALLIES = Scale.SIZE, Scale.TOTAL, Scale.TALLY, Scale.WEIGHT
_ROUNDING = 1e-13  # Relatively. Results that differ by less differ by the order of their sums.


class Spread(NamedTuple):
    """A standard error, and its degrees of freedom."""

    error: float
    degrees: float

    def margin(self, alpha: float) -> float:
        return self.error * critical_value(alpha, self.degrees) if self.error > 0 else self.error


UNKNOWN = Spread(math.nan, math.nan)


def jackknifed(left_out: Floats, size: float = 0.0) -> Spread:
    """From a result with each group left out in turn. `size` is that of what it is a difference of."""
    if len(left_out) < 2 or not np.isfinite(left_out).all():
        return UNKNOWN
    scale = max(np.abs(left_out).max(), size) or 1.0
    spread = float((left_out / scale).std())
    return Spread(math.sqrt(len(left_out) - 1) * spread * scale * (spread > _ROUNDING), len(left_out) - 1)


@dataclass(frozen=True)
class Replicates:
    """A model's report, and what chance does to it."""

    report: Report
    left_out: dict[str, Floats]  # For each key that is no tally.
    barred: frozenset[str]  # The keys that rest on too few rows.
    placements: tuple[Floats, Floats] | None
    notes: list[str]

    def spread(self, key: str, baseline: "Replicates | None" = None) -> Spread:
        """That of the key, or of its difference from a baseline that has the same rows."""
        if key in self.barred or (baseline is not None and key in baseline.barred):
            return UNKNOWN
        if key == "roc_auc" and self.placements is not None:
            others: Any = (0, 0) if baseline is None or baseline.placements is None else baseline.placements
            variances = (
                (own - other).var(ddof=1) / len(own)
                for own, other in zip(self.placements, others, strict=True)
            )
            return Spread(math.sqrt(sum(variances)), math.inf)
        with np.errstate(invalid="ignore"):
            gaps = self.left_out[key] - (0 if baseline is None else baseline.left_out[key])
        return jackknifed(gaps, float(np.abs(self.left_out[key]).max(initial=0)))

    def is_like(self, other: "Replicates") -> bool:
        """Whether no key tells the two apart."""
        pairs = ((own, other.left_out.get(key, ())) for key, own in self.left_out.items())
        return all(np.array_equal(*pair, equal_nan=True) for pair in pairs)

    def interval(self, key: str, level: float) -> tuple[float, float]:
        value, spread = self.report[key], self.spread(key)
        if not (spread.error > 0 and math.isfinite(value)):
            return _NO_INTERVAL
        least, most = range_of(key)
        forth, back = _stretching(least, most)
        with np.errstate(all="ignore"):
            middle, stretched = forth(np.float64(value)), jackknifed(forth(self.left_out[key]))
            if math.isinf(spread.degrees) or not (math.isfinite(middle) and stretched.error > 0):
                low, high = value - spread.margin(1 - level), value + spread.margin(1 - level)
            else:
                low, high = back(middle + np.array([-1, 1]) * stretched.margin(1 - level))
        return least if key in BIASED else max(float(low), least), min(float(high), most)

    def reported(self, level: float) -> Report:
        """With its intervals, and a note on each way in which they may fail."""
        intervals = {key: self.interval(key, level) for key in self.left_out}
        usable = [key for key, (low, _) in intervals.items() if not math.isnan(low)]
        flat = [
            key
            for key in intervals
            if key not in (*usable, *self.barred) and not math.isnan(self.report[key])
        ]
        remarks = {
            "{} no interval, since leaving out a few rows either changes nothing or leaves no value.": flat,
            "{} an interval that may be too narrow, since a few rows or units cause most of the variation.": [
                key for key in usable if self._is_lopsided(key)
            ],
            "{} an interval that may be too narrow, since a confusion count is under 10 rows.": [
                key for key in usable if is_thresholded(key) and self._has_a_thin_cell
            ],
            "{} an approximate interval.": [key for key in usable if is_approximate(key)],
            "{} only an upper limit, since noise inflates it.": [key for key in usable if key in BIASED],
        }
        notes = [
            note.format(f"{in_words(keys, 6)} {'has' if len(keys) == 1 else 'have'}")
            for note, keys in remarks.items()
            if keys
        ]
        return with_intervals(self.report, intervals, level, [*self.notes, *notes])

    def _is_lopsided(self, key: str) -> bool:
        if key == "roc_auc" and self.placements is not None:
            return bool(min(self.report[key], 1 - self.report[key]) < 5 * self.spread(key).error)
        if len(left_out := self.left_out[key]) < 20 or is_approximate(key) or key in BIASED:
            return False
        gaps = np.abs(left_out - left_out.mean())
        return bool(np.square(gaps / gaps.max()).sum() < 1 / 0.6)

    @cached
    def _has_a_thin_cell(self) -> bool:
        cells = [self.report.get(key, math.inf) for key in ("tp", "fp", "fn", "tn")]
        return bool(min(cells) < TOO_FEW * sum(cells) / max(self.report.get("count", 1), 1) < math.inf)


_RANGES = {
    Scale.SHARE: (0.0, 1.0),
    Scale.AREA: (0.0, 1.0),
    Scale.SIGNED: (-1.0, 1.0),
    Scale.POSITIVE: (0.0, math.inf),
}


def range_of(key: str) -> tuple[float, float]:
    return _RANGES.get(describe(key).scale, (-math.inf, math.inf))


def _stretching(least: float, most: float) -> tuple[Callable[[Any], Any], Callable[[Any], Any]]:
    """To the whole line and back: by the logit, the logarithm, or not at all."""
    if math.isfinite(most):
        return lambda x: np.log((x - least) / (most - x)), lambda z: least + (most - least) / (1 + np.exp(-z))
    return (np.log, np.exp) if least == 0 else (np.asarray, np.asarray)


def varying_keys(report: Report) -> list[str]:
    """Those that chance affects, as it does no tally."""
    return [
        key for key, own in report.items() if isinstance(own, Real) and describe(key).scale not in _TALLIES
    ]


def testable_keys(report: Report) -> list[str]:
    return [key for key in varying_keys(report) if key not in BIASED]


def replicates(wrapper: Evaluator, state: Sample, named: dict[str, Any]) -> Iterator[Replicates]:
    """Each model's. `named` goes to the template's `compute`."""
    task: Groups = engine_of(wrapper).task
    for model, (total, table) in enumerate(zip(state.totals, task.tables(state), strict=True)):
        report = as_report(part_of(wrapper, total).compute(**named))
        keys = varying_keys(report)
        *partial, pooled = [*map(as_report, results(wrapper, _leaving_out(table), named))] or [report]
        left_out = {key: np.array([own.get(key, math.nan) for own in partial], float) for key in keys}
        barred, notes = _doubts(state, report, pooled, keys, task.schema.is_multilabel)
        notes += _binning_notes(report, pooled, left_out)
        has_delong = "roc_auc" in keys and "roc_auc" not in barred and isinstance(task.inner, TwoClass)
        yield Replicates(
            report,
            left_out,
            frozenset(barred),
            _placements(task, state, model) if has_delong else None,
            notes,
        )


def _leaving_out(table: Table) -> Table:
    """For each of at least two groups the merge of all the others, and last the merge of all.

    Pairs are merged up to one. On the way down, each takes its sibling and all outside its parent.
    """
    if (count := len(table.numbers)) < 2:
        return table.without_first(count)
    levels = [table.closed().regrouped(table.numbers.__getitem__)]
    while len(levels[-1].numbers) > 1:
        levels.append(levels[-1].regrouped(lambda place: place // 2))
    outside = levels[-1].without_first(1)
    for level in reversed(levels[:-1]):
        outside = outside.regrouped(lambda place: 2 * place, lambda place: 2 * place + 1)
        outside = outside.merged([level.regrouped(lambda place: place ^ 1)], within_limits=False)
    # The places past the last group leave nothing out.
    outside = outside.regrouped(lambda place: place if place < count else -1)
    outside = outside.without_first(len(outside.numbers) - count)
    return outside.merged([levels[-1].regrouped(lambda _: count)], within_limits=False)


def _placements(task: Groups, state: Sample, model: int) -> tuple[Floats, Floats] | None:
    columns = rows_of(model, state.kept).columns
    if not state.kept.size or (WEIGHTS in columns and (columns[WEIGHTS] != 1).any()):
        return None
    if type(truth := columns[TRUTH]) is Coded:
        truth = np.array([label in task.inner.reader.known for label in truth.values])[truth.codes]
    return placements(truth, columns[PREDICTION])


def _doubts(
    state: Sample, report: Report, pooled: Report, keys: list[str], is_multilabel: bool
) -> tuple[list[str], list[str]]:
    """The keys that get no interval, and notes on too little data."""
    size = size_key(report)
    if size and pooled.get(size, 0) > report[size]:
        return keys, [
            "There are no intervals, since a query came with two units. Give all its items the same."
        ]
    if state.has_units and len(state.groups[0].numbers) < 2:
        return keys, [
            f"There are no intervals, since there are too few units ({len(state.units)}). It takes about 50. "
            "Each row needs the id of its user, say: one text alone is taken as the unit of a whole batch."
        ]
    rows = min(report[size], state.classes.total() or math.inf) if size else math.inf
    rarest = min(state.classes.values(), default=rows)
    what = "queries" if size == "queries" else "rows"
    if (
        "prevalence" in report
        or "roc_auc" in report
        or ("log_loss" in report and len(state.classes) in (1, 2) and not is_multilabel)
    ):
        rows, what = rarest if len(state.classes) != 1 else 0, "rows of one class" if state.classes else what
    if rows < TOO_FEW:
        return keys, [f"There are no intervals, since there are under {TOO_FEW} {what}."]
    barred, notes, averaged = [], [], [key for key in keys if is_per_class(key)]
    if rows < FEW:
        notes.append(f"The intervals may be too narrow, since there are only {rows:,} {what}.")
    if averaged and rarest < (FEW if rows >= FEW else TOO_FEW):
        barred = averaged * (rarest < TOO_FEW)
        fate = "have no interval" if barred else "have intervals that may be too narrow"
        notes.append(f"Means over classes {fate}, since the rarest class has only {rarest:,} of the rows.")
    if state.has_units and len(state.units) < ENOUGH_UNITS:
        notes.append(f"The intervals may be too narrow, since there are only {len(state.units)} units.")
    return barred, notes


def _binning_notes(report: Report, pooled: Report, left_out: dict[str, Floats]) -> list[str]:
    """The groups have few bins, and where those miss the value they may miss its variation too."""
    missed = [
        key
        for key, own in left_out.items()
        if key in report.bounds
        and describe(key).scale is Scale.AREA
        and abs(pooled[key] - report[key]) > max(2 * jackknifed(own).error, 2e-3)
    ]
    problem = (
        f"The scores crowd the few bins that intervals are made from, so that of {in_words(missed)} is rough."
    )
    return [Sentence(problem, TRY_ADAPTIVE)] if missed else []
