"""The rules by which a `LabelJoiner` matches predictions with labels, or lets them time out."""

from typing import Literal

from streameval._types import Label
from streameval.monitoring.joining.ledger import DEFAULTED, JOINED, LABELLED, PREDICTED, Ledger
from streameval.monitoring.joining.rows import Row, Value


class Matcher:
    """Applies one call's predictions or labels to the ledger, as a transaction that the caller commits.

    Attributes:
        state: The ledger's state after this call.
        new_predictions: The predictions that were not duplicates, for the joiner's `scores`.
        pairs: The predictions that met their labels, for the joiner's `target`.
        defaulted: The predictions that timed out, each paired with the default label.
    """

    def __init__(self, ledger: Ledger, ttl_ticks: int, default_label: Label | None) -> None:
        self._ledger, self._ttl, self._default_label = ledger, ttl_ticks, default_label
        self.state = ledger.begin()
        self.new_predictions: list[Row] = []
        self.pairs: list[Row] = []
        self.defaulted: list[Row] = []

    def add_prediction(self, row_id: Label, row: Row) -> None:
        self.advance_clock(row.time)
        entry = self._ledger.entries.get(row_id)
        if entry is not None and entry.stage != LABELLED:
            self.state.counts["duplicates"] += 1
            return
        self.new_predictions.append(row)
        if row.time <= self.state.clock - self._ttl:  # If this is a replay, its id has been forgotten.
            self.state.counts["stale"] += 1
        (score,) = row.values
        if entry is None:
            self._ledger.put(row_id, row.time, PREDICTED, score, row.by)
            self.state.counts["pending"] += 1
        else:
            self._join(row_id, Row((entry.value, score), row.time, row.by), waited_as="early")

    def add_label(self, row_id: Label, label: Value, tick: int) -> None:
        self.advance_clock(tick)
        if (entry := self._ledger.entries.get(row_id)) is None:
            self._ledger.put(row_id, tick, LABELLED, label)
            self.state.counts["early"] += 1
        elif entry.stage == PREDICTED:
            self._join(row_id, Row((label, entry.value), entry.time, entry.by), waited_as="pending")
        else:
            self.state.counts["unmatched" if entry.stage == DEFAULTED else "duplicates"] += 1

    def _join(self, row_id: Label, pair: Row, waited_as: Literal["pending", "early"]) -> None:
        self._ledger.put(row_id, self.state.clock, JOINED)
        self.state.counts[waited_as] -= 1
        self.state.counts["joined"] += 1
        self.pairs.append(pair)

    def advance_clock(self, tick: int) -> None:
        """Move the clock forward, and time out every entry that is now `ttl` old.

        This runs before each row, so that the way in which rows are cut into batches changes nothing.
        """
        state = self.state
        state.clock = max(state.clock, tick)
        while (entry := self._ledger.pop_oldest(up_to=state.clock - self._ttl)) is not None:
            if entry.stage == LABELLED:
                state.counts.update(early=-1, unmatched=1)
            elif entry.stage == PREDICTED and self._default_label is None:
                state.counts.update(pending=-1, expired=1)
            elif entry.stage == PREDICTED:
                state.counts.update(pending=-1, joined=1, defaulted=1)
                self._ledger.put(entry.id, entry.time + self._ttl, DEFAULTED)
                self.defaulted.append(Row((self._default_label, entry.value), entry.time, entry.by))
