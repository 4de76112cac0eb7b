"""The rules by which a `LabelJoiner` matches predictions with labels, or lets them time out."""

import math

from streameval._text import show
from streameval._types import Label
from streameval.core.atomic import Assignment
from streameval.errors import Fault, bad_value
from streameval.monitoring.joining.ledger import Ledger
from streameval.monitoring.joining.rows import (
    DEFAULTED,
    JOINED,
    LABELLED,
    PREDICTED,
    Entry,
    Pair,
    contradicts,
    position_in,
)

_WAITING_COUNTERS = {PREDICTED: "pending", LABELLED: "early"}
_CORRECTION_ADVICE = (
    "A LabelJoiner cannot take a label back. Send only each id's final label, or use a Monitor, "
    "which accepts corrections."
)


class Matcher:
    """Applies one call's predictions or labels to the ledger, as a transaction that the caller commits.

    Attributes:
        ledger: The ledger, whose entries have this call's changes.
        clock: The ledger's clock after this call.
        counts: The ledger's counters after this call.
        new_predictions: The predictions that were not duplicates, for the joiner's `scores`.
        pairs: The predictions that met their labels, for the joiner's `target`.
        defaulted: The predictions that timed out, each paired with the default label.
    """

    def __init__(self, ledger: Ledger, ttl_ticks: int, default_label: Label | None) -> None:
        ledger.roll_back()
        self.ledger, self._ttl, self._default_label = ledger, ttl_ticks, default_label
        self.clock, self.counts = ledger.clock, ledger.counts.copy()
        self.new_predictions: list[Entry] = []
        self.pairs: list[Pair] = []
        self.defaulted: list[Pair] = []

    def add(self, batch: list[Entry]) -> None:
        """Let each row of a batch wait, join it with its counterpart, or count it as a repeat."""
        for row in batch:
            # The clock moves before each row, so the way in which rows are cut into batches changes nothing.
            if row.time > self.clock:
                self.advance_clock(row.time)
            known = self.ledger.entries.get(row.id)
            if known is None:
                self.ledger.put(row)
                self.counts[_WAITING_COUNTERS[row.stage]] += 1
            elif known.stage < JOINED and known.stage != row.stage:
                self._join(known, row)
            else:
                self._count_repeat(known, row, batch)
                continue
            if row.stage == PREDICTED:
                self.new_predictions.append(row)
            if row.time <= self.clock - self._ttl:  # If this is a replay, its id has been forgotten.
                self.counts["stale"] += row.stage == PREDICTED
                self.advance_clock(self.clock)  # The row times out at once, unless it was joined.

    def _join(self, waiting: Entry, row: Entry) -> None:
        prediction, label = (row, waiting.value) if row.stage == PREDICTED else (waiting, row.value)
        # In a joined entry, None stands for a label that was not saved, so a missing label is kept as nan.
        self.ledger.put(Entry(self.clock, row.serial, row.id, JOINED, math.nan if label is None else label))
        self.counts[_WAITING_COUNTERS[waiting.stage]] -= 1
        self.counts["joined"] += 1
        self.pairs.append((prediction, label))

    def _count_repeat(self, known: Entry, row: Entry, batch: list[Entry]) -> None:
        """Count a row whose id has had its prediction or its label, or raise if it would change the label.

        A label that still waits is final too, so that a refusal does not depend on when the prediction came.
        """
        has_label = known.stage == LABELLED or known.value is not None
        if row.stage == LABELLED and has_label and contradicts(row.value, known.value):
            problem = f"but the id {show(row.id)} already has the label {show(known.value)}"
            raise bad_value(
                Fault("y_true", position_in(batch, row), problem, _CORRECTION_ADVICE, value=row.value)
            )
        is_too_late = known.stage == DEFAULTED and row.stage == LABELLED
        self.counts["unmatched" if is_too_late else "duplicates"] += 1

    def advance_clock(self, tick: int) -> None:
        """Move the clock forward, and time out every entry that is now `ttl` old."""
        self.clock = max(self.clock, tick)
        while (entry := self.ledger.pop_oldest(up_to=self.clock - self._ttl)) is not None:
            if entry.stage == LABELLED:
                self.counts.update(early=-1, unmatched=1)
            elif entry.stage == PREDICTED and self._default_label is None:
                self.counts.update(pending=-1, expired=1)
            elif entry.stage == PREDICTED:
                self.counts.update(pending=-1, joined=1, defaulted=1)
                self.ledger.put(Entry(entry.time + self._ttl, entry.serial, entry.id, DEFAULTED))
                self.defaulted.append((entry, self._default_label))

    def commit_steps(self) -> list[Assignment]:
        """Return the assignments that commit this call's changes to the ledger."""
        ledger = self.ledger
        return [(ledger, "clock", self.clock), (ledger, "counts", self.counts), (ledger, "undo_log", {})]
