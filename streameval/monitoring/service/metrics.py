"""What Prometheus scrapes: the latest windows, the findings and the join's tallies."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

from streameval.core.evaluator import evaluator_with_state
from streameval.errors import InputError
from streameval.integrations.prometheus import Collector
from streameval.monitoring.report import Query, findings_of, recent_span
from streameval.monitoring.store import queries
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.panes import any_provisional, panes_between
from streameval.monitoring.store.status import read_status, status_counts
from streameval.monitoring.store.store import Store
from streameval.report import Report


class Metrics:
    def __init__(self, store: Store, query: Query, names: Collection[str] = ()) -> None:
        """With `names`, it gives only those metrics."""
        self._store, self._query, self._names = store, query, names

    def collect(self) -> Iterator[Any]:
        pins: list[Any] = []
        with self._store.database.reading() as session:
            results = list(self._results(session, pins))
        for pin in pins:
            queries.pin_reference(self._store, *pin)
        for name, result in results:
            for family in Collector(partial(lambda own: own, result), f"streameval_{name}").collect():
                if not self._names or any(sample.name in self._names for sample in family.samples):
                    yield family

    def _results(self, session: Session, pins: list[Any]) -> Iterator[tuple[str, Any]]:
        store, query, layout = self._store, self._query, self._store.layout
        status, span = read_status(session, store), recent_span(session, store, query.window)
        moments = {
            f"{key}_seconds": own.timestamp() for key, own in status.items() if isinstance(own, datetime)
        }
        yield "join", Report(status_counts(status) | moments)
        groups, grid = (
            store.by_window(query.window, panes_between(session, *span)),
            layout.windows(query.window).grid,
        )
        closed = [own for own in groups if own < grid.index(layout.tick("now", None))] or list(groups)
        settled = [own for own in closed if not any_provisional(groups[own])]
        for name, indexes in (("", closed), ("settled_", settled)):
            for index in indexes[-1:]:
                yield (
                    name,
                    evaluator_with_state(layout.sliced, store.contents(session, groups[index]).labelled),
                )
                facts = {
                    "start_seconds": grid.start_datetime(index).timestamp(),
                    "provisional": int(any_provisional(groups[index])),
                }
                yield f"{name}window", Report(facts)
        # Where there is too little to test, a gauge is absent. A zero would say that all is well.
        with suppress(InputError):
            name, reference = queries.resolve_reference(session, store, query.reference, query.window)
            earlier = queries.retained_panes(session, layout, reference)
            with suppress(InputError):
                for own in [own for own in map(groups.get, closed) if own and own[0].number >= reference[1]][
                    -1:
                ]:
                    yield (
                        "drift",
                        queries.cached_drift_report(session, store, earlier, own, has_intervals=False),
                    )
            yield "", findings_of(session, store, query, reference, span)
            pins.append((name, reference))
