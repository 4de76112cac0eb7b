"""One check of a monitor: it updates the stored incidents, and sends the messages that are due."""

from collections.abc import Callable, Sequence

from streameval.inputs import times
from streameval.monitoring.alerts import outbox, records, tracking
from streameval.monitoring.alerts.incident import Incident
from streameval.monitoring.alerts.messages import checked_link
from streameval.monitoring.alerts.options import AlertOptions
from streameval.monitoring.alerts.recipients import Recipient
from streameval.monitoring.alerts.tracking import Check
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.incidents import IS_OPEN, withdraw
from streameval.monitoring.store.schema import incidents
from streameval.monitoring.store.store import Store

__all__ = ["Check", "check"]

_MEMORY = 400 * times.DAY  # How long a check knows of an incident after it has resolved.


def check(
    store: Store,
    options: AlertOptions,
    now: int,
    recipients: Sequence[Recipient] = (),
    link: str | None = None,
    *,
    may_open: Callable[[Incident], bool] = lambda incident: True,
) -> Check:
    """Update the incidents as of the tick `now`, and deliver the messages that are due.

    The review is slow, so it runs outside the write lock. If another check stores a change meanwhile, or the
    settings change, this one stores nothing. A new incident that `may_open` rejects waits for a later check.
    """
    link = checked_link(link)
    _withdraw_from_dropped_columns(store, now)
    with store.database.reading() as session:
        layout, revisions = store.layout_in(session), _revisions(session)
        is_recent = IS_OPEN | (incidents.c.resolved >= now - _MEMORY)
        known = records.select_incidents(session, layout, is_recent, ~incidents.c.is_withdrawn)
    review = tracking.review(store, options, known, now)
    changes = [incident for incident in review.changed if incident.id or may_open(incident)]
    with store.database.writing() as session:
        changed = []
        if _revisions(session) == revisions:
            ids = records.write_incidents(session, layout, changes)
            changed = records.select_incidents(session, layout, incidents.c.id.in_(ids))
            session.facts["last_check"] = now
        still_open = records.select_incidents(session, layout, IS_OPEN)
    return review._replace(changed=changed, open=still_open, failures=outbox.deliver(store, recipients, link))


def _revisions(session: Session) -> list[int | None]:
    """Return the facts that must be the same when a review is stored as when it began."""
    return [session.facts.get(name) for name in ("incidents_revision", "settings_revision")]


def _withdraw_from_dropped_columns(store: Store, now: int) -> None:
    """Close the incidents in slices that `configure` has done away with."""

    def obsolete_ids(session: Session) -> list[int]:
        layout = store.layout_in(session)
        columns = {None, *layout.slice_columns}
        still_open = records.select_incidents(session, layout, IS_OPEN)
        return [incident.id for incident in still_open if incident.column not in columns]

    with store.database.reading() as session:
        if not obsolete_ids(session):
            return
    with store.database.writing() as session:
        withdraw(
            session, incidents.c.id.in_(obsolete_ids(session)), "the monitor no longer has its slice", now
        )
