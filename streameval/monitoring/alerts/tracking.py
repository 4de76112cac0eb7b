"""Decides which incidents open, go on and resolve.

An incident about the model has a *symptom* for each kind of finding that it has shown, since constant scores
show at once as "scores", and days later as "performance" too. It resolves when all its symptoms are gone.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

from streameval._text import show
from streameval.errors import message_of
from streameval.inputs.slices import SliceKey, component_slices
from streameval.monitoring.alerts.assessment import (
    Assessment,
    check_options,
    checked_windows,
    feed_health,
    recent_histories,
    require_testable_key,
)
from streameval.monitoring.alerts.evidence import Symptom
from streameval.monitoring.alerts.feeds import FeedHealth, Feeds
from streameval.monitoring.alerts.incident import Incident
from streameval.monitoring.alerts.options import AlertOptions
from streameval.monitoring.alerts.performance import TooSoonError
from streameval.monitoring.store import queries
from streameval.monitoring.store.store import Store
from streameval.slicing.timeline import ALL_ROWS
from streameval.statistics.findings.finding import Finding, Findings, Kind, slice_of, worst_span, worst_value

# While an incident of the first kind is open, it also stands for findings of the others.
_CONSEQUENCES: dict[Kind, tuple[Kind, ...]] = {
    "predictions_stalled": ("volume", "labels_stalled", "join"),
    "volume": ("join",),
}
_ESCALATION = 3  # A change that suddenly grows by this factor is a new failure.
_UNCHECKED_FOR = timedelta(days=28)  # After this, a symptom in a metric that is no longer checked is dropped.


class Check(NamedTuple):
    """What one check of a monitor found and did. `review` leaves the last two fields empty."""

    changed: list[Incident]  # Those that are new or have changed. A new one has the id 0 until it is stored.
    # The findings of each version that has recent traffic, and under None those of the feeds.
    findings: dict[str | None, Findings]
    warnings: Sequence[str] = ()  # On versions that were held to another reference.
    errors: Sequence[str] = ()  # On versions whose metric cannot be tested until the user acts.
    open: Sequence[Incident] = ()  # All the incidents that are open after it.
    failures: Sequence[str] = ()  # A note for each recipient whose messages could not be delivered.


def review(store: Store, options: AlertOptions, known: Sequence[Incident], now: int) -> Check:
    """Check the monitor as of the tick `now`, given its open incidents and those that resolved lately."""
    incidents: list[Incident] = []
    findings: dict[str | None, Findings] = {None: Findings()}
    feeds: Feeds | None = None
    warnings: list[str] = []
    errors: list[str] = []
    with store.database.reading() as session:
        layout = store.layout_in(session)
        check_options(layout, options)
        require_testable_key(layout, options.key)
        moment, histories = layout.grid.to_datetime(now), recent_histories(store, session, now)
        for name, history in histories.items():
            windows, notes = checked_windows(history, options, now, may_pin=True)
            feeds = feeds or Feeds(windows, now)  # The oldest version's reference serves for them.
            assessment = Assessment(windows, options, now, feeds)
            of_version = [incident for incident in known if incident.model_version == name]
            findings[name] = assessment.findings(partial(_is_old_news, of_version))
            findings[name].notes += notes
            incidents += _model_incidents(assessment, findings[name], of_version, name, moment)
            warnings += notes
            if assessment.error is not None and not isinstance(assessment.error, TooSoonError):
                errors.append(
                    f"The metric of the version {show(name)} was not tested. " + message_of(assessment.error)
                )
        health = feed_health(feeds) if feeds else {}
    findings[None] += [outcome.finding for outcome in health.values() if outcome.finding]
    still_open = [incident for incident in known if incident.resolved is None]
    incidents += _feed_incidents(health, [old for old in still_open if old.model_version is None], moment)
    incidents += [replace(old, resolved=moment) for old in still_open if old.model_version not in findings]
    return Check([incident for incident in incidents if incident not in known], findings, warnings, errors)


def _opened(finding: Finding, model_version: str | None, moment: datetime) -> Incident:
    start = worst_span(finding)[0] or moment
    place = finding.kind, model_version, finding.key, finding.column, finding.value
    return Incident(0, *place, start, _observed(finding), finding.expected, str(finding), moment)


def _described_by(incident: Incident, finding: Finding) -> Incident:
    """Return the incident with the values of its latest finding, unless that is of another kind."""
    if finding.kind != incident.kind:
        return incident
    fields = {name: getattr(finding, name) for name in ("key", "column", "value", "expected")}
    return replace(incident, **fields, observed=_observed(finding), text=str(finding))


def _observed(finding: Finding) -> float:
    """Return the value that a finding's text opens with. A drop's tested windows may include healthy ones."""
    return worst_value(finding) if finding.kind == "performance" else finding.observed


def _feed_incidents(
    health: Mapping[Kind, FeedHealth], still_open: Sequence[Incident], moment: datetime
) -> Iterator[Incident]:
    """Yield the open incidents of the feeds as they are now, and any new ones."""
    covered: set[Kind] = set()
    for kind, (finding, is_healthy) in health.items():  # A cause comes before its consequences.
        incident = next((old for old in still_open if old.kind == kind), None)
        if incident is None and finding is not None and kind not in covered:
            incident = _opened(finding, None, moment)
        if incident is not None:
            consequences = _CONSEQUENCES.get(kind, ())
            covered.update(consequences)
            without_incident = set(consequences) - {old.kind for old in still_open}
            has_consequences = any(health[other].finding for other in without_incident)
            if finding is not None:
                incident = _described_by(incident, finding)
            yield replace(incident, resolved=moment) if is_healthy and not has_consequences else incident


def _model_incidents(
    assessment: Assessment,
    findings: Findings,
    known: Sequence[Incident],
    model_version: str,
    moment: datetime,
) -> Iterator[Incident]:
    """Yield the open incidents of one version as they are now, and any new ones."""
    incidents = [incident for incident in known if incident.resolved is None]
    described: set[tuple[int, Kind]] = set()
    for finding in findings:
        newest_first = reversed(range(len(incidents)))
        position = next((at for at in newest_first if _belongs_to(finding, incidents[at])), len(incidents))
        if position == len(incidents):
            incidents.append(_opened(finding, model_version, moment))
        symptoms = _symptoms(incident := incidents[position])
        earlier = symptoms.get(finding.kind)
        if (position, finding.kind) in described or (earlier and _is_part_of(finding, earlier)):
            continue
        described.add((position, finding.kind))
        symptoms[finding.kind] = _symptom_of(finding, assessment, earlier)
        memo = {"symptoms": {kind: _as_lists(symptom) for kind, symptom in symptoms.items()}}
        incidents[position] = replace(_described_by(incident, finding), _memo=memo)
    for incident in incidents:
        yield _resolved_if_mended(incident, assessment, moment) if incident.id else incident


def _resolved_if_mended(incident: Incident, assessment: Assessment, moment: datetime) -> Incident:
    symptoms, text = _symptoms(incident), incident.text
    # The scores show whether a slice has traffic even while it gets no labels.
    of_traffic = next((one for one in reversed(assessment.evidence.values()) if one.tested), None)
    times = [of_traffic.absent_since(symptom.slice) if of_traffic else None for symptom in symptoms.values()]
    if times and all(times):
        text += " It was resolved because the slice has no rows any more, and may not be mended."
    else:
        times = [_healthy_since(assessment, kind, symptom, moment) for kind, symptom in symptoms.items()]
    if not all(times):
        return incident
    since = max(filter(None, times), default=moment)
    return replace(
        incident, text=text, resolved=moment, _memo=incident._memo | {"healthy_since": since.isoformat()}
    )


def _symptom_of(finding: Finding, assessment: Assessment, earlier: Symptom | None) -> Symptom:
    key, (_, until) = slice_of(finding), worst_span(finding)
    assert until
    age, change = assessment.evidence[finding.kind].youngest_age(key), _change(finding)
    if earlier and (earlier.key, earlier.slice) == (finding.key, key):
        age, change = min(age, earlier.age), max(change, earlier.change)
        until = max(until, datetime.fromisoformat(earlier.until))
    return Symptom(finding.key, key, age, change, until.isoformat())


def _healthy_since(assessment: Assessment, kind: Kind, symptom: Symptom, moment: datetime) -> datetime | None:
    checked_key = assessment.options.key or queries.default_key(assessment.windows.history.layout)
    if kind == "performance" and symptom.key != checked_key:
        until = datetime.fromisoformat(symptom.until)
        return until if moment - until > _UNCHECKED_FOR else None
    return assessment.evidence[kind].healthy_since(symptom)


def _belongs_to(finding: Finding, incident: Incident) -> bool:
    """Return whether a finding is likely of the failure that an open incident stands for."""
    symptoms, key = _symptoms(incident), slice_of(finding)
    if (same_kind := symptoms.get(finding.kind)) is not None:
        if key == same_kind.slice and _change(finding) <= _ESCALATION * same_kind.change:
            return True
        if _is_part_of(finding, same_kind):
            return True
    was_under_way = (worst_span(finding)[0] or incident.opened) < incident.opened
    return was_under_way and any(_may_be_one_failure(key, symptom.slice) for symptom in symptoms.values())


def _is_part_of(finding: Finding, symptom: Symptom) -> bool:
    """Return whether a finding is of a slice within a symptom's, and has not clearly moved further."""
    key = slice_of(finding)
    is_within = key != symptom.slice and (symptom.slice == ALL_ROWS or symptom.slice in component_slices(key))
    return is_within and min(abs(finding.low), abs(finding.high)) <= symptom.change


def _is_old_news(known: Sequence[Incident], finding: Finding) -> bool:
    """Return whether a finding rests on windows for which an incident has already come and gone."""
    assert finding.start
    return any(
        finding.start < datetime.fromisoformat(incident._memo["healthy_since"])
        and any(_may_share_rows(slice_of(finding), symptom.slice) for symptom in _symptoms(incident).values())
        for incident in known
        if "healthy_since" in incident._memo
    )


def _may_share_rows(one: SliceKey, other: SliceKey) -> bool:
    values = dict(component_slices(one))
    return all(values.get(column, value) == value for column, value in component_slices(other))


def _may_be_one_failure(one: SliceKey, other: SliceKey) -> bool:
    have_common_value = not {*component_slices(one)}.isdisjoint(component_slices(other))
    return ALL_ROWS in (one, other) or (have_common_value and _may_share_rows(one, other))


def _change(finding: Finding) -> float:
    return abs(finding.observed - finding.expected)


def _symptoms(incident: Incident) -> dict[Kind, Symptom]:
    return {kind: Symptom(*_as_tuples(stored)) for kind, stored in incident._memo.get("symptoms", {}).items()}


def _as_lists(value: Any) -> Any:
    """Return a value as JSON would give it back, so that an unchanged incident equals its stored self."""
    return [*map(_as_lists, value)] if isinstance(value, tuple) else value


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
