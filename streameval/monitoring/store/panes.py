"""What the database records about each pane, and how panes make up windows."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np
import sqlalchemy as sa

from streameval.errors import InputError
from streameval.inputs import times
from streameval.monitoring.store.database import ColumnValues, Session
from streameval.monitoring.store.deliveries import record_delivery
from streameval.monitoring.store.join import Expression
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.schema import panes as table
from streameval.slicing.grid import PaneGrid
from streameval.slicing.windowed import Duration

Stage = Literal["open", "settled", "compacted", "evicted"]
HAS_ITS_ROWS = (table.c.stage == "open") | (table.c.stage == "settled")
_THIS_PANE = (table.c.model == sa.bindparam("of_model")) & (table.c.pane == sa.bindparam("number"))
_UPDATE_PANE = table.update().where(_THIS_PANE)
_ADD_TO_PANE = _UPDATE_PANE.values(
    {name: table.c[name] + sa.bindparam(f"more_{name}") for name in ("id_rows", "whole_rows", "state_count")}
)


class Pane(NamedTuple):
    """One pane of one version of the model. The table `panes` explains the fields."""

    model: int
    number: int
    stage: Stage
    revision: int
    cached_revision: int
    joined_revision: int
    id_rows: int
    whole_rows: int
    state_count: int

    @property
    def is_provisional(self) -> bool:
        """Whether labels may still be on their way."""
        return self.stage == "open" and self.id_rows > 0

    @property
    def is_cached(self) -> bool:
        """Whether the database holds a state of the pane as it is now."""
        return self.cached_revision == self.revision

    @property
    def is_joined(self) -> bool:
        """Whether the database holds the pane's `JoinedRows` as they are now."""
        return self.joined_revision == self.revision

    @property
    def size(self) -> int:
        """The number of rows that it has taken, whether or not they count."""
        return self.id_rows + self.whole_rows


class Growth(NamedTuple):
    """What a write adds to the counts of a pane."""

    id_rows: int = 0
    whole_rows: int = 0
    state_count: int = 0


_SELECT_PANES = sa.select(*table.c["model", "pane"], *(table.c[name] for name in Pane._fields[2:])).order_by(
    *table.c["model", "pane"]
)


def select_panes(session: Session, *conditions: Expression) -> list[Pane]:
    """Return the panes that meet these conditions, in the order of model and time."""
    return [*map(Pane._make, session.rows(_SELECT_PANES.where(*conditions)))]


def panes_numbered(session: Session, model: int, numbers: Iterable[int]) -> list[Pane]:
    return select_panes(session, table.c.model == model, session.is_in(table.c.pane, list(numbers)))


def in_panes(session: Session, rows: sa.Table, panes: Sequence[Pane]) -> Expression:
    """Return the condition that a table's rows are in these panes, which are all of one model."""
    numbers = [pane.number for pane in panes]
    return (rows.c.model == panes[0].model) & session.is_in(rows.c.pane, numbers)


def any_provisional(panes: Iterable[Pane]) -> bool:
    return any(pane.is_provisional for pane in panes)


def grow_panes(session: Session, layout: Layout, model: int, growth: Mapping[int, Growth]) -> None:
    """Add to the counts of the panes with these numbers, create any new ones, and outdate their caches."""
    revision, old = session.take_ticks(), {pane.number for pane in panes_numbered(session, model, growth)}
    if old:
        changes = [
            {"of_model": model, "number": number, "revision": revision}
            | {f"more_{name}": count for name, count in growth[number]._asdict().items()}
            for number in old
        ]
        session.execute(_ADD_TO_PANE, changes)
    if new := [number for number in growth if number not in old]:
        counts = dict(zip(Growth._fields, np.array([growth[number] for number in new]).T, strict=True))
        stops = np.array([layout.grid.start(number + 1) for number in new])
        columns: ColumnValues = {"model": model, "pane": np.array(new), "stop": stops, "revision": revision}
        session.insert_columns(table, {**columns, **counts})
    if grown := [number for number, counts in growth.items() if max(counts) > 0]:
        record_delivery(session, "predictions", layout.grid.start(max(grown) + 1))


def update_panes(session: Session, changes: Mapping[tuple[int, int], Mapping[str, object]]) -> None:
    """Set the same columns of several panes, each of which is given by its model and number."""
    if changes:
        rows = [
            {"of_model": model, "number": number, **values} for (model, number), values in changes.items()
        ]
        session.execute(_UPDATE_PANE, rows)


def outdate_panes(session: Session, panes: Iterable[tuple[int, int]]) -> None:
    """Record that the results of these panes, each given by its model and number, may have changed."""
    numbers_by_model = defaultdict(list)
    for model, number in panes:
        numbers_by_model[model].append(number)
    for model, numbers in numbers_by_model.items():
        are_these = (table.c.model == model) & session.is_in(table.c.pane, numbers)
        session.execute(table.update().where(are_these).values(revision=session.take_ticks()))


def in_runs(panes: Iterable[Pane], max_rows: int, max_panes: int = 1000) -> Iterable[list[Pane]]:
    """Split panes into lists that are of one model, and that stay within the limits unless they have one."""
    run: list[Pane] = []
    rows = 0
    for pane in panes:
        if run and (pane.model != run[0].model or rows + pane.size > max_rows or len(run) == max_panes):
            yield run
            run, rows = [], 0
        run.append(pane)
        rows += pane.size
    if run:
        yield run


def by_window(layout: Layout, size: Duration, panes: Sequence[Pane]) -> dict[int, list[Pane]]:
    """Group panes by the number of their window, and leave out every window that has an evicted pane."""
    window_grid = layout.windows(size).grid
    length, step = times.parse_length("window", size), layout.step
    # Months cannot be divided by seconds, so each window's last pane is checked too.
    remainder = times.ticks_or_months(length) % times.ticks_or_months(step)
    windows = by_period(layout, window_grid, panes)
    if (remainder and type(length) is type(step)) or any(
        window_grid.index(layout.grid.start(window[-1].number + 1) - 1) != index
        for index, window in windows.items()
    ):
        raise InputError(
            f"A window of {times.length_text(length)} would cut the monitor's panes.\n"
            f"Pass a multiple of its step, which is {times.length_text(step)}."
        )
    return {
        index: window for index, window in windows.items() if all(pane.stage != "evicted" for pane in window)
    }


def by_period(layout: Layout, grid: PaneGrid, panes: Sequence[Pane]) -> dict[int, list[Pane]]:
    """Group sorted panes by the period of another grid in which they begin."""
    groups = groupby(panes, lambda pane: grid.index(layout.grid.start(pane.number)))
    return {index: list(group) for index, group in groups}


def period_of(layout: Layout, numbers: Collection[int]) -> str:
    """Describe the time from the first of some panes to the last, as in "from 2026-03-01 through ..."."""
    first, last = min(numbers), max(numbers)
    return times.period_text(layout.grid.start_datetime(first), layout.grid.start_datetime(last + 1))
