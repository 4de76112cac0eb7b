"""Reserves what the rows that wait in a `LabelJoiner` will need of its target: slices and a negative label.

A prediction or label that could never be joined is refused when it arrives. Otherwise its counterpart would
be refused days later, along with every good row of that batch.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from streameval._types import Label
from streameval.core.task import Task
from streameval.inputs.labels import as_label, learn_negative_label
from streameval.inputs.rows import PREDICTION, TRUTH, Categorical, Rows
from streameval.inputs.slices import SliceKey
from streameval.monitoring.joining.matching import Matcher
from streameval.monitoring.joining.rows import LABELLED, PREDICTED, Entry, RowSlices, Value, position_in
from streameval.slicing.slice_limit import SliceLimit


@dataclass(frozen=True)
class Reservations:
    """The slices of the waiting predictions, and the negative label among the waiting labels.

    Attributes:
        task: The target's task. It is None if a user's `update` decides what the target takes.
        slices: For each pane that has its own `max_slices`, the number of waiting predictions in each slice.
        negatives: The number of times that each label other than `pos_label` waits.
    """

    task: Task[Any] | None
    slices: dict[int, Counter[SliceKey]] = field(default_factory=dict)
    negatives: Counter[Label] = field(default_factory=Counter)

    def updated(self, changes: Iterable[tuple[Entry, int]]) -> "Reservations":
        """Return the reservations after some entries were added to the ledger (1) or removed (-1)."""
        limit = SliceLimit.of(self.task)
        if self.task is None or not (limit or self.task.schema.learns_negative):
            return self
        slice_changes: Counter[tuple[int, tuple[SliceKey, ...]]] = Counter()
        negatives = self.negatives.copy()
        for entry, sign in changes:
            if entry.stage == PREDICTED and limit:
                slice_changes[limit.pane_of(entry.time), tuple(limit.slices.slices_of(entry.by))] += sign
            elif entry.stage == LABELLED and (label := self._negative_label(entry.value)) is not None:
                negatives[label] += sign
        copies = {
            pane: self.slices.get(pane, Counter()).copy() for pane in {pane for pane, _ in slice_changes}
        }
        for (pane, keys), change in slice_changes.items():
            for key in keys:
                copies[pane][key] += change
                if not copies[pane][key]:
                    del copies[pane][key]
        slices = {pane: counts for pane, counts in (self.slices | copies).items() if counts}
        return replace(self, slices=slices, negatives=+negatives)  # The plus drops counts of zero.

    def _negative_label(self, value: Value) -> Label | None:
        """Return a row's label if the target would have to learn it as its negative label, or else None."""
        if self.task is None or not self.task.schema.learns_negative:
            return None
        label = as_label(value[0] if type(value) is list and value else value)
        return None if label in self.task.schema.labels else label

    def refuse_third_label(self, constraints: object, batch: list[Entry]) -> None:
        """Raise if new labels, the waiting ones and the target's have more than two classes between them."""
        if (
            self.task is None
            or not self.task.schema.learns_negative
            or not batch
            or batch[0].stage != LABELLED
        ):
            return
        positive = self.task.schema.labels[0]
        labels = [positive if (label := self._negative_label(row.value)) is None else label for row in batch]
        labels_so_far = (positive, *self.task.negative_labels(constraints), *self.negatives)[:2]
        shape = (len(batch),) if len(batch) > 1 else ()
        rows = Rows({TRUTH: Categorical.of(labels), PREDICTION: None}, len(labels), shape)
        learn_negative_label(labels_so_far, rows)

    def refuse_too_many_slices(
        self, constraints: object, after: "Reservations", batch: list[Entry], matcher: Matcher
    ) -> None:
        """Raise if a new prediction needs a slice that would take the target over `max_slices`.

        `matcher` has matched the batch, and `after` holds the reservations that this leaves.
        """
        if (limit := SliceLimit.of(self.task)) is None:
            return
        slices_of, max_slices = limit.slices.slices_of, limit.slices.max_slices
        first_rows: dict[tuple[int, RowSlices], Entry] = {}
        for row in matcher.new_predictions:
            first_rows.setdefault((limit.pane_of(row.time), row.by), row)
        # For each pane, the slices that are not reserved yet, each with the first row that is in it.
        requests: dict[int, dict[SliceKey, Entry]] = {}
        for (pane, by), row in first_rows.items():
            for key in slices_of(by):
                if key not in self.slices.get(pane, ()):
                    requests.setdefault(pane, {}).setdefault(key, row)
        for pane, requested in requests.items():
            in_target = limit.slices_in(constraints, pane)
            new_keys = in_target.unseen_keys(requested)
            if not new_keys or in_target.size + len(self.slices.get(pane, ())) + len(new_keys) <= max_slices:
                continue  # This quick bound counts a slice twice if it is both reserved and in the target.
            joined = (row for row, _ in matcher.pairs + matcher.defaulted if limit.pane_of(row.time) == pane)
            needed = {*after.slices.get(pane, ()), *(key for row in joined for key in slices_of(row.by))}
            excess = in_target.size + len(in_target.unseen_keys(needed)) - max_slices
            if excess > 0 and (too_many := [key for key in new_keys if key in needed][-excess:]):
                raise limit.slices.too_many_slices_error(
                    too_many[0], position_in(batch, requested[too_many[0]])
                )
