"""What the halves that wait in a `LabelJoiner` will need of its target: room for a slice, or a label.

A half that could never be joined is refused when it comes. Otherwise its other half would be, days later,
with every good row of that batch.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from streameval.core.task import Task
from streameval.inputs.labels import as_label, with_negative
from streameval.inputs.rows import PREDICTION, TRUTH, Categorical, Rows
from streameval.inputs.slices import SliceKey
from streameval.monitoring.joining.ledger import LABELLED, PREDICTED, Entry
from streameval.monitoring.joining.recipient import Row
from streameval.slicing.slice_limit import SliceLimit


@dataclass(frozen=True)
class Reservations:
    task: Task[Any] | None  # The target's, if that alone decides what the target takes.
    slices: dict[int, Counter[SliceKey]] = field(default_factory=dict)  # The predictions in each, by pane.
    negatives: Counter[Any] = field(default_factory=Counter)

    def changed(self, changes: Iterable[tuple[Entry, int]]) -> "Reservations":
        limit = SliceLimit.of(self.task)
        if self.task is None or not (limit or self.task.schema.learns_negative):
            return self
        places, negatives = Counter[Any](), self.negatives.copy()
        for entry, sign in changes:
            if entry.stage == PREDICTED and limit:
                places[limit.pane_of(entry.time), tuple(limit.slices.slices_of(entry.by))] += sign
            elif entry.stage == LABELLED and self._is_negative(label := _label(entry.value)):
                negatives[label] += sign
        panes = {pane: self.slices.get(pane, Counter()).copy() for pane in {pane for pane, _ in places}}
        for (pane, keys), count in places.items():
            for key in keys:
                panes[pane][key] += count
                if not panes[pane][key]:
                    del panes[pane][key]
        slices = self.slices | panes
        for pane in [pane for pane, own in panes.items() if not own]:
            del slices[pane]
        return replace(self, slices=slices, negatives=+negatives)

    def _is_negative(self, label: Any) -> bool:
        schema = self.task and self.task.schema
        return bool(schema and schema.learns_negative and label is not None and label not in schema.labels)

    def require_two_labels(self, constraints: Any, values: Sequence[Any], shape: tuple[int, ...]) -> None:
        if self.task is not None and self.task.schema.learns_negative:
            positive = self.task.schema.labels[0]
            labels = [label if self._is_negative(label := _label(own)) else positive for own in values]
            known = (positive, *self.task.negatives(constraints), *self.negatives)[:2]
            with_negative(known, Rows({TRUTH: Categorical.of(labels), PREDICTION: None}, len(labels), shape))

    def require_room(
        self, constraints: Any, before: "Reservations", new: Sequence[Row], leaving: Sequence[Row]
    ) -> None:
        """For `new` predictions, beside those that wait and those `leaving` for the target in this call."""
        if (limit := SliceLimit.of(self.task)) is None:
            return
        asked: dict[int, dict[SliceKey, Row]] = {}
        for (pane, keys), row in {(limit.pane_of(row.time), row.by): row for row in reversed(new)}.items():
            asked.setdefault(pane, {}).update(
                (key, row) for key in limit.slices.slices_of(keys) if key not in before.slices.get(pane, ())
            )
        for pane, rows in asked.items():
            held = limit.slices_in(constraints, pane)
            waiting = self.slices.get(pane, Counter())
            if (
                held.absent(rows)
                and held.size + len(waiting) + sum(len(row.by) ** 2 for row in leaving)
                > limit.slices.max_slices
            ):
                going = (
                    key
                    for row in leaving
                    if limit.pane_of(row.time) == pane
                    for key in limit.slices.slices_of(row.by)
                )
                needed = held.absent({*waiting, *going})
                fresh = sorted((key for key in needed if key in rows), key=lambda key: rows[key].place)
                if fresh and (over := held.size + len(needed) - limit.slices.max_slices) > 0:
                    key = fresh[max(len(fresh) - over, 0)]
                    raise limit.slices.one_too_many(key, rows[key].place)


def _label(value: Any) -> Any:
    return as_label(value[0] if type(value) is list and value else value)
