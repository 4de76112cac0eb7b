"""The commands of `streameval monitor` for incidents. Each imports the monitor's code when it runs."""

import os
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import click

from streameval._formatting import strict_json
from streameval._text import show
from streameval.cli import parsing
from streameval.cli.terminal import CommandError
from streameval.evaluation.options import Options, invalid, misuse
from streameval.evaluation.wording import with_flags
from streameval.inputs import times
from streameval.monitoring.alerts.incident import Incident, json_ready_incident
from streameval.statistics.findings.finding import Findings, is_tested

if TYPE_CHECKING:
    from streameval.monitoring.alerts.options import AlertOptions
    from streameval.monitoring.alerts.recipients import Recipient
    from streameval.monitoring.store.store import Store

_database = click.argument("database")


@click.command(cls=parsing.Command, short_help="Update the incidents, and send their messages.")
@_database
def check(database: str, options: Options) -> None:
    """Settle, look for failures, update the incidents, and print those that are open.

    The exit status is 1 while an incident is open that nobody has acknowledged. Otherwise it is 2 if the
    metric cannot be tested, or a message could not be delivered. The default --reference is 7d.

    \b
    streameval monitor check fraud.db --notify slack://TOKEN_A/TOKEN_B/TOKEN_C --link https://HOST/
    """
    from streameval.monitoring.alerts import checking, metric_history
    from streameval.monitoring.store import settling

    if options.no_settle and options.settle_after is not None:
        raise misuse("--settle-after does not apply with --no-settle.")
    recipients, store = notify_recipients(options), open_store(database)
    checked = alert_options(store, options)
    if not options.no_settle:
        settling.settle(
            store, None if options.settle_after is None else times.ticks_ago(options.settle_after)
        )
    result = checking.check(store, checked, times.ticks_ago(0), recipients, options.link)
    resolved = [incident for incident in result.changed if incident.resolved]
    notes = [*map(with_flags, _notes_of(result.findings)), *result.failures]
    _print_incidents([*resolved, *result.open], options, notes)
    metric_history.refresh(store, checked.window)
    if any(not incident.acknowledged for incident in result.open):
        sys.exit(1)
    if result.errors:
        raise CommandError(result.errors[0])
    if result.failures:
        raise CommandError("Not every message was delivered.\nTry the URL with the command apprise -vv.")


def alert_options(store: "Store", options: Options) -> "AlertOptions":
    from streameval.monitoring.alerts.options import AlertOptions

    given = options.window, options.reference, options.key, options.alpha, options.min_effect
    return AlertOptions.of(store.current_layout(), *given)


def _notes_of(findings_by_version: dict[str | None, Findings]) -> Iterable[str]:
    """Yield what a check could not test. A note names its version if there are several."""
    has_versions = len(findings_by_version.keys() - {None}) > 1
    for version, findings in findings_by_version.items():
        notes = findings.notes
        if version is not None and not is_tested(findings):
            notes = ["The model could not be tested.", *notes]
        yield from (f"{show(version)}: {note}" if version and has_versions else note for note in notes)


@click.command(cls=parsing.Command, short_help="List the open incidents.")
@_database
def incidents(database: str, options: Options) -> None:
    """List the incidents that are open, as the last check left them."""
    from streameval.monitoring.alerts import records

    with (store := open_store(database)).database.reading() as session:
        is_checked = records.last_check(session) is not None
    stored = [incident for incident in records.read_incidents(store) if options.all or not incident.resolved]
    _print_incidents(stored, options, [] if is_checked else ["The monitor has never been checked."])


@click.command(cls=parsing.Command, short_help="Record that someone knows of an incident.")
@_database
@click.argument("incident_id", metavar="ID", type=int)
def acknowledge(database: str, incident_id: int, options: Options) -> None:
    """Record that someone knows of an incident. It stays open until it is mended, but check then passes."""
    from streameval.monitoring.alerts import records

    incident = records.acknowledge(open_store(database), incident_id)
    click.echo(strict_json(json_ready_incident(incident)) if options.json else str(incident))


def _print_incidents(listed: Sequence[Incident], options: Options, notes: Sequence[str]) -> None:
    if options.json:
        click.echo(strict_json({"incidents": [*map(json_ready_incident, listed)], "notes": notes}))
    else:
        for incident in listed:
            click.echo(str(incident))
        if all(incident.resolved for incident in listed):
            click.echo("No incident is open.")
    for note in notes:
        click.echo(f"Note: {note}", err=True)


@click.command(cls=parsing.Command, short_help="List the rows with the greatest loss.")
@_database
@click.argument("incident_id", metavar="[INCIDENT]", type=int, required=False)
def rows(database: str, incident_id: int | None, options: Options) -> None:
    """List the labelled rows with the greatest loss. An incident's id gives the slice, dates and version.

    \b
    streameval monitor rows fraud.db 3
    streameval monitor rows fraud.db --slice country=DE --from 2026-12-01 --worst 100 --json
    """
    from streameval.monitoring.alerts import records
    from streameval.monitoring.store.worst_rows import worst_rows

    store, by = open_store(database), {}
    start, end, version = options.start, options.end, options.model_version
    if incident_id is not None:
        incident = records.read_incident(store, incident_id)
        by, version = incident.by, version or incident.model_version
        start = start or incident.start.isoformat()
        if end is None and incident.resolved:
            end = incident.resolved.isoformat()
    for text in options.slice:
        column, equals, value = text.partition("=")
        if not equals:
            raise invalid("--slice", f"{show(text)} is not a column and a value, such as country=DE.")
        by[column] = value
    with store.reading(version) as history:
        worst = worst_rows(history, start, end, by, options.worst or 20)
    click.echo(worst.to_json() if options.json else str(worst))


@click.command(cls=parsing.Command, short_help="Print the health of the feeds and the join.")
@_database
def status(database: str, options: Options) -> None:
    """Print what became of the rows, the newest prediction, label and check, and the open incidents."""
    from streameval.monitoring.alerts import records
    from streameval.monitoring.store.status import read_status

    with open_store(database).reading(options.model_version) as history:
        health, checked = read_status(history), records.last_check(history.session)
        health["last_check"] = None if checked is None else history.layout.grid.to_datetime(checked)
        health["open_incidents"] = records.count_open(history.session)
    health.notes = [*map(with_flags, health.notes)]
    click.echo(health.to_json() if options.json else str(health))


COMMANDS = check, incidents, acknowledge, rows, status


def open_store(location: str) -> "Store":
    from streameval.monitoring.store.store import Store

    return Store(location)


def notify_recipients(options: Options) -> list["Recipient"]:
    """Return the recipients in --notify and STREAMEVAL_NOTIFY. Raise if one of them, or --link, is bad."""
    from streameval.monitoring.alerts.messages import checked_link
    from streameval.monitoring.alerts.recipients import recipients_of

    checked_link(options.link)
    return recipients_of([*options.notify, *os.environ.get("STREAMEVAL_NOTIFY", "").split()])
