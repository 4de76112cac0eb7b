"""The changes to stored incidents that both a check and a deletion make."""

from typing import Literal

import sqlalchemy as sa

from streameval.monitoring.store.database import Session
from streameval.monitoring.store.join import Expression
from streameval.monitoring.store.schema import incidents, outbox

Event = Literal["opened", "resolved"]
IS_OPEN = incidents.c.resolved.is_(None)


def record_change(session: Session) -> None:
    """Record that incidents have changed, so that a check which read them earlier stores nothing."""
    session.facts["incidents_revision"] = session.take_ticks()


def last_message_number(session: Session) -> int:
    return int(session.scalar(sa.select(sa.func.max(outbox.c.number))) or 0)


def queue_message(session: Session, incident_id: int, event: Event) -> None:
    """Put a message in the outbox. Call it in the transaction that opens or resolves the incident."""
    number = last_message_number(session) + 1
    session.execute(outbox.insert(), {"number": number, "incident": incident_id, "event": event})


def withdraw(session: Session, condition: Expression, reason: str, now: int) -> None:
    """Hide the incidents that meet a condition from later checks, and resolve the open ones among them.

    No healthy window could resolve those any more. `reason` ends the sentence that is added to their text.
    """
    for incident_id in session.column(
        sa.select(incidents.c.id).where(condition, IS_OPEN).order_by(incidents.c.id)
    ):
        queue_message(session, incident_id, "resolved")
    text = incidents.c.text + f" It was closed without being mended, since {reason}."
    session.execute(incidents.update().where(condition, IS_OPEN).values(resolved=now, text=text))
    session.execute(incidents.update().where(condition).values(is_withdrawn=True))
    record_change(session)
