"""What Prometheus scrapes from a monitor: the join's counts, the latest windows, drift and findings."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import datetime

import sqlalchemy as sa

from streameval.core.accumulator import Accumulator
from streameval.core.evaluator import evaluator_with_state
from streameval.errors import InputError
from streameval.inputs.times import DAY
from streameval.integrations.prometheus import MetricFamily, metric_families
from streameval.monitoring.report import Query, cached_findings, recent_span
from streameval.monitoring.store import queries, schema
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.layout import Layout, latest_plausible_tick
from streameval.monitoring.store.panes import Pane, any_provisional, by_window
from streameval.monitoring.store.status import read_status, status_counts
from streameval.monitoring.store.store import History, Store
from streameval.monitoring.store.versions import version_numbers
from streameval.report import Report

_RECENT = 7 * DAY  # A version whose newest pane is this far behind another's has been retired.


class MonitorCollector:
    """A Prometheus collector for one scrape. If there are `names`, it gives only those metrics.

    It covers each version of the model that has recent traffic. If there are several, a label names each.
    """

    def __init__(self, store: Store, query: Query, names: Collection[str]) -> None:
        self._store, self._query, self._names = store, query, names

    def collect(self) -> Iterator[MetricFamily]:
        families: dict[str, MetricFamily] = {}
        for labels, prefix, source in self._read_sources():
            for family in metric_families(source, prefix):
                family.samples = [sample._replace(labels=sample.labels | labels) for sample in family.samples]
                if families.setdefault(family.name, family) is not family:
                    families[family.name].samples += family.samples
        for family in families.values():
            if not self._names or any(sample.name in self._names for sample in family.samples):
                yield family

    def _read_sources(self) -> list[tuple[dict[str, str], str, object]]:
        """Return the labels, the prefix and the source of each set of metrics, all from one snapshot."""
        with self._store.database.reading() as session:
            numbers = version_numbers(session)
            recent = _recent_versions(session, self._store.layout_in(session), numbers)
            return [
                ({"model_version": name} if len(numbers) > 1 else {}, prefix, source)
                for name, model in (recent or numbers or {"": 0}).items()
                for prefix, source in self._sources_of(self._store.history(session, model))
            ]

    def _sources_of(self, history: History) -> list[tuple[str, object]]:
        """Return the `(prefix, source)` pairs of one version, and pin its reference if that is new."""
        layout, query = history.layout, self._query
        sources: list[tuple[str, object]] = [("streameval_join", _status_report(history))]
        span = recent_span(history, query.window)
        windows = by_window(layout, query.window, history.panes_between(*span))
        current = layout.windows(query.window).grid.index(layout.tick("now", None))
        # A window that has not ended is served only if no other has rows.
        ended = {index: panes for index, panes in windows.items() if index < current} or windows
        settled = {index: panes for index, panes in ended.items() if not any_provisional(panes)}
        sources += self._newest_window(history, "streameval", ended)
        sources += self._newest_window(history, "streameval_settled", settled)

        # If there is too little to test, the gauges are left out. A zero would say that all is well.
        with suppress(InputError):
            name, reference = queries.resolve_reference(history, query.reference, query.window)
            earlier = queries.retained_panes(history, reference)
            if later := [panes for panes in ended.values() if panes[0].number >= reference[1]]:
                with suppress(InputError):  # Only two-class scores have drift.
                    drift = queries.cached_drift_report(history, earlier, later[-1], has_intervals=False)
                    sources.append(("streameval_drift", drift))
            sources.append(("streameval", cached_findings(history, query, reference, span)))
            queries.pin_reference(history, name, reference)
        return sources

    def _newest_window(
        self, history: History, prefix: str, windows: dict[int, list[Pane]]
    ) -> Iterator[tuple[str, Accumulator | Report]]:
        """Yield the newest window's evaluator, then its start and provisional flag, each with a prefix."""
        if windows:
            layout, newest = history.layout, max(windows)
            panes, start = windows[newest], layout.windows(self._query.window).grid.start_datetime(newest)
            yield prefix, evaluator_with_state(layout.sliced, history.contents(panes).labelled)
            of_window = {"start_seconds": start.timestamp(), "provisional": int(any_provisional(panes))}
            yield f"{prefix}_window", Report(of_window)


def _recent_versions(session: Session, layout: Layout, numbers: dict[str, int]) -> dict[str, int]:
    """Return the versions whose newest pane is near the newest of all. Panes in the future do not count."""
    table, limit = schema.panes, latest_plausible_tick()
    stops = sa.select(table.c.model, sa.func.max(table.c.stop)).group_by(table.c.model)
    newest = dict(map(tuple, session.rows(stops.where(table.c.pane <= layout.grid.index(limit)))))
    since = min(max(newest.values(), default=0), limit) - _RECENT
    return {name: model for name, model in numbers.items() if newest.get(model, since) > since}


def _status_report(history: History) -> Report:
    """Return the counts of the monitor's status, and its times in epoch seconds."""
    status = read_status(history)
    times = {f"{key}_seconds": time.timestamp() for key, time in status.items() if isinstance(time, datetime)}
    return Report(status_counts(status) | times)
