"""Decides which incidents open, go on and resolve."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from streameval.errors import InputError
from streameval.monitoring.alerts.incident import Incident
from streameval.monitoring.alerts.options import AlertOptions
from streameval.monitoring.store import queries
from streameval.monitoring.store.store import Store
from streameval.monitoring.store.versions import version_numbers
from streameval.statistics.findings.finding import Findings


class Review(NamedTuple):
    """What one check of a monitor found."""

    changed: list[Incident]  # The incidents that are new, which have the id 0, and those that have changed.
    # The findings of each version that has recent traffic, and under None those of the feeds.
    findings: dict[str | None, Findings]


def review(store: Store, options: AlertOptions, known: Sequence[Incident], now: int) -> Review:
    """Check the monitor as of the tick `now`, given its open incidents and those that resolved lately."""
    changed, findings = [], dict[str | None, Findings]({None: Findings()})
    with store.database.reading() as session:
        for name, model in version_numbers(session).items():
            history, findings[name] = store.history(session, model), Findings()
            moment = history.layout.grid.to_datetime(now)
            with suppress(InputError):
                _, span = queries.resolve_reference(history, options.reference, options.window)
                findings[name] = queries.find_changes(history, options.window, span, key=options.key)
            still_open = [old for old in known if old.model_version == name and not old.resolved]
            if not findings[name]:
                changed += [replace(old, resolved=moment) for old in still_open]
            elif not still_open:
                new = findings[name][0]
                place = new.kind, name, new.key, new.column, new.value, new.start or moment
                changed.append(Incident(0, *place, new.observed, new.expected, str(new), moment))
    return Review(changed, findings)
