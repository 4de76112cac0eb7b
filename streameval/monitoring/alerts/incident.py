"""`Incident`: a finding over time."""

from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any

from streameval._text import show
from streameval.inputs.slices import component_slices
from streameval.inputs.times import moment_text
from streameval.statistics.findings.finding import Kind


@dataclass(frozen=True)
class Incident:
    """One failure, from the check that found it until the check that found it mended. It prints as text.

    Attributes:
        id: Its number in the monitor, from 1 up. It is 0 until the incident is stored.
        kind: The kind of its finding.
        model_version: The version of the model. It is None for a feed, which all versions share.
        key: The metric, or what else was measured.
        column: The slice's column, or a pair of columns. It is None for all rows.
        value: The slice's value, or a pair of values. It is None for all rows.
        start: When the first window of the failure begins.
        observed: The value during the failure, when it was last found.
        expected: The value that the reference leads one to expect.
        text: The finding in a few sentences, when it was last found.
        opened: The time of the check that found it.
        resolved: The time of the check that found it mended, or None while it is open.
        acknowledged: When someone acknowledged it, or None.
    """

    id: int
    kind: Kind
    model_version: str | None
    key: str
    column: str | tuple[str, str] | None
    value: Any
    start: datetime
    observed: float
    expected: float
    text: str
    opened: datetime
    resolved: datetime | None = None
    acknowledged: datetime | None = None
    # What later checks need to know of it, as values that JSON can hold. Only tracking.py looks inside.
    _memo: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def by(self) -> dict[str, Any]:
        """Its slice as a value for each column, which `Monitor.rows` takes. It is empty for all rows."""
        return {} if self.column is None else dict(component_slices((self.column, self.value)))

    def __str__(self) -> str:
        events = {"opened": self.opened, "acknowledged": self.acknowledged, "resolved": self.resolved}
        history = ", ".join(f"{event} {minute_text(moment)}" for event, moment in events.items() if moment)
        version = "" if self.model_version in (None, "default") else f" in {show(self.model_version)}"
        return f"Incident {self.id}{version} ({history}): {self.text}"


def minute_text(moment: datetime) -> str:
    """Return a time for people to read, without its seconds."""
    return moment_text(moment.replace(second=0, microsecond=0))


def json_ready_incident(incident: Incident) -> dict[str, Any]:
    """Return an incident's public fields for `strict_json`, with its times in ISO 8601."""
    values = {field.name: getattr(incident, field.name) for field in fields(incident) if field.repr}
    return values | {name: value.isoformat() for name, value in values.items() if isinstance(value, datetime)}
