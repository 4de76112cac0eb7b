"""Works out each model's `Replicates`, which give its standard errors, from a `JackknifeSample`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streameval._text import in_words
from streameval._types import Floats
from streameval.core.accumulator import settings_of
from streameval.core.evaluator import Evaluator, engine_of
from streameval.core.table import Table
from streameval.core.wrapping import computes_as_ours, part_of, results
from streameval.evaluators.two_class import TwoClass
from streameval.formulas.intervals import auc_influences, tied_variance
from streameval.inputs.rows import PREDICTION, Categorical
from streameval.registry.metrics import Scale, describe, size_key
from streameval.report import Report, as_report
from streameval.statistics.comparison.closed_forms import closed_interval, has_closed_form
from streameval.statistics.comparison.distinct import DistinctRows
from streameval.statistics.comparison.jackknife import FEW, TOO_FEW, Replicates, jackknifed, varying_keys
from streameval.statistics.comparison.reader import rows_of
from streameval.statistics.comparison.sample import ENOUGH_UNITS, JackknifeGroups, JackknifeSample
from streameval.summaries.ranked import Ranked

# The distinct rows are not used if their rounded scores could hide over this share of the AUC's variance.
_MOST_HIDDEN = 0.2


def replicates(
    wrapper: Evaluator, state: JackknifeSample, named: dict[str, Any]
) -> Iterator[dict[int, Replicates]]:
    """For each pair of baseline and challenger, yield a dict from model number to `Replicates`.

    A single model gives one dict with one entry. `state` must come from the task's `for_reading`, and `named`
    holds the keyword arguments for the template's `compute`.
    """
    task: JackknifeGroups = engine_of(wrapper).task
    models = [_of_groups(wrapper, state, model, named) for model in range(len(state.totals))]
    for pair, table in zip(task.pairs, state.distinct, strict=True):
        found = {model: models[model] for model in pair}
        if table is not None and table.is_usable:
            found = _with_distinct_rows(wrapper, state, found, table, named)
        yield found


def _of_groups(wrapper: Evaluator, state: JackknifeSample, model: int, named: dict[str, Any]) -> Replicates:
    task: JackknifeGroups = engine_of(wrapper).task
    plain = part_of(wrapper, total := state.totals[model])
    keys = varying_keys(report := as_report(plain.compute(**named)))
    left_out, pooled = _left_out(wrapper, state.groups[model], keys, named, otherwise=report)
    # Under an option such as `prevalence`, a rate is no longer a plain count of rows.
    counted = [key for key in keys if has_closed_form(plain, report, key) and (key == "roc_auc" or not named)]
    counted = [] if not counted or total.weighted else counted
    closed = [] if state.has_units else counted
    barred, notes = _doubts(state, report, pooled, keys, closed, task.schema.is_multilabel)
    influences = None
    if state.kept.size and "roc_auc" in closed and "roc_auc" not in barred:
        rows, ones = rows_of(model, state.kept), np.ones(state.kept.size)
        assert isinstance(task.inner, TwoClass)
        influences = auc_influences(task.inner.is_positive(rows), rows.columns[PREDICTION], ones, ones)
    return Replicates(
        report,
        left_out,
        frozenset(barred),
        notes + _binning_notes(report, pooled, left_out),
        frozenset(counted),
        {key: partial(closed_interval, total, report, key) for key in closed},
        influences,
    )


def _left_out(
    wrapper: Evaluator, groups: Table, keys: Sequence[str], named: dict[str, Any], otherwise: Report
) -> tuple[dict[str, Floats], Report]:
    """Return each key's values with each group left out in turn, and the report of all the groups.

    With fewer than two groups, there are no values, and the report is `otherwise`.
    """
    *reports, pooled = [*map(as_report, results(wrapper, _leaving_out(groups), named))] or [otherwise]
    return {key: np.array([report.get(key, math.nan) for report in reports], float) for key in keys}, pooled


def _with_distinct_rows(
    wrapper: Evaluator,
    state: JackknifeSample,
    pair: dict[int, Replicates],
    table: DistinctRows,
    named: dict[str, Any],
) -> dict[int, Replicates]:
    """Return the pair's replicates with estimates of variance from the table of distinct rows added.

    The pair is returned unchanged if the table's rounded scores could hide too much of the AUC's variance.
    """
    task: JackknifeGroups = engine_of(wrapper).task
    first = next(iter(pair.values()))
    has_auc = "roc_auc" in first.left_out.keys() - first.barred
    if isinstance(task.inner, TwoClass) and Ranked in state.totals[0] and has_auc:
        measured = {
            model: _with_influences(task.inner, pair[model], table, place, state.totals[model][Ranked])
            for place, model in enumerate(pair)
        }
        one, *other = measured.values()
        variance = one.spread("roc_auc", *other).error ** 2
        if not sum(model.hidden_variance for model in measured.values()) <= _MOST_HIDDEN * variance:
            return pair
        pair = measured if computes_as_ours(settings_of(wrapper)["template"]) else pair
    found = {}
    for (model, known), (rows, group) in zip(pair.items(), table.dealt(task.groups), strict=True):
        groups = task.empty.groups[0].updated(
            [Categorical(group, range(task.groups))], rows, lambda _: None, False
        )
        dealt, pooled = _left_out(wrapper, groups, [*known.left_out], named, otherwise=known.report)
        with np.errstate(invalid="ignore"):  # The table's rounded scores shift every value a little.
            dealt = {
                key: values + known.report[key] - pooled.get(key, math.nan) for key, values in dealt.items()
            }
        found[model] = replace(known, dealt=dealt)
    return found


def _with_influences(
    task: TwoClass, known: Replicates, table: DistinctRows, place: int, ranked: Ranked
) -> Replicates:
    rows = table.rows(place, table.keys)
    positive, scores = task.is_positive(rows), rows.columns[PREDICTION]
    sides = ~positive, positive
    sizes = np.array([table.weights[side].sum() ** 2 / table.squares[side].sum() for side in sides])
    if sizes.min() < 2:  # One row outweighs the rest of its class, which leaves no variance to measure.
        return known
    level = np.unique(scores, return_inverse=True)[1]
    negatives, positives = (
        np.bincount(level, table.weights * side) / table.weights[side].sum() for side in sides
    )
    # The table ties the scores that it has rounded together. Only some of those are true ties.
    hidden, totals = tied_variance(negatives, positives, sizes), ranked.class_weights[0]
    for blocks in ranked.likely_ranking(every_threshold=True).blocks():
        ties = blocks.take(blocks.lowest == blocks.highest)
        hidden -= tied_variance(ties.negative / totals[0], ties.positive / totals[1], sizes)
    influences = auc_influences(positive, scores, table.weights, table.squares)
    return replace(known, influences=influences, hidden_variance=max(hidden, 0.0))


def _leaving_out(table: Table) -> Table:
    """Return a table that has, for each group, the merge of all the others, and last the merge of all.

    The result is empty if there are fewer than two groups. To share work, the groups are merged in a binary
    tree. From the root down, all that is outside a node is its sibling plus all that is outside its parent.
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
    # The tree is padded to a power of two. Positions past the last group leave nothing out, so they go.
    outside = outside.regrouped(lambda place: place if place < count else -1)
    outside = outside.without_first(len(outside.numbers) - count)
    return outside.merged([levels[-1].regrouped(lambda _: count)], within_limits=False)


def _doubts(
    state: JackknifeSample,
    report: Report,
    pooled: Report,
    keys: list[str],
    closed: list[str],
    is_multilabel: bool,
) -> tuple[list[str], list[str]]:
    """Return the keys that get no jackknife interval, and notes on why intervals are missing or doubtful."""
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
        exceptions = f" except for {in_words(closed, 4)}" if closed else ""
        return keys, [f"There are no intervals{exceptions}, since there are under {TOO_FEW} {what}."]
    barred, notes, averaged = [], [], [key for key in keys if describe(key).is_class_average]
    if rows < FEW:
        exceptions = f" That does not apply to {in_words(closed, 4)}." if closed else ""
        notes.append(f"The intervals may be too narrow, since there are only {rows:,} {what}.{exceptions}")
    if averaged and rarest < (FEW if rows >= FEW else TOO_FEW):
        barred = averaged * (rarest < TOO_FEW)
        fate = "have no interval" if barred else "have intervals that may be too narrow"
        notes.append(f"Means over classes {fate}, since the rarest class has only {rarest:,} of the rows.")
    if state.has_units and len(state.units) < ENOUGH_UNITS:
        notes.append(f"The intervals may be too narrow, since there are only {len(state.units)} units.")
    return barred, notes


def _binning_notes(report: Report, pooled: Report, left_out: dict[str, Floats]) -> list[str]:
    """Return a note if the jackknife groups have too few bins to reproduce an area, such as the AUC.

    Bins that miss a key's value may miss its variance too.
    """
    missed = [
        key
        for key, own in left_out.items()
        if key in report.bounds
        and describe(key).scale is Scale.AREA
        and abs(pooled[key] - report[key]) > max(2 * jackknifed(own).error, 2e-3)
    ]
    problem = f"The scores crowd the few bins of the groups, so the interval of {in_words(missed)} is rough."
    return [problem] if missed else []
