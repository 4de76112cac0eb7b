"""Says how the model and its feeds are doing now. No choice of dates, metric or slice changes that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from streameval._formatting import format_estimate
from streameval._text import pluralize, show
from streameval.monitoring.alerts.checking import Check
from streameval.monitoring.alerts.incident import Incident, minute_text
from streameval.monitoring.overview import FeedState, Overview
from streameval.output.document import Card, Statement, Tone
from streameval.registry.metrics import describe
from streameval.statistics.findings.finding import is_tested, lines_of, slice_titles

_FEED_TITLES = {"predictions": "Predictions", "labels": "Labels", "join": "Join by id"}
_FEED_INCIDENTS = {
    "predictions_stalled": "Predictions have stopped",
    "volume": "An unusual number of predictions",
    "labels_stalled": "Labels have stopped or thinned",
    "join": "Labels are not meeting their predictions",
}
_UNITS = ("year", 365 * 86_400), ("day", 86_400), ("hour", 3600), ("minute", 60)


@dataclass(frozen=True)
class State:
    """All that the service knows of the present.

    Attributes:
        overview: The feeds and the open incidents.
        check: The service's last check, or None if it has finished none.
        failing_steps: The steps of the background worker that are failing or stuck.
        window: The length of the windows that are checked.
        now: The time by the clock.
    """

    overview: Overview
    check: Check | None
    failing_steps: Sequence[str]
    window: timedelta
    now: datetime

    def statements(self) -> list[Statement]:
        """Return the headline, and then anything else that is wrong with the service itself."""
        statements = [next(self._reasons_to_doubt(), None) or self._all_clear()]
        if self.failing_steps:
            text = f"These steps of the service's work are failing or stuck: {', '.join(self.failing_steps)}."
            detail = "Alerts and figures may be late. The service's log has the errors."
            statements.append(Statement(text, "bad", detail))
        return statements

    def feed_failures(self) -> list[Statement]:
        """Return what is wrong with the feeds, though no incident has opened for it yet."""
        if any(incident.model_version is None for incident in self.overview.incidents):
            return []
        findings = [feed.finding for feed in self.overview.feeds if feed.finding is not None]
        return [Statement(f"{_FEED_INCIDENTS[found.kind]}.", "bad", str(found)) for found in findings]

    def cards(self) -> list[Card]:
        """Return a card for each feed, and one for the checks."""
        last_check = self.overview.last_check
        lines = [minute_text(last_check)] if last_check else []
        tone: Tone = "bad" if "check" in self.failing_steps else "plain"
        of_checks = Card(
            "Last check", self.ago(last_check).capitalize() if last_check else "None yet", lines, "", tone
        )
        return [*map(self._feed_card, self.overview.feeds), of_checks]

    def ago(self, moment: datetime) -> str:
        """Return how long ago something was, as in "3 hours ago"."""
        seconds = (self.now - moment).total_seconds()
        for unit, length in _UNITS:
            if seconds >= (1 if unit == "minute" else 2) * length:
                return f"{pluralize(int(seconds // length), unit)} ago"
        return "just now"

    def _reasons_to_doubt(self) -> Iterator[Statement]:
        """Yield whatever stands in the way of an all-clear, with the gravest first."""
        if incidents := self.overview.incidents:
            yield _incidents_statement(incidents)
        yield from self.feed_failures()
        for feed in filter(self._is_silent, self.overview.feeds):
            so_far = (
                f"The newest is of {minute_text(feed.newest)}, {self.ago(feed.newest)}."
                if feed.newest
                else ""
            )
            claim = f"No {feed.name} have come{' lately' if feed.newest else ''}"
            yield Statement(f"{claim}, so the model's present state is unknown.", "warning", so_far)
        if "check" in self.failing_steps:
            yield Statement("The checks are failing, so the model's present state is unknown.", "warning")
        if self.check is None:
            yield Statement("The first check has not finished yet.", "plain", "Reload this page in a moment.")
            return
        by_version = {name: found for name, found in self.check.findings.items() if name is not None}
        for findings in by_version.values():
            yield from (Statement("The last check found a change.", "bad", str(found)) for found in findings)
        for name, findings in by_version.items():
            if not is_tested(findings):
                subject = "The model" if len(by_version) == 1 else f"The version {show(name)}"
                yield Statement(f"{subject} has not been tested yet.", "warning", notes=findings.notes)
        if not by_version:
            yield Statement("The model has not been tested yet.", "warning", "The last check saw no rows.")

    def _all_clear(self) -> Statement:
        assert self.check is not None
        by_version = {name: found for name, found in self.check.findings.items() if name is not None}
        notes = [
            f"{show(name)}: {line}" if len(by_version) > 1 else line
            for name, findings in by_version.items()
            for line in (*lines_of(findings), *findings.notes)
        ]
        return Statement("No incident is open, and the last check found nothing wrong.", "good", notes=notes)

    def _is_silent(self, feed: FeedState) -> bool:
        """Return whether a feed has brought nothing lately. One with few rows never counts as stalled."""
        patience = max(2 * self.window, timedelta(days=2))
        return feed.name != "join" and (feed.newest is None or self.now - feed.newest > patience)

    def _feed_card(self, feed: FeedState) -> Card:
        title = _FEED_TITLES[feed.name]
        lines = [f"Newest: {self.ago(feed.newest)}"] if feed.newest else []
        if feed.name == "join":
            lines = ["Labels matched to predictions"]
        if feed.state == "failing":
            return Card(title, "Failing", lines, "", "bad")
        if self._is_silent(feed):
            return Card(title, "None lately" if feed.newest else "None yet", lines, "", "warning")
        if feed.name == "join" and any(map(self._is_silent, self.overview.feeds)):
            return Card(title, "Idle", lines, "")
        # Nothing is usual until a window with rows has closed.
        if feed.state == "ok" and any(count for one in self.overview.feeds for _, count in one.counts):
            return Card(title, "As usual", lines, "", "good")
        return Card(title, "Too soon to judge" if feed.name == "join" else "Arriving", lines, "")


def incident_title(incident: Incident) -> str:
    """Return a few words on what failed, such as "ROC AUC fell in country = DE"."""
    if incident.kind in _FEED_INCIDENTS:
        return _FEED_INCIDENTS[incident.kind]
    (place,) = slice_titles([(incident.column, incident.value)])
    if incident.kind == "scores":
        return f"The scores moved in {place}"
    verb = "rose" if incident.observed > incident.expected else "fell"
    return f"{describe(incident.key).title} {verb} in {place}"


def incident_summary(incident: Incident) -> str:
    """Return what to say under an incident's title in a list. The text of a drop is too long for that."""
    if incident.kind != "performance" or incident.resolved:
        return incident.text
    change = abs(incident.observed - incident.expected)
    observed, expected = (format_estimate(value, change) for value in (incident.observed, incident.expected))
    return f"It is {observed} in the failing windows, against {expected} in the reference."


def _incidents_statement(incidents: Sequence[Incident]) -> Statement:
    waiting = sum(incident.acknowledged is None for incident in incidents)
    text = "1 incident is open" if len(incidents) == 1 else f"{len(incidents):,} incidents are open"
    if not waiting:
        return Statement(f"{text}, and acknowledged.", "warning")
    if waiting == len(incidents):
        return Statement(f"{text}.", "bad")
    return Statement(
        f"{text}, and {waiting:,} of them {'is' if waiting == 1 else 'are'} not acknowledged.", "bad"
    )
