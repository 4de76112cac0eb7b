"""Reads and writes the stored incidents."""

import json
import math
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import sqlalchemy as sa

from streameval.errors import InputError
from streameval.inputs import settings
from streameval.inputs.slices import SliceKey, component_slices
from streameval.monitoring.alerts.incident import Incident
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.incidents import IS_OPEN, queue_message, record_change
from streameval.monitoring.store.join import Expression
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.schema import END_OF_TIME, incidents
from streameval.monitoring.store.store import Store
from streameval.slicing.timeline import ALL_ROWS


def slices_text(key: SliceKey) -> str:
    """Return a slice as a JSON object, in the form that the column `slices` of every table has.

    >>> slices_text(("country", "DE")), slices_text(ALL_ROWS)
    ('{"country":"DE"}', '{}')
    """
    return json.dumps({} if key == ALL_ROWS else dict(component_slices(key)), separators=(",", ":"))


def _slice_key(text: str) -> SliceKey:
    """Return the slice that `slices_text` wrote."""
    values = json.loads(text)
    if len(values) > 1:
        return tuple(values), tuple(values.values())
    return next(iter(values.items()), ALL_ROWS)


def select_incidents(session: Session, layout: Layout, *conditions: Expression) -> list[Incident]:
    """Return the incidents that meet these conditions, with the oldest first."""
    rows = session.rows(sa.select(incidents).where(*conditions).order_by(incidents.c.id))
    return [_as_incident(layout, row) for row in rows]


def _as_incident(layout: Layout, row: Any) -> Incident:
    moment = layout.grid.to_datetime
    return Incident(
        row.id,
        row.kind,
        row.model_version,
        row.key,
        *_slice_key(row.slices),
        start=moment(row.start),
        observed=math.nan if row.observed is None else row.observed,
        expected=math.nan if row.expected is None else row.expected,
        text=row.text,
        opened=moment(row.opened),
        resolved=None if row.resolved is None else moment(row.resolved),
        acknowledged=None if row.acknowledged is None else moment(row.acknowledged),
        _memo=json.loads(row.memo),
    )


def read_incidents(store: Store, resolved_since: int = -END_OF_TIME) -> list[Incident]:
    """Return the open incidents, and those that resolved at this tick or later, with the oldest first."""
    with store.database.reading() as session:
        is_wanted = IS_OPEN | (incidents.c.resolved >= resolved_since)
        return select_incidents(session, store.layout_in(session), is_wanted)


def last_check(session: Session) -> int | None:
    """Return the tick of the last check, or None if there has been none."""
    return session.facts.get("last_check")


def count_open(session: Session) -> int:
    return session.count(incidents, IS_OPEN)


def read_incident(store: Store, incident_id: object) -> Incident:
    """Return the incident with a user's id, or raise if there is none."""
    with store.database.reading() as session:
        (incident,) = select_incidents(session, store.layout_in(session), _has_id(session, incident_id))
    return incident


def acknowledge(store: Store, incident_id: object) -> Incident:
    """Record that someone knows of an incident, and return it. A repeat keeps the first time."""
    with store.database.writing() as session:
        unacknowledged = incidents.update().where(
            _has_id(session, incident_id), incidents.c.acknowledged.is_(None)
        )
        # Taking a tick also moves the clock, until which pages are cached.
        session.execute(unacknowledged.values(acknowledged=session.take_ticks()))
    return read_incident(store, incident_id)


def _has_id(session: Session, incident_id: object) -> Expression:
    """Return the condition that picks the incident with a user's id, or raise if there is none."""
    if not isinstance(incident_id, Integral) or isinstance(incident_id, bool):
        raise settings.setting_error("id", incident_id, "the number of an incident, such as 3")
    if not 1 <= int(incident_id) <= _last_id(session):
        raise InputError(f"The monitor has no incident {incident_id}.\nList its incidents to see their ids.")
    return incidents.c.id == int(incident_id)


def _last_id(session: Session) -> int:
    """Return the id of the newest incident. None is ever deleted, so all ids from 1 up to it are in use."""
    return int(session.scalar(sa.select(sa.func.max(incidents.c.id))) or 0)


def write_incidents(session: Session, layout: Layout, changed: Iterable[Incident]) -> list[int]:
    """Store new and changed incidents, queue a message for each that opens or resolves, and return their ids.

    It never writes `acknowledged`, which may have been set since the incident was read.
    """
    ids, open_ids = [], set(session.column(sa.select(incidents.c.id).where(IS_OPEN)))
    for incident in changed:
        incident_id, row = incident.id or _last_id(session) + 1, _as_row(layout, incident)
        if incident.id:
            session.execute(incidents.update().where(incidents.c.id == incident_id), row)
        else:
            session.execute(incidents.insert(), row | {"id": incident_id})
            queue_message(session, incident_id, "opened")
            open_ids.add(incident_id)
        if (incident.resolved is None) != (incident_id in open_ids):
            queue_message(session, incident_id, "resolved" if incident.resolved else "opened")
        ids.append(incident_id)
    if ids:
        record_change(session)
    return ids


def _as_row(layout: Layout, incident: Incident) -> dict[str, Any]:
    return {
        "kind": incident.kind,
        "model_version": incident.model_version,
        "key": incident.key,
        "slices": slices_text((incident.column, incident.value)),
        "start": layout.tick("start", incident.start),
        "observed": null_if_nan(incident.observed),
        "expected": null_if_nan(incident.expected),
        "text": incident.text,
        "opened": layout.tick("opened", incident.opened),
        "resolved": incident.resolved and layout.tick("resolved", incident.resolved),
        "memo": json.dumps(incident._memo),
    }


def null_if_nan(number: float) -> float | None:
    """Return a number to store. SQLite has no NaN, so both databases get NULL for it."""
    return None if math.isnan(number) else float(number)
