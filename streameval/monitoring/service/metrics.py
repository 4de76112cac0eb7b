"""What Prometheus scrapes from a monitor: the join's counts, the latest windows, drift and findings."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import datetime

from streameval.core.accumulator import Accumulator
from streameval.core.evaluator import evaluator_with_state
from streameval.errors import InputError
from streameval.integrations.prometheus import MetricFamily, metric_families
from streameval.monitoring.report import Query, cached_findings, recent_span
from streameval.monitoring.store import queries
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.panes import Pane, any_provisional, panes_between
from streameval.monitoring.store.status import read_status, status_counts
from streameval.monitoring.store.store import Store
from streameval.report import Report


class MonitorCollector:
    """A Prometheus collector for one scrape. If there are `names`, it gives only those metrics."""

    def __init__(self, store: Store, query: Query, names: Collection[str]) -> None:
        self._store, self._query, self._names = store, query, names

    def collect(self) -> Iterator[MetricFamily]:
        for prefix, source in self._read_sources():
            for family in metric_families(source, prefix):
                if not self._names or any(sample.name in self._names for sample in family.samples):
                    yield family

    def _read_sources(self) -> list[tuple[str, object]]:
        """Return `(prefix, source)` pairs from one snapshot, and pin the reference if it is new."""
        store, query, pin = self._store, self._query, None
        with store.database.reading() as session:
            sources: list[tuple[str, object]] = [("streameval_join", _status_report(session, store))]
            span = recent_span(session, store, query.window)
            windows = store.by_window(query.window, panes_between(session, *span))
            current = store.layout.windows(query.window).grid.index(store.layout.tick("now", None))
            # A window that has not ended is served only if no other has rows.
            ended = {index: panes for index, panes in windows.items() if index < current} or windows
            settled = {index: panes for index, panes in ended.items() if not any_provisional(panes)}
            sources += self._newest_window(session, "streameval", ended)
            sources += self._newest_window(session, "streameval_settled", settled)

            # If there is too little to test, the gauges are left out. A zero would say that all is well.
            with suppress(InputError):
                name, reference = queries.resolve_reference(session, store, query.reference, query.window)
                earlier = queries.retained_panes(session, store.layout, reference)
                if later := [panes for panes in ended.values() if panes[0].number >= reference[1]]:
                    with suppress(InputError):  # Only two-class scores have drift.
                        drift = queries.cached_drift_report(
                            session, store, earlier, later[-1], has_intervals=False
                        )
                        sources.append(("streameval_drift", drift))
                sources.append(("streameval", cached_findings(session, store, query, reference, span)))
                pin = name, reference
        if pin:
            queries.pin_reference(store, *pin)
        return sources

    def _newest_window(
        self, session: Session, prefix: str, windows: dict[int, list[Pane]]
    ) -> Iterator[tuple[str, Accumulator | Report]]:
        """Yield the newest window's evaluator, then its start and provisional flag, each with a prefix."""
        if windows:
            layout, newest = self._store.layout, max(windows)
            panes, start = windows[newest], layout.windows(self._query.window).grid.start_datetime(newest)
            yield prefix, evaluator_with_state(layout.sliced, self._store.contents(session, panes).labelled)
            facts = {"start_seconds": start.timestamp(), "provisional": int(any_provisional(panes))}
            yield f"{prefix}_window", Report(facts)


def _status_report(session: Session, store: Store) -> Report:
    """Return the counts of the monitor's status, and its times in epoch seconds."""
    status = read_status(session, store)
    times = {f"{key}_seconds": time.timestamp() for key, time in status.items() if isinstance(time, datetime)}
    return Report(status_counts(status) | times)
