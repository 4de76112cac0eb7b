"""Holds back the incidents that a check could open only because it ran in the middle of an ingest."""

from copy import copy

import sqlalchemy as sa

from streameval.inputs.times import SECOND
from streameval.monitoring.alerts.incident import Incident
from streameval.monitoring.store import schema
from streameval.monitoring.store.store import Store
from streameval.statistics.findings.finding import Finding, Findings

_KINDS_THAT_COUNT_ROWS = "volume", "labels_stalled", "join"
_QUIET = 60 * SECOND  # An ingest is taken to be over once nothing has been written for this long.
_MAX_HOLD = 600 * SECOND  # Live traffic never pauses, and its incidents must still open.

_Identity = tuple[object, ...]


class Hold:
    """The new incidents that one check holds back.

    Args:
        store: The monitor.
        now: The tick at which the check began.
        previous: The hold of the check before it. An incident that a check does not find is forgotten.
    """

    def __init__(self, store: Store, now: int, previous: "Hold | None") -> None:
        self._store, self._now = store, now
        self._first_found: dict[_Identity, int] = {}
        self._found_earlier = previous._first_found if previous else {}
        self._held: set[_Identity] = set()

    def may_open(self, incident: Incident) -> bool:
        """Return whether a new incident may open now, and remember it if it must wait."""
        if incident.kind not in _KINDS_THAT_COUNT_ROWS:
            return True
        identity = _identity(incident.model_version, incident)
        since = self._first_found[identity] = self._found_earlier.get(identity, self._now)
        if self._now - since < _MAX_HOLD and self._last_write() > self._now - _QUIET:
            self._held.add(identity)
        return identity not in self._held

    def released(self, model_version: str | None, findings: Findings) -> Findings:
        """Return a version's findings without those whose incidents are held back."""
        rest = copy(findings)
        rest[:] = [finding for finding in findings if _identity(model_version, finding) not in self._held]
        return rest

    def _last_write(self) -> int:
        """Return the tick of the last write of rows. The monitor's clock also moves for other reasons."""
        with self._store.database.reading() as session:
            return max(
                session.scalar(sa.select(sa.func.max(table.c.revision))) or 0
                for table in (schema.panes, schema.label_counts)
            )


def _identity(model_version: str | None, failure: Incident | Finding) -> _Identity:
    return model_version, failure.kind, failure.key, failure.column, failure.value
