"""The wording of the message that is sent when an incident opens or resolves."""

import math
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from streameval._formatting import format_estimate
from streameval._text import printable
from streameval.errors import InputError
from streameval.inputs.times import moment_text
from streameval.monitoring.alerts.incident import Incident, minute_text
from streameval.monitoring.store.incidents import Event
from streameval.monitoring.store.versions import DEFAULT_VERSION
from streameval.statistics.findings.finding import slice_titles

_MAX_LINE_LENGTH = 600  # A slice's value can be longer than some services allow a whole message to be.


class Message(NamedTuple):
    """A message in plain text. Only its `lines` hold text that came with the rows."""

    event: Event
    subject: str  # It is the same in both messages about an incident.
    lines: list[str]
    link: str | None


def checked_link(link: object) -> str | None:
    """Return the dashboard's address, or raise. The error does not show it, since it may hold a token."""
    if link is None:
        return None
    try:
        parts = urlsplit(link) if isinstance(link, str) else None
    except ValueError:
        parts = None
    if (
        not parts
        or parts.scheme not in ("http", "https")
        or not parts.hostname
        or "@" in parts.netloc
        or parts.query
    ):
        raise InputError(
            "The link is not a plain web address.\nPass the dashboard's, such as https://HOST/, "
            "with no token, password or query, since everyone who gets a message would see it."
        )
    return quote(parts._replace(path=parts.path or "/", fragment="").geturl(), safe=":/%[]")


def message_about(incident: Incident, event: Event, title: str, link: str | None) -> Message:
    """Return the message about an incident of the monitor with this `title`, whose dashboard is at `link`."""
    lines = [incident.text]
    if event == "resolved" and incident.resolved:
        lines = [
            f"It was resolved at {minute_text(incident.resolved)}. When it was last found: {incident.text}"
        ]
    if incident.model_version not in (None, DEFAULT_VERSION):
        lines.append(f"Model version: {incident.model_version}")
    lines.append(f"Slice: {slice_titles([(incident.column, incident.value)])[0]}")
    lines.append(f"First window: {moment_text(incident.start)}")
    # The text about a feed already has its counts.
    if incident.model_version is not None and math.isfinite(change := incident.observed - incident.expected):
        observed, expected = (
            format_estimate(value, abs(change)) for value in (incident.observed, incident.expected)
        )
        size = format_estimate(change, abs(change), "+")
        lines.append(f"Change in {incident.key}: {size}, from {expected} to {observed}")
    subject = f"Incident {incident.id} in {printable(title)}, of {minute_text(incident.opened)}"
    return Message(event, subject, [*map(_one_short_line, lines)], link and _link_to(incident, link))


def _one_short_line(text: str) -> str:
    line = printable(text)
    return line if len(line) <= _MAX_LINE_LENGTH else f"{line[:_MAX_LINE_LENGTH]}..."


def _link_to(incident: Incident, link: str) -> str:
    """Return the address of the incident's page on the dashboard."""
    return f"{link.rstrip('/')}/incident.html?id={incident.id}"
