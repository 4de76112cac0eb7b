"""Reserves what the rows that wait in a `LabelJoiner` will need of its target: slices and a negative label.

A prediction or label that could never be joined is refused when it arrives. Otherwise its counterpart would
be refused days later, along with every good row of that batch.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from streameval._types import Label
from streameval.core.engine import Engine
from streameval.core.task import AnyTask
from streameval.inputs.labels import as_label, learn_negative_label
from streameval.inputs.rows import PREDICTION, TRUTH, Categorical, Rows
from streameval.inputs.schema import Schema
from streameval.inputs.slices import SliceKey
from streameval.monitoring.joining.matching import Matcher
from streameval.monitoring.joining.rows import LABELLED, PREDICTED, Entry, RowSlices, position_in
from streameval.slicing.slice_limit import SliceLimit


@dataclass(frozen=True)
class Reservations:
    """The slices of the waiting predictions, and the classes of the waiting labels."""

    # For each pane that has its own `max_slices`, the number of waiting predictions in each slice.
    slices: dict[int, Counter[SliceKey]] = field(default_factory=dict)
    classes: Counter[Label] = field(default_factory=Counter)  # It is empty unless the target has `pos_label`.

    def updated(self, task: AnyTask, changes: Iterable[tuple[Entry, int]]) -> "Reservations":
        """Return the reservations after some entries were added to the ledger (1) or removed (-1)."""
        limit, schema = SliceLimit.of(task), task.schema
        if not (limit or schema.learns_negative):
            return self
        slice_changes: Counter[tuple[int, tuple[SliceKey, ...]]] = Counter()
        classes = self.classes.copy()
        for entry, sign in changes:
            if entry.stage == PREDICTED and limit:
                slice_changes[limit.pane_of(entry.time), tuple(limit.slices.slices_of(entry.by))] += sign
            elif entry.stage == LABELLED and schema.learns_negative:
                classes[_class_of(entry, schema)] += sign
        changed_panes = {pane for pane, _ in slice_changes}
        copies = {pane: self.slices.get(pane, Counter()).copy() for pane in changed_panes}
        for (pane, keys), change in slice_changes.items():
            for key in keys:
                copies[pane][key] += change
                if not copies[pane][key]:
                    del copies[pane][key]
        slices = {pane: counts for pane, counts in (self.slices | copies).items() if counts}
        return Reservations(slices, +classes)  # The plus drops counts of zero.

    def after(self, target: Engine[Any], batch: list[Entry], matcher: Matcher) -> "Reservations":
        """Return the reservations once a batch is matched, or raise for a row that could never be joined."""
        task, constraints = target.task, target.current.constraints
        if task.schema.learns_negative and batch and batch[0].stage == LABELLED:
            known = task.schema.positive_label, *task.negative_labels(constraints), *self.classes
            truth = Categorical.of([_class_of(row, task.schema) for row in batch])
            rows = Rows({TRUTH: truth, PREDICTION: None}, len(batch), (len(batch),) if len(batch) > 1 else ())
            learn_negative_label(tuple(dict.fromkeys(known))[:2], rows)  # This raises for a third label.
        after = self.updated(task, matcher.ledger.changes())
        limit = SliceLimit.of(task)
        if limit and (excess := self._excess_slice(limit, constraints, after, matcher)):
            key, row = excess
            raise limit.slices.too_many_slices_error(key, position_in(batch, row))
        return after

    def _excess_slice(
        self, limit: SliceLimit, constraints: object, after: "Reservations", matcher: Matcher
    ) -> tuple[SliceKey, Entry] | None:
        """Return any slice that would take the target over `max_slices`, with its first new prediction."""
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
                return too_many[0], requested[too_many[0]]
        return None


def _class_of(row: Entry, schema: Schema) -> Label:
    """Return a label's class. A missing or ignored one counts as positive, since that reserves nothing."""
    label = as_label(row.value[0] if type(row.value) is list and row.value else row.value)
    return schema.positive_label if label is None or label in schema.labels else label
