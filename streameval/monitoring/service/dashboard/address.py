"""`Address`: one view of the dashboard with its parameters. Links are relative, to suit a proxy."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import urlencode

from streameval.inputs.slices import SliceKey, component_slices
from streameval.monitoring.alerts.incident import Incident
from streameval.monitoring.service.parameters import OF_REPORTS, SLICE_PREFIX
from streameval.monitoring.store.layout import Layout
from streameval.slicing.timeline import ALL_ROWS

OVERVIEW, SLICES, HISTORY, METRICS = "", "slices.html", "history.html", "metrics.html"
ROWS, VERSIONS, FEEDS = "rows.html", "versions.html", "feeds.html"
INCIDENTS, INCIDENT = "incidents.html", "incident.html"
# The parameters that each view reads or hands on to the next. `SLICE_PREFIX` stands for a slice's.
_PARAMETERS = {
    OVERVIEW: (*OF_REPORTS, SLICE_PREFIX),
    SLICES: OF_REPORTS,
    HISTORY: (*OF_REPORTS, SLICE_PREFIX),
    METRICS: (*OF_REPORTS, SLICE_PREFIX),
    ROWS: (*OF_REPORTS, SLICE_PREFIX, "worst"),
    VERSIONS: ("from", "to", "key", "baseline", "challenger"),
    FEEDS: ("model_version",),
    INCIDENTS: (),
    INCIDENT: ("id",),
}
PATHS = frozenset(_PARAMETERS)


@dataclass(frozen=True)
class Address:
    """The path of a view, and the parameters that mean something to it. It prints as a relative URL."""

    path: str
    parameters: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, path: str, parameters: Mapping[str, str]) -> "Address":
        """Return an address without empty parameters, or unknown ones such as `utm_source`."""
        known = _PARAMETERS[path]
        kept = {
            name: value
            for name, value in parameters.items()
            # An empty value in a slice stands for the rows that have none.
            if (SLICE_PREFIX in known if name.startswith(SLICE_PREFIX) else value and name in known)
        }
        return cls(path, kept)

    @classmethod
    def of_incident(cls, incident: Incident) -> "Address":
        return cls(INCIDENT, {"id": str(incident.id)})

    @classmethod
    def of_failure(cls, path: str, incident: Incident, layout: Layout) -> "Address":
        """Return the address of a view of an incident's version and slice, for as long as it lasted."""
        grid = layout.grid
        edges = {"from": grid.index(layout.tick("start", incident.start))}
        if incident.resolved:
            edges["to"] = grid.index(layout.tick("resolved", incident.resolved) - 1) + 1
        parameters = {name: _time_text(layout, pane) for name, pane in edges.items()}
        parameters["model_version"] = incident.model_version or ""
        return cls.of(path, parameters).in_slice((incident.column, incident.value))

    def to(self, path: str) -> "Address":
        """Return the address of another view of the same rows."""
        return Address.of(path, self.parameters)

    def with_parameters(self, **parameters: str) -> "Address":
        return Address.of(self.path, {**self.parameters, **parameters})

    def in_slice(self, key: SliceKey) -> "Address":
        """Return the address of the same view for another slice, or for all rows."""
        kept = {name: value for name, value in self.parameters.items() if not name.startswith(SLICE_PREFIX)}
        if key != ALL_ROWS:
            kept |= {SLICE_PREFIX + column: value or "" for column, value in component_slices(key)}
        return replace(self, parameters=kept)

    def slice_link(self, key: SliceKey) -> str:
        """Return the URL of a slice's overview, with the other parameters as they are here."""
        return str(self.to(OVERVIEW).in_slice(key))

    @property
    def query_string(self) -> str:
        return f"?{urlencode(self.parameters, errors='replace')}" if self.parameters else ""

    def __str__(self) -> str:
        return f"./{self.path}{self.query_string}"


def _time_text(layout: Layout, pane: int) -> str:
    """Return the start of a pane as a parameter. Midnight is a bare date, which a date picker can show."""
    start = layout.grid.start_datetime(pane)
    return start.isoformat() if any((start.hour, start.minute, start.second)) else start.date().isoformat()
