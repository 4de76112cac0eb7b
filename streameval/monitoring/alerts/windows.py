"""`Windows`: one version's reference and later windows, with a cache of what is learned from them."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import sqlalchemy as sa

from streameval._cached import cached
from streameval._types import Array
from streameval.inputs import times
from streameval.monitoring.store import schema
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.panes import Pane, any_provisional, by_window, in_panes, select_panes
from streameval.monitoring.store.queries import Span
from streameval.monitoring.store.schema import END_OF_TIME, predictions
from streameval.monitoring.store.store import History
from streameval.monitoring.store.tallies import latest
from streameval.slicing.panes import WindowedTask
from streameval.slicing.windowed import Duration, pane_range_between

T = TypeVar("T")
GRACE = 0.05  # A feed has passed a window once it has reached all but this share of it.
_RECENT_WINDOWS, _RECENT_DAYS = 14, 14


@dataclass(frozen=True)
class Windows:
    """The windows of one version of the model. All the numbers here are those of windows, not of panes."""

    history: History
    size: Duration
    task: WindowedTask
    reference: Span
    first: int | None  # The first that may be tested. With None, only the recent ones are.
    stop: int  # The one after the last that has closed.
    panes: dict[int, list[Pane]]  # Of each window that has rows, from the reference up to `stop`.

    @classmethod
    def read(
        cls, history: History, size: Duration, reference: Span, start: int | None, end: int
    ) -> "Windows":
        """Take a reference in panes, and the whole windows between the ticks `start` and `end`."""
        layout, task = history.layout, history.layout.windows(size)
        since, until = map(layout.grid.start_datetime, reference)
        in_windows = pane_range_between(task, task.empty, since, until, of="The reference's ")
        stop = task.grid.index(end)
        last_pane = max(reference[1], layout.grid.index(task.grid.start(stop)))
        panes = by_window(layout, size, history.panes_between(reference[0], last_pane))
        first = None if start is None else in_windows[1]
        if start is not None and start > task.grid.start(in_windows[1]):
            first = task.grid.index(start)
        return cls(history, size, task, in_windows, first, stop, panes)

    @cached
    def reference_windows(self) -> list[int]:
        return [index for index in self.panes if index < self.reference[1]]

    @cached
    def later_windows(self) -> list[int]:
        return [index for index in self.panes if index >= self.reference[1]]

    @cached
    def settled_windows(self) -> list[int]:
        """The later windows that are no longer provisional."""
        return [index for index in self.later_windows if not self.any_provisional([index])]

    @cached
    def rebased(self) -> "Windows":
        """These windows with another reference: the first week after this one that was not compacted."""
        with_rows = (
            index
            for index in self.later_windows
            if all(pane.stage != "compacted" for pane in self.panes[index])
        )
        first = next(with_rows, self.stop)
        reference = first, first + max(7 * times.DAY // self.length, 1)
        panes = {index: panes for index, panes in self.panes.items() if index >= first}
        return replace(
            self,
            reference=reference,
            first=None if self.first is None else max(self.first, reference[1]),
            panes=panes,
        )

    @cached
    def length(self) -> int:
        """The ticks in a window, or in the longest if they differ."""
        return round(times.max_seconds(self.task.step) * times.SECOND)

    @property
    def reference_text(self) -> str:
        if self.reference[1] <= self.reference[0]:
            return "which is empty"
        return times.period_text(*map(self.task.grid.start_datetime, self.reference))

    def first_tested(self, stop: int) -> int:
        """Return the first window that may be tested by a search that ends at `stop`."""
        if self.first is not None:
            return self.first
        of_days = self.task.grid.index(self.task.grid.start(stop) - _RECENT_DAYS * times.DAY + times.HOUR)
        return max(min(stop - _RECENT_WINDOWS, of_days), self.reference[1])

    def can_test(self, indexes: Sequence[int]) -> bool:
        """Return whether any of these ascending windows may be tested by a search that ends with them."""
        return bool(indexes) and indexes[-1] >= self.first_tested(indexes[-1] + 1)

    def any_provisional(self, indexes: Iterable[int]) -> bool:
        """Return whether labels may still come for any of these windows."""
        return any(any_provisional(self.panes[index]) for index in indexes)

    def has_lost_label_times(self, index: int) -> bool:
        """Return whether a window had rows with ids that were compacted."""
        return any(pane.stage == "compacted" and pane.id_rows for pane in self.panes[index])

    def row_counts(self, indexes: Iterable[int]) -> dict[int, int]:
        return {index: sum(pane.size for pane in self.panes[index]) for index in indexes}

    def cached_value(
        self,
        key: Hashable,
        stamp: object,
        compute: Callable[[], T],
        nbytes_of: Callable[[T], int],
        *,
        is_state: bool = False,
    ) -> T:
        """Return a value from memory, or compute it if its `stamp` has changed or rows were corrected."""
        store, facts = self.history.store, self.history.session.facts
        stamp = facts["settings_revision"], facts.get("last_correction"), stamp
        cache = store.states if is_state else store.results
        return cache.get((self.history.model, str(self.size), key), stamp, compute, nbytes_of)

    def prediction_stamp(self, indexes: Sequence[int]) -> object:
        """Return a value that changes when these windows get predictions, and not when they get labels."""
        return [
            (pane.number, pane.size, pane.state_count, pane.stage == "compacted")
            for index in indexes
            for pane in self.panes[index]
        ]

    def label_stamp(self, indexes: Sequence[int], age: int | None) -> object:
        """Return a value that changes with the labels that these windows had at an age, or else with any."""
        if age is None or not indexes:
            return [pane.revision for index in indexes for pane in self.panes[index]]
        numbers, revisions = self._label_revisions
        last_pane = self.history.layout.grid.index(self.task.grid.start(indexes[-1] + 1) - 1 + age)
        return self.prediction_stamp(indexes), int(revisions[numbers.searchsorted(last_pane, "right")])

    @cached
    def _label_revisions(self) -> tuple[Array, Array]:
        """The panes in which labels became known, and the last revision in the first 0, 1, 2, ... of them."""
        query = sa.select(*schema.label_counts.c["pane", "revision"]).order_by(schema.label_counts.c.pane)
        numbers, revisions = (
            np.array([*map(tuple, self.history.session.rows(query))], np.int64).reshape(-1, 2).T
        )
        return numbers, np.maximum.accumulate(np.append(0, revisions))


def newest_prediction(history: History, before: int, *, of_any_version: bool = False) -> int | None:
    """Return the tick of the newest prediction that is dated no later than the tick `before`."""
    session, layout, table = history.session, history.layout, schema.panes
    of_model = (
        table.c.model.in_(sa.select(schema.models.c.model))
        if of_any_version
        else table.c.model == history.model
    )
    is_wanted = of_model, table.c.pane <= layout.grid.index(before)
    # The pane that holds `before` may have only later rows, so the one before it is read too.
    numbers = session.column(
        sa.select(table.c.pane).where(*is_wanted).distinct().order_by(table.c.pane.desc()).limit(2)
    )
    for number in numbers:
        ticks = []
        for pane in select_panes(session, *is_wanted, table.c.pane == number):
            if pane.state_count or pane.stage == "evicted":  # A state does not say when its rows were made.
                ticks.append(min(layout.grid.start(number + 1) - 1, before))
            else:
                newest = sa.select(sa.func.max(predictions.c.time)).where(predictions.c.time <= before)
                ticks.append(session.scalar(newest.where(in_panes(session, predictions, [pane]))))
        if (tick := latest(*ticks)) is not None:
            return tick
    return None


def newest_label(session: Session, last_pane: int = END_OF_TIME) -> int | None:
    """Return the tick at which the newest label became known, up to the end of a pane."""
    table = schema.label_counts
    query = sa.select(table.c.newest).where(table.c.pane <= last_pane).order_by(table.c.pane.desc()).limit(1)
    newest: int | None = session.scalar(query)
    return newest
