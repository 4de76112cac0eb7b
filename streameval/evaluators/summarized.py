"""The task of every evaluator whose state is summaries of (truth, prediction, weight) rows."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from streameval._cached import cached
from streameval._sentences import POS_LABEL, Sentence
from streameval._text import show, show_all
from streameval._tuning import TUNING
from streameval._types import Array, Floats, Label, State
from streameval.core.task import MIN_BUFFER_BYTES, Task
from streameval.errors import InputError, MergeError, expect
from streameval.inputs.labels import sort_labels, with_negative
from streameval.inputs.numbers import HEAVIEST, too_heavy
from streameval.inputs.rows import MARKS, PREDICTION, SKIPPED, TRUTH, WEIGHTS, Categorical, Rows
from streameval.registry.metrics import formulas_reading
from streameval.report import Report, joined, nan_because
from streameval.summaries.base import Summaries, Summary
from streameval.summaries.grouped_state import GroupedState
from streameval.summaries.report_columns import ReportColumns, counts, explained
from streameval.summaries.runs import Runs


class Constraints(NamedTuple):
    labels: tuple[Label, ...]  # The negative one, once it is learned.
    weight: float


class Summarized(Task[Summaries]):
    """A subclass has the settings, the reader and the summaries."""

    @abstractmethod
    def summaries(self) -> list[Summary]:
        """Each one that these settings call for, empty."""

    @abstractmethod
    def prepare(self, truth: Array, prediction: Array, weights: Floats | None) -> Any:
        """Rows in the form that the summaries take."""

    @property
    def heaviest(self) -> float:
        return HEAVIEST

    @cached
    def empty(self) -> Summaries:
        return Summaries(tuple(self.summaries()))

    def constraints(self, state: Summaries) -> Constraints:
        return Constraints(state.labels if self.schema.learns_negative else (), state.weight)

    def validate(self, constraints: Constraints, rows: Rows) -> Constraints:
        if type(rows.columns[TRUTH]) is Categorical and self.schema.learns_negative:
            constraints = Constraints(
                with_negative((*self.reader.known, *constraints.labels), rows)[1:], constraints.weight
            )
        if WEIGHTS in rows.columns:
            weights, counted = rows.columns[WEIGHTS], rows.counted()
            with np.errstate(over="ignore"):
                weight = constraints.weight + float((weights if counted is None else weights[counted]).sum())
            if weight > self.heaviest:
                raise InputError(f"sample_weight {too_heavy(self.heaviest)}")
            constraints = Constraints(constraints.labels, weight)
        return constraints

    def negatives(self, constraints: Constraints) -> tuple[Label, ...]:
        return constraints.labels

    def buffer_bytes(self, state: Summaries, constraints: Any) -> int:
        if Runs not in state:
            return max(TUNING.buffer_bytes, state.nbytes // 4)  # A fold copies the state, which may be large.
        if (budget := state[Runs].max_memory) is None:
            return TUNING.buffer_bytes
        return min(8 * TUNING.buffer_bytes, max(budget // 16, MIN_BUFFER_BYTES))  # Long runs merge faster.

    def buffer_bytes_per_group(self, constraints: Any) -> int:
        return self._buffer_bytes_per_group

    @cached
    def _buffer_bytes_per_group(self) -> int:
        """Waiting rows take no more room than the bins may."""
        return min(max(self.empty.most_bytes, MIN_BUFFER_BYTES), self.buffer_bytes(self.empty, None))

    def update(self, state: Summaries, rows: Rows, constraints: Any, *, may_spill: bool) -> Summaries:
        if skipped := rows.marked(SKIPPED):
            state = replace(state, skipped=state.skipped + skipped)
        step = max(self.buffer_bytes(state, constraints) // max(rows.row_bytes, 1), 1)
        for start in range(0, rows.size, step):
            state = self._updated(state, rows if step >= rows.size else rows[start : start + step])
            state = state.within_budget() if may_spill else state
        return state

    def _updated(self, state: Summaries, rows: Rows) -> Summaries:
        if (counted := rows.counted()) is not None:
            rows = rows.without([MARKS])[counted.nonzero()[0]]
        truth, prediction, weights = map(rows.columns.get, (TRUTH, PREDICTION, WEIGHTS))
        state, truth = self._numbered(state, truth)
        state, prediction = self._numbered(state, prediction)
        if weights is not None and not weights.all():
            kept = weights > 0
            truth, prediction, weights = truth[kept], prediction[kept], weights[kept]
        if weights is not None and (weights == 1).all():
            weights = None
        weight = float(len(truth) if weights is None else weights.sum())
        prepared = self.prepare(truth, prediction, weights) if weight else None
        return state.updated(prepared, rows.size, weight, weights is not None)

    def _numbered(self, state: Summaries, column: Any) -> tuple[Summaries, Array]:
        """Labels as class numbers: first those of the settings, and then those that the state learns."""
        if type(column) is not Categorical:
            return state, column
        column, numbers = column.dense(), self.numbers(state)
        if new := [label for label in column.values if label not in numbers]:
            state = replace(state, labels=(*state.labels, *sort_labels(new)))
            numbers = self.numbers(state)
        return state, np.array([numbers[label] for label in column.values], np.int32)[column.codes]

    def numbers(self, state: Summaries) -> dict[Label, int]:
        return {label: number for number, label in enumerate([*self.reader.known, *state.labels])}

    def merge(self, states: Sequence[Summaries], *, within_limits: bool) -> Summaries:
        self.require_light(sum(state.weight for state in states))
        if self.schema.learns_negative:
            learned = [*{state.labels: state for state in states if state.labels}.values()]
            if len(learned) > 1:
                here, there = (show_all(list(self.numbers(own))) for own in learned[:2])
                raise MergeError(
                    f"Cannot merge labels {there} into {here}.\nUse the same two labels in every part."
                )
        return self._merged_all(states)

    def require_light(self, merged_weight: float) -> None:
        if merged_weight > self.heaviest:
            raise MergeError(f"This merge {too_heavy(self.heaviest)}")

    def _merged_all(self, states: Sequence[Summaries]) -> Summaries:
        return reduce(lambda ours, theirs: ours.merged(theirs).within_budget(), states)

    def compacted(self, state: Summaries) -> Summaries:
        return state.compacted()

    def dump(self, state: Summaries) -> State:
        return state.dump()

    def restore(self, stored: State) -> Summaries:
        state = self.empty.restored(stored)
        self.require_fitting(state.labels)
        return state

    def require_fitting(self, labels: tuple[Label, ...]) -> None:
        is_distinct = len({*self.reader.known, *labels}) == len(self.reader.known) + len(labels)
        expect(is_distinct and len(labels) <= self.most_learned, "its labels do not fit its settings")

    @property
    def most_learned(self) -> float:
        return int(self.schema.learns_negative)

    def nbytes(self, state: Summaries) -> int:
        return state.nbytes

    def report(self, state: Summaries) -> Any:
        """Return the row counts, and every registered metric that reads one of the summaries."""
        return self.reported(state, why_undefined="its formula divides by 0")

    def reported(self, state: Summaries, *parts: Report, why_undefined: str) -> Report:
        metrics = joined(*parts)
        unknown = tuple(key for part in state if part.name in state.lacking for key in part.reports)
        metrics.update(dict.fromkeys(unknown, np.nan))
        columns = self.tallied(
            GroupedState.of(state), ReportColumns.of(metrics), lambda cell: why_undefined, unknown
        )
        if unknown:
            note = nan_because(unknown, "some rows were saved by a release that lacked it")
            columns |= ReportColumns(notes={0: [note]})
        return columns.report()

    def tallied(
        self,
        sheet: GroupedState,
        metrics: ReportColumns,
        why_undefined: Callable[[int], str],
        unknown: tuple[str, ...] = (),
        *,
        is_reweighted: bool = False,
    ) -> ReportColumns:
        """Return the row counts, these metrics, the registered ones, and a note for each unexpected nan.

        A registered formula reads a summary as it is, so those are left out of a reweighted report.
        """
        for summary in () if is_reweighted else sheet.parts:
            if formulas := formulas_reading(summary.__class__):
                with np.errstate(all="ignore"):
                    values = {key: np.atleast_1d(formula(summary)) for key, formula in formulas.items()}
                metrics |= ReportColumns(values)
        tallies = {"count": sheet.tallies.counted, "weight": counts(sheet.tallies.weight)}
        if self.schema.skips_missing:
            tallies["skipped"] = sheet.tallies.skipped
        return explained(ReportColumns(tallies) | metrics, why_undefined, unknown)

    def absent_positive_notes(
        self, sheet: GroupedState, positive: Label | None, by_truth: Floats
    ) -> ReportColumns:
        """One class and no positive often means a misspelt pos_label."""
        if positive is None or not len(cells := np.flatnonzero((by_truth[:, 1] == 0) & (by_truth[:, 0] > 0))):
            return ReportColumns()
        negative = next(label for label in (*self.reader.known, *sheet.labels) if label != positive)
        note = Sentence(f"Every label so far is {show(negative)}, and ", POS_LABEL, f" is {show(positive)}.")
        return ReportColumns(notes=dict.fromkeys(cells.tolist(), (note,)))
