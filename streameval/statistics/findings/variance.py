"""`VarianceEstimator`: reads one key, with its variance, from the states of all rows and of each slice."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np

from streameval._sentences import Advice, Sentence
from streameval._text import in_words, printable
from streameval._types import Floats
from streameval.core.accumulator import Accumulator
from streameval.core.spec import Spec
from streameval.core.table import Table
from streameval.core.user_adapter import accumulator_of, task_of
from streameval.errors import InputError
from streameval.evaluators.binary import BinaryTask
from streameval.evaluators.grouped_table import GroupedTable
from streameval.evaluators.scores import HistogramTask
from streameval.evaluators.two_class import TwoClass
from streameval.formulas.areas import ROC_AUC
from streameval.formulas.contrasts import Contrast, Measures, Newcombe, Welch
from streameval.inputs import settings
from streameval.inputs.slices import SliceKey
from streameval.registry.metrics import Variance, describe, main_key, size_key
from streameval.report import as_report, first_report
from streameval.slicing.selection import overall_result
from streameval.slicing.timeline import ALL_ROWS, Cells
from streameval.statistics.comparison.closed_forms import has_closed_form, trials_of
from streameval.statistics.comparison.jackknife import testable_keys
from streameval.statistics.comparison.replicates import replicates
from streameval.statistics.comparison.sample import JackknifeGroups, JackknifeSample
from streameval.summaries.bins import Bins
from streameval.summaries.grouped_state import GroupedState
from streameval.summaries.ranked import Ranked

FEWEST = 30
_USE_RESAMPLED = Advice(
    "template",
    "Put Resampled around the evaluator, inside any Sliced or Windowed.",
    "That takes --intervals, given to evaluate or to monitor init.",
)


class Reading(NamedTuple):
    places: dict[SliceKey, int]  # Of those that have rows.
    measures: Measures

    def testable(self) -> list[SliceKey]:
        is_known = (~np.isnan(self.measures.value)).tolist()
        return [key for key, place in self.places.items() if is_known[place]]

    def of(self, keys: Sequence[SliceKey]) -> Measures:
        return self.measures[np.array([self.places[key] for key in keys], np.intp)]


@dataclass(frozen=True)
class VarianceEstimator:
    """By the jackknife of a `Resampled`. The subclasses have a closed form."""

    spec: Spec  # What each slice holds.
    template: Any  # An empty accumulator that fits `spec`.
    key: str
    has_units: bool = False

    @property
    def enough(self) -> str:
        """What a test takes."""
        what = "units or queries" if self.has_units else "rows"
        return f"{FEWEST} {what}" + f", with {FEWEST} rows of each class" * isinstance(
            task_of(self.spec.evaluator), TwoClass
        )

    def contrast(self, observed: Measures, expected: Measures) -> Contrast:
        return Welch(observed, expected)

    def merged(self, parts: Sequence[Cells]) -> Cells:
        """With what the key needs of them, and perhaps no more."""
        by_kind = ([*map(self._lean, own)] for own in zip(*parts, strict=True))
        return Cells(*(first.merged(rest, within_limits=False) for first, *rest in by_kind))

    def _lean(self, table: Table) -> Table:
        return table

    def read(self, merged: Cells) -> Reading:
        tables = [table for table in merged if table.numbers]
        measures = Measures.joined([own for table in tables for own in self._measures(table)])
        keys = enumerate(key for table in tables for key in table.numbers)
        return Reading({key: place for place, key in keys if measures.rows[place]}, measures)

    def _measures(self, table: Table) -> list[Measures]:
        return [*map(self._jackknifed, table.states())]

    def _jackknifed(self, state: JackknifeSample) -> Measures:
        task: Any = task_of(self.template)
        # Two samples may share units, though neither repeats one.
        state = task.without_kept(state) if self.has_units else task.for_reading(state)
        found = next(replicates(self.template, state, {}))[0]
        report = found.report
        left_out = found.steadiest(self.key)[0] if self.key in found.left_out else np.zeros(0)
        rows = report[size] if (size := size_key(report)) else state.classes.total() or len(left_out)
        sizes = [rows, *[len(state.units)] * self.has_units]
        if isinstance(task_of(self.spec.evaluator), TwoClass) and task.schema.takes("y_true"):
            sizes += [*state.classes.values(), 0][:2]
        swings, value = np.zeros(task.groups), report.get(self.key, math.nan)
        if (
            min(sizes) < FEWEST
            or self.key in found.barred
            or not (len(left_out) > 1 and np.isfinite(left_out).all())
        ):
            value = math.nan
        else:
            places = list(state.groups[0].numbers) if self.has_units else slice(len(left_out))
            swings[places] = (left_out - left_out.mean()) * math.sqrt(1 - 1 / len(left_out))
        slack, variance = found.slack(self.key), rows * (swings**2).sum()
        columns = (
            value,
            rows,
            slack,
            [rows],
            [variance],
            [len(left_out) - 1],
            swings[: task.groups * self.has_units],
        )
        return Measures(*(np.array([own], float) for own in columns))


class _ClosedFormEstimator(VarianceEstimator):
    def _lean(self, table: Table) -> Table:
        return _without_intervals(self.spec, table)


class DeLongEstimator(_ClosedFormEstimator):
    """DeLong's variance."""

    @property
    def enough(self) -> str:
        return f"{FEWEST} rows of each class"

    def _lean(self, table: Table) -> Table:
        if not isinstance(table, GroupedTable) or not isinstance(task := table.task, BinaryTask):
            return super()._lean(table)
        sheets = [replace(sheet, parts=(sheet[Bins],), memo={}) for sheet in table.sheets]
        return replace(
            table, task=HistogramTask(task.score_type, task.max_bins, task.adaptive), sheets=sheets
        )

    def _measures(self, table: Table) -> list[Measures]:
        sheets = table.sheets if isinstance(table, GroupedTable) else map(GroupedState.of, table.states())
        return [self._of_sheet(sheet.summarized()) for sheet in sheets]

    def _of_sheet(self, sheet: GroupedState) -> Measures:
        ranked = sheet[Ranked].for_auc()  # type: ignore[type-abstract]
        value, low, high = ranked.estimates({self.key: ROC_AUC})[self.key]
        measures = _closed(value, sheet.tallies.counted, ranked.class_weights, ranked.placement_variances())
        return replace(measures, slack=np.column_stack([value - low, high - value]))


class BinomialEstimator(_ClosedFormEstimator):
    @property
    def enough(self) -> str:
        return f"{FEWEST} rows in the denominator of {printable(self.key)}"

    def contrast(self, observed: Measures, expected: Measures) -> Contrast:
        return Newcombe(observed, expected)

    def _measures(self, table: Table) -> list[Measures]:
        plain = self.spec.evaluator
        reports = table.results(lambda state: accumulator_of(plain, state).compute(), {})
        value, rows, trials = np.array(
            [(own[self.key], own["count"], trials_of(own, self.key)) for own in reports], float
        ).T
        return [_closed(value, rows, trials[:, None], (value * (1 - value))[:, None])]


def _closed(value: Floats, rows: Any, trials: Floats, variance: Floats) -> Measures:
    value = np.where(trials.min(1) >= FEWEST, value, np.nan)
    none = np.zeros((len(value), 0))
    return Measures(value, rows.astype(float), np.zeros((len(value), 2)), trials, variance, trials - 1, none)


def estimator_for(template: Accumulator, key: str | None, parts: Sequence[Cells]) -> VarianceEstimator:
    """For any merge of these parts."""
    spec = Spec.of(template)
    if spec.models:
        raise InputError(
            "Findings are about one model, and this holds a comparison.\nEvaluate that model by itself."
        )
    plain, totals = spec.evaluator, [_without_intervals(spec, own.whole).state(ALL_ROWS) for own in parts]
    keys = testable_keys(report := as_report(accumulator_of(plain, totals[0]).compute()))
    if (key := main_key(keys) if key is None and keys else key) is None or key not in keys:
        raise settings.refusal(
            "key", key, f"a metric that can be tested: {in_words(keys, 60) or 'none here'}"
        )
    has_units = spec.has_intervals and any(own.whole.state(ALL_ROWS).has_units for own in parts)
    closed = has_closed_form(plain, report, key)
    if closed and not has_units and not any(own.weighted for own in totals):
        return (DeLongEstimator if describe(key).variance is Variance.DELONG else BinomialEstimator)(
            spec, template, key
        )
    if not spec.has_intervals:
        what = f"A test of {printable(key)}" + " on weighted rows" * closed
        raise InputError(Sentence(f"{what} needs a jackknife for its variance.\n", _USE_RESAMPLED))
    return VarianceEstimator(spec, template, key, has_units)


def keys_to_test(spec: Spec) -> list[str]:
    """Return the keys in which findings can be sought, or on which models can be compared."""
    empty = first_report(overall_result(spec.of_one_group().build()))
    return list(empty.intervals) if spec.models else testable_keys(empty)


def least_effect(key: str, min_effect: object) -> float:
    if min_effect is None:
        return describe(key).min_effect
    return settings.real("min_effect", min_effect, lambda own: 0 <= own < math.inf, "a number of 0 or more")


def _without_intervals(spec: Spec, table: Table) -> Table:
    """Return a table of the evaluator's own states, without any jackknife groups."""
    return cast(JackknifeGroups, table.task).totals_table(table) if spec.has_intervals else table
