"""Delivers each message in the outbox to each recipient once, in order, from whichever process gets to it.

A message is queued in the transaction that opens or resolves its incident, so none is lost. A process takes
a *lease* on a recipient while it sends, which keeps the others away until it is done or the lease runs out.
"""

import secrets
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from streameval.inputs import times
from streameval.monitoring.alerts import records
from streameval.monitoring.alerts.messages import Message, message_about
from streameval.monitoring.alerts.recipients import Recipient
from streameval.monitoring.store import schema
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.incidents import last_message_number
from streameval.monitoring.store.schema import incidents, outbox
from streameval.monitoring.store.store import Store

LEASE_SECONDS = 300  # Far longer than Apprise waits for a service.
_table = schema.recipients


def _register(store: Store, recipients: Sequence[Recipient]) -> None:
    """Record the recipients that are new. They will hear of the incidents that are open now or open later."""

    def new_digests(session: Session) -> set[bytes]:
        return {recipient.digest for recipient in recipients} - {*session.column(sa.select(_table.c.digest))}

    with store.database.reading() as session:
        if not new_digests(session):
            return
    with store.database.writing() as session:
        for digest in new_digests(session):
            row = {"digest": digest, "joined_after": last_message_number(session), "delivered": 0}
            session.execute(_table.insert(), row)


def deliver(store: Store, recipients: Sequence[Recipient], link: str | None) -> list[str]:
    """Send the messages that are due, and return a note for each recipient that could not be reached."""
    if recipients:
        _register(store, recipients)
    return [
        f"A message to {recipient} could not be delivered. The next check tries again."
        for recipient in recipients
        if not _deliver_to(store, recipient, link)
    ]


def _deliver_to(store: Store, recipient: Recipient, link: str | None) -> bool:
    """Send a recipient's messages in order, and return False if one failed."""
    holder, is_this = secrets.token_hex(16), _table.c.digest == recipient.digest
    while leased := _lease_next(store, recipient, holder, link):
        (number, message), is_sent = leased, False
        try:
            is_sent = recipient.send(message)
        finally:
            with store.database.writing() as session:
                if is_sent:  # This is so even if the lease ran out meanwhile.
                    session.execute(
                        _table.update().where(is_this, _table.c.delivered < number).values(delivered=number)
                    )
                of_holder = _table.update().where(is_this, _table.c.lease_holder == holder)
                session.execute(of_holder.values(lease_holder=None, lease_end=None))
        if not is_sent:
            return False
    return True


def _lease_next(
    store: Store, recipient: Recipient, holder: str, link: str | None
) -> tuple[int, Message] | None:
    """Take the lease, and return the next message with its number. Return None if there is none to take."""
    with store.database.reading() as session:
        if _next_in_outbox(session, recipient) is None:
            return None
    with store.database.writing() as session:
        if (entry := _next_in_outbox(session, recipient)) is None:
            return None
        lease = {"lease_holder": holder, "lease_end": times.ticks_ago(-LEASE_SECONDS)}
        session.execute(_table.update().where(_table.c.digest == recipient.digest), lease)
        layout = store.layout_in(session)
        (incident,) = records.select_incidents(session, layout, incidents.c.id == entry.incident)
        return entry.number, message_about(incident, entry.event, store.database.title, link)


def _next_in_outbox(session: Session, recipient: Recipient) -> Any:
    """Return the outbox's first row that a recipient is owed, or None, as also while it is leased."""
    (state,) = session.rows(sa.select(_table).where(_table.c.digest == recipient.digest))
    if state.lease_end is not None and state.lease_end > times.ticks_ago(0):
        return None
    later = outbox.alias("later")
    was_over_before_joining = sa.exists().where(
        later.c.incident == outbox.c.incident,
        later.c.event == "resolved",
        later.c.number.between(outbox.c.number, state.joined_after),
    )
    owed = sa.select(outbox).where(outbox.c.number > state.delivered, ~was_over_before_joining)
    return session.execute(owed.order_by(outbox.c.number).limit(1)).first()
