"""The rules by which predictions and labels meet, or time out."""

from typing import Any

from streameval._types import Label
from streameval.monitoring.joining.ledger import DEFAULTED, JOINED, LABELLED, PREDICTED, Ledger
from streameval.monitoring.joining.recipient import Row


class Matching:
    """One call's work on the ledger, and the rows that come of it. None counts until `books` is kept."""

    def __init__(self, ledger: Ledger, ttl: int, default_label: Label | None) -> None:
        self._ledger, self._ttl, self._default = ledger, ttl, default_label
        self.books = ledger.begin()
        self.scores: list[Row] = []
        self.pairs: list[Row] = []
        self.defaulted: list[Row] = []

    def predict(self, key: Label, row: Row) -> None:
        self.move_clock(row.time)
        known = self._ledger.entries.get(key)
        if known is not None and known.stage != LABELLED:
            self.books.tallies["duplicates"] += 1
            return
        self.scores.append(row)
        if row.time <= self.books.clock - self._ttl:
            self.books.tallies["stale"] += 1
        if known is None:
            self._ledger.put(key, row.time, PREDICTED, row.values[0], row.by)
            self.books.tallies["pending"] += 1
        else:
            self._join(key, Row((known.value, *row.values), row.time, row.by), "early")

    def label(self, key: Label, label: Any, tick: int) -> None:
        self.move_clock(tick)
        if (known := self._ledger.entries.get(key)) is None:
            self._ledger.put(key, tick, LABELLED, label)
            self.books.tallies["early"] += 1
        elif known.stage == PREDICTED:
            self._join(key, Row((label, known.value), known.time, known.by), "pending")
        else:
            self.books.tallies["unmatched" if known.stage == DEFAULTED else "duplicates"] += 1

    def _join(self, key: Label, pair: Row, waiting: str) -> None:
        self._ledger.put(key, self.books.clock, JOINED)
        self.books.tallies[waiting] -= 1
        self.books.tallies["joined"] += 1
        self.pairs.append(pair)

    def move_clock(self, tick: int) -> None:
        """Row by row, so that the size of a batch changes nothing."""
        books = self.books
        books.clock = max(books.clock, tick)
        while (entry := self._ledger.take_oldest(books.clock - self._ttl)) is not None:
            if entry.stage == LABELLED:
                books.tallies.update(early=-1, unmatched=1)
            elif entry.stage == PREDICTED and self._default is None:
                books.tallies.update(pending=-1, expired=1)
            elif entry.stage == PREDICTED:
                books.tallies.update(pending=-1, joined=1, defaulted=1)
                self._ledger.put(entry.id, entry.time + self._ttl, DEFAULTED)
                self.defaulted.append(Row((self._default, entry.value), entry.time, entry.by))
