"""Reserves what the rows that wait in a `LabelJoiner` will need of its target: slices and a negative label.

A prediction or label that could never be joined is refused when it arrives. Otherwise its counterpart would
be refused days later, along with every good row of that batch.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from streameval._types import Label
from streameval.core.task import Task
from streameval.inputs.labels import as_label, learn_negative_label
from streameval.inputs.rows import PREDICTION, TRUTH, Categorical, Rows
from streameval.inputs.slices import SliceKey
from streameval.monitoring.joining.ledger import LABELLED, PREDICTED, Entry
from streameval.monitoring.joining.rows import Row, Value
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
        changed_panes = {pane for pane, _ in slice_changes}
        slices = self.slices | {pane: self.slices.get(pane, Counter()).copy() for pane in changed_panes}
        for (pane, keys), change in slice_changes.items():
            for key in keys:
                slices[pane][key] += change
                if not slices[pane][key]:
                    del slices[pane][key]
        for pane in changed_panes:
            if not slices[pane]:
                del slices[pane]
        return replace(self, slices=slices, negatives=+negatives)  # The plus drops counts of zero.

    def _negative_label(self, value: Value) -> Label | None:
        """Return a row's label if the target would have to learn it as its negative label, or else None."""
        if self.task is None or not self.task.schema.learns_negative:
            return None
        label = as_label(value[0] if type(value) is list and value else value)
        return None if label in self.task.schema.labels else label

    def refuse_third_label(
        self, constraints: object, values: Sequence[Value], shape: tuple[int, ...]
    ) -> None:
        """Raise if new labels, the waiting ones and the target's have more than two classes between them."""
        if self.task is None or not self.task.schema.learns_negative:
            return
        positive = self.task.schema.labels[0]
        labels = [positive if label is None else label for label in map(self._negative_label, values)]
        labels_so_far = (positive, *self.task.negative_labels(constraints), *self.negatives)[:2]
        rows = Rows({TRUTH: Categorical.of(labels), PREDICTION: None}, len(labels), shape)
        learn_negative_label(labels_so_far, rows)

    def refuse_too_many_slices(
        self, constraints: object, previous: "Reservations", new: Sequence[Row], joined: Sequence[Row]
    ) -> None:
        """Raise if a new prediction needs a slice that would take the target over `max_slices`.

        Args:
            constraints: The target's constraints, which know the slices that it holds.
            previous: The reservations before this call. This object has those after it.
            new: The predictions that this call adds.
            joined: The rows that this call gives the target, which no longer hold a reservation.
        """
        if (limit := SliceLimit.of(self.task)) is None:
            return
        slices_of, max_slices = limit.slices.slices_of, limit.slices.max_slices
        # For each pane, the slices that were not reserved before, each with a new row to name in the error.
        requests: dict[int, dict[SliceKey, Row]] = {}
        first_rows = {(limit.pane_of(row.time), row.by): row for row in reversed(new)}
        for (pane, by), row in first_rows.items():
            unreserved = [key for key in slices_of(by) if key not in previous.slices.get(pane, ())]
            requests.setdefault(pane, {}).update(dict.fromkeys(unreserved, row))
        for pane, requested in requests.items():
            in_target, reserved = limit.slices_in(constraints, pane), self.slices.get(pane, Counter())
            if not in_target.unseen_keys(requested):
                continue
            # A quick upper bound. Even with their pairs, n columns put a row in at most n squared slices.
            if in_target.size + len(reserved) + sum(len(row.by) ** 2 for row in joined) <= max_slices:
                continue
            arriving = (key for row in joined if limit.pane_of(row.time) == pane for key in slices_of(row.by))
            needed = in_target.unseen_keys({*reserved, *arriving})
            excess = in_target.size + len(needed) - max_slices
            new_keys = [key for key in needed if key in requested]
            new_keys.sort(key=lambda key: requested[key].position)
            if new_keys and excess > 0:
                first_too_many = new_keys[max(len(new_keys) - excess, 0)]
                raise limit.slices.too_many_slices_error(first_too_many, requested[first_too_many].position)
