"""`SummaryTask`: the base of every task whose state is summaries of (truth, prediction, weight) rows."""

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
from streameval.inputs.labels import NO_CLASS, NO_PREDICTION, learn_negative_label, sort_labels
from streameval.inputs.numbers import MAX_TOTAL_WEIGHT, weight_overflow_text
from streameval.inputs.rows import MARKS, PREDICTION, SKIPPED, TRUTH, WEIGHTS, Categorical, Rows
from streameval.registry.metrics import formulas_reading
from streameval.report import nan_because
from streameval.summaries.base import Summaries, Summary
from streameval.summaries.exact_scores import ExactScores
from streameval.summaries.grouped_state import GroupedState
from streameval.summaries.report_columns import ReportColumns, count_column, with_nan_notes


class Constraints(NamedTuple):
    """The facts about earlier rows that can make a `SummaryTask` refuse new ones."""

    labels: tuple[Label, ...]  # The negative label, once it has been learned from the rows.
    weight: float  # The total weight so far, which must not overflow.


class SummaryTask(Task[Summaries]):
    """A task whose state is a `Summaries`. It handles labels, weights, skipped rows, merging and storing.

    A subclass is a frozen dataclass of its settings, and defines `reader`, `summaries` and `prepare`.
    """

    @abstractmethod
    def summaries(self) -> list[Summary]:
        """Return the empty summaries that these settings call for."""

    @abstractmethod
    def prepare(self, truth: Array, prediction: Array, weights: Floats | None) -> object:
        """Return a batch in the form that the summaries' `updated` takes. Labels come as class numbers."""

    @property
    def max_total_weight(self) -> float:
        """The largest total weight at which no sum can overflow."""
        return MAX_TOTAL_WEIGHT

    @property
    def max_learned_labels(self) -> float:
        """How many labels a state may learn from the rows, beside those in the settings."""
        return 1 if self.schema.learns_negative else 0

    @cached
    def empty(self) -> Summaries:
        return Summaries(tuple(self.summaries()))

    def class_numbers(self, state: Summaries | GroupedState) -> dict[Label, int]:
        """Return each label's class number. Labels from the settings come first, and then learned ones."""
        return {label: number for number, label in enumerate([*self.reader.known_labels, *state.labels])}

    # Adding rows

    def constraints(self, state: Summaries) -> Constraints:
        return Constraints(state.labels if self.schema.learns_negative else (), state.weight)

    def validate(self, constraints: Constraints, rows: Rows) -> Constraints:
        if type(rows.columns[TRUTH]) is Categorical and self.schema.learns_negative:
            labels = learn_negative_label((*self.reader.known_labels, *constraints.labels), rows)
            constraints = Constraints(labels[1:], constraints.weight)
        if WEIGHTS in rows.columns:
            weights, kept = rows.columns[WEIGHTS], rows.kept_mask()
            with np.errstate(over="ignore"):
                weight = constraints.weight + float((weights if kept is None else weights[kept]).sum())
            if weight > self.max_total_weight:
                raise InputError(f"sample_weight {weight_overflow_text(self.max_total_weight)}")
            constraints = Constraints(constraints.labels, weight)
        return constraints

    def negative_labels(self, constraints: Constraints) -> tuple[Label, ...]:
        return constraints.labels

    def buffer_limit(self, state: Summaries, constraints: Constraints) -> int:
        if ExactScores not in state:
            return max(TUNING.buffer_bytes, state.nbytes // 4)  # An update copies the whole state.
        if (budget := state[ExactScores].max_memory) is None:
            return TUNING.buffer_bytes
        return min(8 * TUNING.buffer_bytes, max(budget // 16, MIN_BUFFER_BYTES))  # Long runs merge faster.

    def buffer_limit_per_group(self, constraints: Constraints) -> int:
        return self._buffer_limit_per_group

    @cached
    def _buffer_limit_per_group(self) -> int:
        """A size at which a group's buffered rows take no more memory than its bins may."""
        without_groups = self.buffer_limit(self.empty, self.constraints(self.empty))
        return min(max(self.empty.max_bytes, MIN_BUFFER_BYTES), without_groups)

    def update(self, state: Summaries, rows: Rows, constraints: Constraints, *, may_spill: bool) -> Summaries:
        if skipped := rows.count_marked(SKIPPED):
            state = replace(state, skipped=state.skipped + skipped)
        step = max(self.buffer_limit(state, constraints) // max(rows.row_bytes, 1), 1)
        for start in range(0, rows.size, step):
            state = self._add_chunk(state, rows if step >= rows.size else rows[start : start + step])
            if may_spill:
                state = state.within_budget()
        return state

    def _add_chunk(self, state: Summaries, rows: Rows) -> Summaries:
        """Return the state with these rows added. The summaries see only kept rows with some weight."""
        if (kept := rows.kept_mask()) is not None:
            rows = rows.without([MARKS])[kept.nonzero()[0]]
        state, truth = self._encode_labels(state, rows.columns[TRUTH])
        state, prediction = self._encode_labels(state, rows.columns[PREDICTION])
        weights = rows.columns.get(WEIGHTS)
        if weights is not None and not weights.all():
            has_weight = weights > 0
            truth, prediction, weights = truth[has_weight], prediction[has_weight], weights[has_weight]
        if weights is not None and (weights == 1).all():
            weights = None
        weight = float(len(truth) if weights is None else weights.sum())
        prepared = self.prepare(truth, prediction, weights) if weight else None
        return state.updated(prepared, rows.size, weight, weighted=weights is not None)

    def _encode_labels(self, state: Summaries, column: Array | Categorical) -> tuple[Summaries, Array]:
        """Return the state with any new labels learned, and the column with class numbers for labels."""
        if not isinstance(column, Categorical):
            return state, column
        column, number_of = column.without_unused(), self.class_numbers(state)
        if new_labels := [
            label for label in column.values if label not in number_of and label != NO_PREDICTION
        ]:
            state = replace(state, labels=(*state.labels, *sort_labels(new_labels)))
            number_of = self.class_numbers(state)
        number_of[NO_PREDICTION] = NO_CLASS
        return state, np.array([number_of[label] for label in column.values], np.int32)[column.codes]

    # Merging and storing

    def merge(self, states: Sequence[Summaries], *, within_limits: bool) -> Summaries:
        self.check_merged_weight(sum(state.weight for state in states))
        if self.schema.learns_negative:
            learned = dict.fromkeys(state.labels for state in states if state.labels)
            if len(learned) > 1:
                here, there, *_ = (show_all([*self.reader.known_labels, *labels]) for labels in learned)
                remedy = "Use the same two labels in every part."
                raise MergeError(f"Cannot merge labels {there} into {here}.\n{remedy}")
        return self._merge_validated(states)

    def check_merged_weight(self, weight: float) -> None:
        """Raise `MergeError` if a merge would have too large a total weight."""
        if weight > self.max_total_weight:
            raise MergeError(f"This merge {weight_overflow_text(self.max_total_weight)}")

    def _merge_validated(self, states: Sequence[Summaries]) -> Summaries:
        """Merge states whose labels and weights are known to fit together."""
        return reduce(lambda ours, theirs: ours.merged(theirs).within_budget(), states)

    def compacted(self, state: Summaries) -> Summaries:
        return state.compacted()

    def dump(self, state: Summaries) -> State:
        return state.dump()

    def restore(self, stored: State) -> Summaries:
        state = self.empty.restored(stored)
        self._check_learned_labels(state.labels)
        return state

    def _check_learned_labels(self, labels: tuple[Label, ...]) -> None:
        """Raise `FormatError` unless a state with these settings could have learned these labels."""
        all_labels = [*self.reader.known_labels, *labels]
        are_distinct = len(set(all_labels)) == len(all_labels)
        expect(are_distinct and len(labels) <= self.max_learned_labels, "its labels do not fit its settings")

    def nbytes(self, state: Summaries) -> int:
        return state.nbytes

    # Reporting

    def report(self, state: Summaries) -> Any:
        """Return the row counts, and every registered metric that reads one of the summaries."""
        one_group = GroupedState.of(state)
        return self._complete_columns(
            one_group, ReportColumns(), lambda _: "its formula divides by 0"
        ).report()

    def _complete_columns(
        self,
        state: GroupedState,
        metrics: ReportColumns,
        why_undefined: Callable[[int], str],
        *,
        is_reweighted: bool = False,
    ) -> ReportColumns:
        """Add the row counts, the registered metrics and a note about each nan to a task's own metrics.

        `why_undefined(group)` gives the reason in that note, except for the keys of a missing summary.
        Registered formulas cannot reweight, so `is_reweighted` omits them.
        """
        missing = [summary for summary in state.parts if summary.name in state.missing_summaries]
        if missing_keys := tuple(key for summary in missing for key in summary.report_keys):
            note = nan_because(missing_keys, "some rows were saved by a release that lacked it")
            metrics |= ReportColumns(dict.fromkeys(missing_keys, np.array([np.nan])), notes={0: [note]})
        if not is_reweighted:
            for summary in state.parts:
                if formulas := formulas_reading(summary.__class__):
                    with np.errstate(all="ignore"):
                        values = {key: np.atleast_1d(formula(summary)) for key, formula in formulas.items()}
                    metrics |= ReportColumns(values)
        counts = {"count": state.counts.counted, "weight": count_column(state.counts.weight)}
        if self.schema.skips_missing:
            counts["skipped"] = state.counts.skipped
        return with_nan_notes(ReportColumns(counts) | metrics, why_undefined, missing_keys)

    def _no_positive_notes(
        self, state: GroupedState, pos_label: Label | None, class_weights: Floats
    ) -> ReportColumns:
        """Return a note for each group that has only negatives, which often means a misspelt `pos_label`."""
        if pos_label is None:
            return ReportColumns()
        groups = np.flatnonzero((class_weights[:, 1] == 0) & (class_weights[:, 0] > 0)).tolist()
        if not groups:
            return ReportColumns()
        negative = next(label for label in (*self.reader.known_labels, *state.labels) if label != pos_label)
        note = Sentence(f"Every label so far is {show(negative)}, and ", POS_LABEL, f" is {show(pos_label)}.")
        return ReportColumns(notes=dict.fromkeys(groups, (note,)))
