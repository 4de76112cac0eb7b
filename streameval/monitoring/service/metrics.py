"""What Prometheus scrapes. The worker prepares most of it, and a scrape adds the incidents and the ages."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily

from streameval._text import join_with_and
from streameval.core.accumulator import Accumulator
from streameval.core.evaluator import evaluator_with_state
from streameval.errors import InputError
from streameval.inputs import settings, times
from streameval.integrations.prometheus import MetricFamily, finding_family, labels_of_slices, metric_families
from streameval.monitoring.alerts import records
from streameval.monitoring.alerts.incident import Incident
from streameval.monitoring.alerts.windows import newest_label, newest_prediction
from streameval.monitoring.report import Query, recent_span
from streameval.monitoring.service.worker import Worker
from streameval.monitoring.store import queries
from streameval.monitoring.store.incidents import IS_OPEN
from streameval.monitoring.store.layout import Layout, latest_plausible_tick
from streameval.monitoring.store.panes import Pane, any_provisional, by_window
from streameval.monitoring.store.status import Status, read_status, status_counts
from streameval.monitoring.store.store import History, Store
from streameval.monitoring.store.tallies import latest
from streameval.monitoring.store.versions import recent_versions, version_numbers
from streameval.registry.metrics import DELTA, main_key
from streameval.report import Report, first_report
from streameval.slicing.selection import overall_result
from streameval.statistics.findings.finding import Findings, is_tested

_Labels = dict[str, str]


class _Age(NamedTuple):
    """The newest prediction or label of one version. A scrape gives its age by the clock."""

    feed: str
    labels: _Labels
    tick: int


class Exposition(NamedTuple):
    """Some metrics, ready to be served."""

    texts: dict[str, bytes]  # Each metric in Prometheus's text format, by its name.
    ages: Sequence[_Age] = ()


class _OneFamily(NamedTuple):
    """A collector of one metric, since `generate_latest` takes only collectors."""

    family: MetricFamily

    def collect(self) -> list[MetricFamily]:
        return [self.family]


def scrape(store: Store, worker: Worker, prepared: Sequence[Exposition], names: Collection[str]) -> bytes:
    """Return the prepared metrics after those that must be current. If there are `names`, only those."""
    with store.database.reading() as session:
        incidents = records.select_incidents(session, store.layout_in(session), IS_OPEN)
        last_check, has_versions = records.last_check(session), len(version_numbers(session)) > 1
    now = times.ticks_ago(0)

    def age(name: str, meaning: str, labels: _Labels, tick: int) -> tuple[_Labels, MetricFamily]:
        seconds = max(now - tick, 0) / times.SECOND
        return labels, GaugeMetricFamily(
            f"streameval_{name}_age_seconds", f"The time since {meaning}.", seconds
        )

    families = [*_incident_families(incidents, has_versions), *_worker_families(worker)]
    if last_check is not None:
        families.append(age("last_check", "the last check by any process", {}, last_check))
    for feed, labels, tick in (newest for part in prepared for newest in part.ages):
        families.append(age(f"newest_{feed}", f"the newest {feed}", labels, tick))
    parts = [_as_texts(families), *(part.texts for part in prepared)]
    return b"".join(text for texts in parts for name, text in texts.items() if not names or name in names)


def _as_texts(families: Iterable[tuple[_Labels, MetricFamily]]) -> dict[str, bytes]:
    """Add some labels to each metric's samples, merge the metrics of one name, and return their texts."""
    merged: dict[str, MetricFamily] = {}
    for labels, family in families:
        if labels:
            family.samples = [sample._replace(labels=sample.labels | labels) for sample in family.samples]
        if merged.setdefault(family.name, family) is not family:
            merged[family.name].samples += family.samples
    return {name: generate_latest(_OneFamily(family)) for name, family in merged.items()}


def _version_label(model_version: str | None, has_versions: bool) -> _Labels:
    """Return the label that names a version of the model, or none if the monitor has only one."""
    return {"model_version": model_version} if has_versions and model_version is not None else {}


def _incident_families(
    incidents: list[Incident], has_versions: bool
) -> Iterator[tuple[_Labels, MetricFamily]]:
    waiting = sum(incident.acknowledged is None for incident in incidents)
    yield {}, GaugeMetricFamily("streameval_open_incidents", "The open incidents.", len(incidents))
    meaning = "The open incidents that no one has acknowledged."
    yield {}, GaugeMetricFamily("streameval_unacknowledged_incidents", meaning, waiting)
    labels_by_slice = labels_of_slices((incident.column, incident.value) for incident in incidents)
    meaning = "An open incident: 1 until it is acknowledged, and then 0."
    for incident in incidents:
        labels = {"incident": str(incident.id), "kind": incident.kind, "key": incident.key}
        labels |= labels_by_slice[incident.column, incident.value]
        labels |= _version_label(incident.model_version, has_versions)
        yield labels, GaugeMetricFamily("streameval_incident", meaning, incident.acknowledged is None)


def _worker_families(worker: Worker) -> Iterator[tuple[_Labels, MetricFamily]]:
    meaning = "The time since a step of the background worker last succeeded, or since the service began."
    for step, seconds in worker.ages().items():
        yield {"step": step}, GaugeMetricFamily("streameval_worker_age_seconds", meaning, seconds)


def of_findings(store: Store, findings_by_version: Mapping[str | None, Findings]) -> Exposition:
    """Return the metrics of a check's findings. Those of the feeds are under None."""
    with store.database.reading() as session:
        has_versions = len(version_numbers(session)) > 1
    families: list[tuple[_Labels, MetricFamily]] = []
    for version, findings in findings_by_version.items():
        if version is None:
            families.append(({}, finding_family(findings, "streameval")))
        elif is_tested(findings):  # If there was too little to test, a zero would say that all is well.
            labels = _version_label(version, has_versions)
            families += [(labels, family) for family in metric_families(findings, "streameval")]
    return Exposition(_as_texts(families))


def keys_for_slices(layout: Layout, key: str | None, more: Collection[str]) -> set[str] | None:
    """Return the main key and `more`, after checking that the model has them, or None for "all"."""
    known = list(first_report(overall_result(layout.spec.of_one_group().build())))
    for name in more:
        if name not in (*known, "all"):
            raise settings.setting_error("metrics", name, f"all, or some of {join_with_and(known, 60)}")
    keys = {key or queries.default_key(layout) or main_key(known), *more}
    return None if "all" in more else keys | {DELTA + name for name in keys}


def of_windows(store: Store, query: Query, more_keys: Collection[str]) -> Exposition:
    """Return the join's counts, the newest windows and the drift of each version that has recent traffic."""
    families, ages = list[tuple[_Labels, MetricFamily]](), list[_Age]()
    with store.database.reading() as session:
        layout, numbers = store.layout_in(session), version_numbers(session)
        keys = keys_for_slices(layout, query.key, more_keys)
        recent = recent_versions(session, layout, latest_plausible_tick())
        for name, model in (recent or numbers or {"": 0}).items():
            history, labels = store.history(session, model), _version_label(name, len(numbers) > 1)
            status = read_status(history)
            ages += [_Age(feed, labels, tick) for feed, tick in _newest_ticks(history)]
            for prefix, source in [("streameval_join", _status_report(status)), *_sources_of(history, query)]:
                # Deleting rows lowers any count, which Prometheus would take for a restart of a counter.
                of_source = metric_families(source, prefix, slice_keys=keys, has_counters=False)
                families += [(labels, family) for family in of_source]
    return Exposition(_as_texts(families), ages)


def _sources_of(history: History, query: Query) -> Iterator[tuple[str, Accumulator | Report]]:
    """Yield one version's last closed window, its last settled window and its drift, each after a prefix."""
    layout, span = history.layout, recent_span(history, query.window)
    grid = layout.windows(query.window).grid
    windows = by_window(layout, query.window, history.panes_between(*span))
    current = grid.index(layout.tick("now", None))
    # A window that has not ended is served only if no other has rows.
    ended = {index: panes for index, panes in windows.items() if index < current} or windows
    settled = {index: panes for index, panes in ended.items() if not any_provisional(panes)}
    for prefix, candidates in (("streameval", ended), ("streameval_settled", settled)):
        if candidates:
            panes, start = candidates[max(candidates)], grid.start_datetime(max(candidates))
            yield prefix, evaluator_with_state(layout.sliced, history.contents(panes).labelled)
            of_window = {"start_seconds": start.timestamp(), "provisional": int(any_provisional(panes))}
            yield f"{prefix}_window", Report(of_window)
    if ended and (drift := _drift(history, query, ended[max(ended)])) is not None:
        yield "streameval_drift", drift


def _drift(history: History, query: Query, window: list[Pane]) -> Report | None:
    """Return a window's drift, or None if it does not follow the reference or has no two-class scores."""
    with suppress(InputError):
        _, reference = queries.resolve_reference(history, query.reference, query.window)
        if window[0].number >= reference[1]:
            earlier = queries.retained_panes(history, reference)
            return queries.cached_drift_report(history, earlier, window, has_intervals=False)
    return None


def _status_report(status: Status) -> Report:
    """Return the counts of the monitor's status, and its times in epoch seconds."""
    moments = {f"{key}_seconds": at.timestamp() for key, at in status.items() if isinstance(at, datetime)}
    return Report(status_counts(status) | moments)


def _newest_ticks(history: History) -> Iterator[tuple[str, int]]:
    """Yield the ticks of the newest prediction and label, as alerts do. A row without an id is both."""
    now, grid = times.ticks_ago(0), history.layout.grid
    prediction, label = newest_prediction(history, now), newest_label(history.session, grid.index(now))
    if prediction is not None:
        yield "prediction", prediction
        pane = grid.index(prediction)
        if any(newest.whole_rows for newest in history.panes_between(pane, pane + 1)):
            label = latest(label, prediction)
    if label is not None:
        yield "label", label
