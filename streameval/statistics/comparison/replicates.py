"""Computes each model's `Replicates`, which give its standard errors, from a `JackknifeSample`."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streameval._text import join_with_and
from streameval._types import Floats
from streameval.core.accumulator import settings_of
from streameval.core.evaluator import Evaluator, engine_of
from streameval.core.table import Table
from streameval.core.wrapping import group_accumulator, group_results, has_built_in_compute
from streameval.evaluators.two_class import TwoClassTask
from streameval.formulas.intervals import auc_influences, tied_variance
from streameval.inputs.rows import PREDICTION, Categorical
from streameval.registry.metrics import Scale, describe, size_key
from streameval.report import Report, as_report
from streameval.statistics.comparison.closed_forms import closed_form_interval, has_closed_form
from streameval.statistics.comparison.distinct_rows import DistinctRows
from streameval.statistics.comparison.jackknife import (
    MIN_RELIABLE_ROWS,
    MIN_ROWS,
    Interval,
    Replicates,
    interval_keys,
    jackknife_standard_error,
    uses_delong,
)
from streameval.statistics.comparison.members import joined_replicates, member_samples
from streameval.statistics.comparison.quantiles import sample_quantiles
from streameval.statistics.comparison.reader import model_rows
from streameval.statistics.comparison.sample import MIN_RELIABLE_UNITS, JackknifeGroups, JackknifeSample
from streameval.summaries.score_summary import ScoreSummary

# The distinct rows are not used if their rounded scores could hide over this share of the AUC's variance.
_MAX_HIDDEN_SHARE = 0.2
_NEGLIGIBLE_BINNING_ERROR = 2e-3


def replicates_by_pair(
    wrapper: Evaluator, state: JackknifeSample, options: dict[str, Any]
) -> Iterator[dict[int, Replicates]]:
    """For each pair of baseline and challenger, yield a dict from model number to `Replicates`.

    A single model gives one dict with one entry. `wrapper` is a `Resampled` or a `Compared`, `state` must
    come from its task's `for_reading`, and `options` are the keyword arguments of the template's `compute`.
    """
    task: JackknifeGroups = engine_of(wrapper).task
    by_member = {
        name: replicates_by_pair(member, sample, options)
        for name, member, sample in member_samples(wrapper, state)
    }
    if by_member:
        reports = [group_accumulator(wrapper, total).compute(**options) for total in state.totals]
        for model_numbers in task.pairs:
            pairs = {name: next(member_pairs) for name, member_pairs in by_member.items()}
            yield {
                model: joined_replicates(reports[model], {name: pair[model] for name, pair in pairs.items()})
                for model in model_numbers
            }
        return
    jackknife = _Jackknife(wrapper, task, state, options)
    models = [jackknife.from_running_groups(model) for model in range(len(state.totals))]
    for model_numbers, table in zip(task.pairs, state.distinct_rows, strict=True):
        pair = {model: models[model] for model in model_numbers}
        yield jackknife.with_distinct_rows(pair, table) if table is not None and table.is_usable else pair


def single_model_replicates(
    wrapper: Evaluator, state: JackknifeSample, options: dict[str, Any]
) -> Replicates:
    """Return the `Replicates` of a `Resampled`. The arguments are as for `replicates_by_pair`."""
    return next(replicates_by_pair(wrapper, state, options))[0]


def leave_one_out_values(wrapper: Evaluator, groups: Table, key: str) -> Floats:
    """Return a key's value with each of two or more groups left out in turn, and last with none left out."""
    computed = group_results(wrapper, _leave_one_out_table(groups), {})
    return np.array([as_report(result).get(key, math.nan) for result in computed], float)


@dataclass(frozen=True)
class _Jackknife:
    """The steps of `replicates_by_pair`, with the arguments that they share."""

    wrapper: Evaluator
    task: JackknifeGroups
    state: JackknifeSample
    options: dict[str, Any]

    def from_running_groups(self, model: int) -> Replicates:
        """Return one model's replicates from the *running* groups, which were filled as the rows came."""
        state, total = self.state, self.state.totals[model]
        evaluator = group_accumulator(self.wrapper, total)
        report = as_report(evaluator.compute(**self.options))
        keys = interval_keys(report)
        left_out, pooled = self._leave_each_group_out(state.groups[model], keys, report)
        # Under an option such as `prevalence`, a rate is no longer a plain count of rows.
        unweighted_keys = [
            key
            for key in keys
            if has_closed_form(evaluator, report, key)
            and (uses_delong(key) or not self.options)
            and not total.weighted
        ]
        closed_keys = [] if state.has_units else unweighted_keys
        closed_forms: dict[str, Callable[[float], Interval]] = {
            key: partial(closed_form_interval, total, report, key) for key in closed_keys
        }
        too_few_rows, notes = self._check_sample_size(report, pooled, closed_forms)
        influences = None
        if state.kept_rows.size and any(uses_delong(key) for key in closed_keys if key not in too_few_rows):
            rows, weights = model_rows(model, state.kept_rows), np.ones(state.kept_rows.size)
            assert isinstance(self.task.inner, TwoClassTask)
            is_positive = self.task.inner.is_positive(rows)
            influences = auc_influences(is_positive, rows.columns[PREDICTION], weights, weights)
        if has_built_in_compute(evaluator):
            groups = state.groups[model].states()
            for key, quantile in sample_quantiles(
                total, groups, report, has_units=bool(state.has_units)
            ).items():
                if key not in too_few_rows:
                    closed_forms[key], left_out[key] = quantile.interval, quantile.left_out()
        return Replicates(
            report=report,
            left_out=left_out,
            keys_with_too_few_rows=frozenset(too_few_rows),
            notes=notes + _binning_notes(report, pooled, left_out),
            unweighted_keys=frozenset(unweighted_keys),
            closed_forms=closed_forms,
            auc_influences=influences,
        )

    def with_distinct_rows(self, pair: dict[int, Replicates], table: DistinctRows) -> dict[int, Replicates]:
        """Add variances from the distinct rows. These are *order-free*: the same in any order of rows.

        The pair is unchanged if the table's rounded scores could hide too much of the AUC's variance.
        """
        task, totals = self.task, self.state.totals
        first = next(iter(pair.values()))
        auc_key = next(filter(uses_delong, first.left_out.keys() - first.keys_with_too_few_rows), None)
        if isinstance(task.inner, TwoClassTask) and ScoreSummary in totals[0] and auc_key:
            with_influences = {
                model: _with_auc_influences(
                    pair[model], task.inner, table, position, totals[model][ScoreSummary]
                )
                for position, model in enumerate(pair)
            }
            one, *other = with_influences.values()
            variance = one.standard_error(auc_key, *other).value ** 2  # For two models, of their difference.
            hidden_variance = sum(model.hidden_auc_variance for model in with_influences.values())
            if not hidden_variance <= _MAX_HIDDEN_SHARE * variance:
                return pair
            if has_built_in_compute(settings_of(self.wrapper)["template"]):
                pair = with_influences
        extended = {}
        for model, (rows, groups) in zip(pair, table.split_into_groups(task.groups), strict=True):
            report, group_column = pair[model].report, Categorical(groups, range(task.groups))
            grouped = task.empty.groups[0].updated([group_column], rows, lambda _: None, may_spill=False)
            left_out, pooled = self._leave_each_group_out(grouped, list(pair[model].left_out), report)
            with np.errstate(invalid="ignore"):  # The table's rounded scores shift every value a little.
                recentred = {key: left_out[key] + report[key] - pooled.get(key, math.nan) for key in left_out}
            extended[model] = replace(pair[model], order_free_left_out=recentred)
        return extended

    def _leave_each_group_out(
        self, groups: Table, keys: Sequence[str], full_report: Report
    ) -> tuple[dict[str, Floats], Report]:
        """Return each key's values with each group left out in turn, and the report of all the groups.

        With fewer than two groups there are no values, and the report is `full_report`.
        """
        computed = group_results(self.wrapper, _leave_one_out_table(groups), self.options)
        *reports, pooled = [*map(as_report, computed)] or [full_report]
        values = {key: np.array([report.get(key, math.nan) for report in reports], float) for key in keys}
        return values, pooled

    def _check_sample_size(
        self, report: Report, pooled: Report, closed_forms: Mapping[str, Callable[[float], Interval]]
    ) -> tuple[list[str], list[str]]:
        """Return the keys that get no jackknife interval, and notes on missing or doubtful intervals."""
        state, keys, size = self.state, interval_keys(report), size_key(report)
        unit_count = len(state.lowest_unit_hashes)
        if size and pooled.get(size, 0) > report[size]:  # A query was counted in two groups.
            note = "There are no intervals, since a query came with two units. Give all its items the same."
            return keys, [note]
        if state.has_units and len(state.groups[0].positions) < 2:
            return keys, [
                f"There are no intervals, since there are too few units ({unit_count}). It takes about 50. "
                "Each row needs the id of its user, say: "
                "one text alone is taken as the unit of a whole batch."
            ]
        rows = min(report[size], state.class_counts.total() or math.inf) if size else math.inf
        rarest = min(state.class_counts.values(), default=rows)
        noun = "queries" if size == "queries" else "rows"
        if state.class_counts and self._is_two_class(report):  # Then the rarer class limits the precision.
            rows = 0 if len(state.class_counts) == 1 else rarest
            noun = "rows of one class"
        closed_keys = []
        if rows < MIN_RELIABLE_ROWS:  # The notes below exempt only the keys whose interval exists.
            closed_keys = [
                key for key, interval in closed_forms.items() if not np.isnan(interval(0.95)).any()
            ]
        if rows < MIN_ROWS:
            exceptions = f" except for {join_with_and(closed_keys, 4)}" if closed_keys else ""
            return keys, [f"There are no intervals{exceptions}, since there are under {MIN_ROWS} {noun}."]
        without_interval, notes = [], []
        if rows < MIN_RELIABLE_ROWS:
            exceptions = f" That does not apply to {join_with_and(closed_keys, 4)}." if closed_keys else ""
            notes.append(
                f"The intervals may be too narrow, since there are only {rows:,} {noun}.{exceptions}"
            )
        if class_averages := [key for key in keys if describe(key).is_class_average]:
            reason = f"since the rarest class has only {rarest:,} of the rows"
            if rarest < MIN_ROWS:
                without_interval = class_averages
                notes.append(f"Means over classes have no interval, {reason}.")
            elif rarest < MIN_RELIABLE_ROWS <= rows:
                notes.append(f"Means over classes have intervals that may be too narrow, {reason}.")
        if state.has_units and unit_count < MIN_RELIABLE_UNITS:
            notes.append(f"The intervals may be too narrow, since there are only {unit_count} units.")
        return without_interval, notes

    def _is_two_class(self, report: Report) -> bool:
        has_two_classes = len(self.state.class_counts) <= 2 and not self.task.schema.is_multilabel
        return "prevalence" in report or "roc_auc" in report or ("log_loss" in report and has_two_classes)


def _with_auc_influences(
    replicates: Replicates, task: TwoClassTask, table: DistinctRows, position: int, ranked: ScoreSummary
) -> Replicates:
    """Add what DeLong's variance needs, for the model that is at `position` in the table of distinct rows."""
    rows = table.unpack(position, table.keys)
    is_positive, scores = task.is_positive(rows), rows.columns[PREDICTION]
    classes = ~is_positive, is_positive
    effective_sizes = np.array(
        [table.weights[in_class].sum() ** 2 / table.squared_weights[in_class].sum() for in_class in classes]
    )
    if effective_sizes.min() < 2:  # One row outweighs the rest of its class, so no variance can be measured.
        return replicates
    score_ranks = np.unique(scores, return_inverse=True)[1]
    negative_shares, positive_shares = (
        np.bincount(score_ranks, table.weights * in_class) / table.weights[in_class].sum()
        for in_class in classes
    )
    # The table ties the scores that it has rounded together. True ties hide nothing, so they are subtracted.
    hidden = tied_variance(negative_shares, positive_shares, effective_sizes)
    negatives, positives = ranked.class_weights[0]
    for blocks in ranked.likely_ranking(every_threshold=True).blocks():
        ties = blocks.take(blocks.lowest == blocks.highest)
        hidden -= tied_variance(ties.negative / negatives, ties.positive / positives, effective_sizes)
    influences = auc_influences(is_positive, scores, table.weights, table.squared_weights)
    return replace(replicates, auc_influences=influences, hidden_auc_variance=max(hidden, 0.0))


def _leave_one_out_table(table: Table) -> Table:
    """Return a table that has, for each group, the merge of all the others, and last the merge of all.

    The result is empty if there are fewer than two groups. To share work, the groups are merged in a binary
    tree. From the root down, all that is outside a node is its sibling plus all that is outside its parent.
    """
    if (count := len(table.positions)) < 2:
        return table.without_first(count)
    levels = [table.closed().regrouped(table.positions.__getitem__)]
    while len(levels[-1].positions) > 1:
        levels.append(levels[-1].regrouped(lambda node: node // 2))
    root = levels.pop()
    outside = root.without_first(1)
    for level in reversed(levels):
        outside = outside.regrouped(lambda node: 2 * node, lambda node: 2 * node + 1)
        outside = outside.merged([level.regrouped(lambda node: node ^ 1)], within_limits=False)
    # The tree is padded to a power of two. Nodes past the last group leave nothing out, so they are dropped.
    outside = outside.regrouped(lambda node: node if node < count else -1)
    outside = outside.without_first(len(outside.positions) - count)
    return outside.merged([root.regrouped(lambda _: count)], within_limits=False)


def _binning_notes(report: Report, pooled: Report, left_out: dict[str, Floats]) -> list[str]:
    """Return a note if the jackknife groups have too few bins to reproduce an area, such as the AUC.

    Bins that miss a key's value may miss its variance too.
    """
    missed = []
    for key, values in left_out.items():
        if key in report.bounds and describe(key).scale is Scale.AREA:
            tolerance = max(2 * jackknife_standard_error(values).value, _NEGLIGIBLE_BINNING_ERROR)
            if abs(pooled[key] - report[key]) > tolerance:
                missed.append(key)
    if not missed:
        return []
    return [
        f"The scores crowd the few bins of the groups, so the interval of {join_with_and(missed)} is rough."
    ]
