"""The commands of `streameval monitor`. Each imports the monitor's code when it runs, since that is slow."""

import os
import secrets
import signal
import socket
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from streameval._text import pluralize
from streameval.cli import alerts, parsing
from streameval.cli.alerts import open_store
from streameval.cli.terminal import CommandError, finish, progress_bar
from streameval.evaluation import conclusions
from streameval.evaluation.decisions import decision_sections
from streameval.evaluation.options import Options, misuse
from streameval.evaluation.wording import with_flags
from streameval.slicing.selection import overall_result

if TYPE_CHECKING:
    from streameval.monitoring.monitor import Monitor

_database = click.argument("database")


@click.group(short_help="Keep a model's predictions and labels in a database, and watch it.")
def monitor() -> None:
    """Keep a model's predictions and labels in a database, and watch it.

    A DATABASE is the path of a SQLite file, or a URL such as postgresql://user@host/fraud.

    \b
    streameval monitor init fraud.db --by country --by device --cross
    streameval monitor ingest fraud.db --predictions pred/ --labels lab/ --id id --score p --label y --time ts
    streameval monitor report fraud.db --reference 7d --html report.html
    streameval monitor serve fraud.db
    """


monitor.command_class = parsing.Command


@monitor.command(short_help="Make a new monitor.")
@_database
def init(database: str, options: Options) -> None:
    """Make a new monitor. The command configure can change most of its settings later.

    It is for two classes, unless you name several --score columns, --classes, --prediction or --query. Any
    columns that you name here are the defaults of ingest.

    \b
    streameval monitor init fraud.db --by country --by device --cross --default-label 0
    streameval monitor init pets.db --score cat dog emu --step 1d
    """
    from streameval.evaluation.monitor_settings import create_monitor

    create_monitor(database, options)
    click.echo(
        f"Made {open_store(database).database.name}. Add rows with streameval monitor ingest or serve.",
        err=True,
    )


@monitor.command(short_help="Change a monitor's settings.")
@_database
def configure(database: str, options: Options) -> None:
    """Change settings, for old rows and new, and rebuild the cache. --by names all the columns to slice by.

    \b
    streameval monitor configure fraud.db --ttl 30d --by country device
    streameval monitor configure fraud.db --unset ttl --threshold 0.8
    """
    from streameval.evaluation.monitor_settings import configure_monitor

    configure_monitor(store := open_store(database), options)
    click.echo(f"Configured {store.database.name}.", err=True)


@monitor.command(short_help="Add the rows of files. It is safe to run again.")
@_database
@click.argument("files", metavar="[FILE]...", nargs=-1, type=parsing.INPUT_PATH)
def ingest(database: str, files: tuple[Path, ...], options: Options) -> None:
    """Add the rows of files and folders, and then settle. Rows that it has read before are passed over.

    A FILE has a label and a score in each row, and needs no --id. --predictions and --labels may repeat.

    \b
    streameval monitor ingest fraud.db --predictions pred/ --labels lab/ --id id --score p \\
        --label y --time ts --label-time lts
    streameval monitor ingest fraud.db scored.parquet --label y --score p --time ts
    """
    from streameval.evaluation.monitor_files import ingest_files

    summary, notes = ingest_files(open_store(database), files, options, progress_bar)
    click.echo(summary)
    for note in notes:
        click.echo(f"Note: {with_flags(note)}", err=True)


@monitor.command(short_help="Report on a span of time.")
@_database
def report(database: str, options: Options) -> None:
    """Report the findings, the metrics by slice and window, and the health of the join.

    \b
    streameval monitor report fraud.db --from 2026-12-01 --to 2026-12-15 --reference 7d --html report.html
    streameval monitor report fraud.db --reference 7d --fail-on-findings
    """
    from streameval.monitoring.alerts.options import default_window
    from streameval.monitoring.report import Query, monitor_results, settled_results

    store = open_store(database)
    layout = store.current_layout()
    if layout.spec.models:
        conclusions.check_findings_options(options, layout.spec)
    if options.fail_on_findings and options.reference is None and not layout.by:
        raise misuse("--fail-on-findings needs --reference.")
    conclusions.check_output_options(options, [Path(database)])
    empty = overall_result(layout.spec.build())
    conclusions.check_requirements(options, empty, is_comparison=bool(layout.spec.models))
    query = Query(
        options.window or default_window(layout),
        options.start,
        options.end,
        options.reference,
        options.key,
        options.alpha,
        options.min_effect,
        model_version=options.model_version,
    )
    results = monitor_results(store, query)
    results.findings_requested = conclusions.asks_for_findings(options)
    results.sections = [*decision_sections(results.accumulator, options), *results.sections]
    finish(conclusions.conclude_on_settled(results, options, lambda: settled_results(results)), options)


@monitor.command(short_help="Compare versions of the model on the same ids.", declared_as="versions")
@_database
@click.argument("model_versions", metavar="BASELINE VERSION...", nargs=-1, required=True)
def compare(database: str, model_versions: tuple[str, ...], options: Options) -> None:
    """Compare versions of the model on the labelled ids that they all scored, overall and by slice.

    \b
    streameval monitor compare fraud.db v1 v2 --from 2026-12-01 --require "delta_roc_auc>0"
    """
    from streameval.monitoring.monitor import compare

    conclusions.check_output_options(options, [Path(database)])
    read = partial(
        compare, open_store(database), list(model_versions), options.start, options.end, options.key
    )
    results = read()
    conclusions.check_findings_options(options, results.spec)
    conclusions.check_requirements(options, overall_result(results.spec.build()), is_comparison=True)
    finish(conclusions.conclude_on_settled(results, options, partial(read, provisional=False)), options)


@monitor.command(short_help="Delete rows by id, by source or by time.")
@_database
def delete(database: str, options: Options) -> None:
    """Delete rows for good: by id, by source, or the predictions of a span of time or of a version.

    \b
    streameval monitor delete fraud.db --source exports/2026-12-01.csv
    streameval monitor delete fraud.db --from 2026-12-01 --to 2026-12-02
    """
    counts = _monitor(database).delete(
        ids=options.ids or None,
        source=options.source,
        start=options.start,
        end=options.end,
        model_version=options.model_version,
    )
    predictions, labels = pluralize(counts["predictions"], "prediction"), pluralize(counts["labels"], "label")
    click.echo(f"Deleted {predictions} and {labels}.")


@monitor.command(short_help="Fold old rows into states, to save space.")
@_database
def compact(database: str, options: Options) -> None:
    """Fold old rows into states. Results stay the same, but those rows take no more labels or corrections.

    \b
    streameval monitor compact fraud.db --before 2026-01-01
    """
    if options.before is None:
        raise misuse("Missing option --before.")
    opened = _monitor(database)
    pending = opened.status()["pending"]
    counts = opened.compact(options.before)
    if (pending := pending - opened.status()["pending"]) > 0:
        click.echo(
            f"Note: {pending:,} of these rows were still waiting for a label, and now take none.", err=True
        )
    if spared := counts.get("reference_panes"):
        reason = "which the checks need in order to test provisional windows"
        click.echo(f"Note: A reference keeps its rows in {pluralize(spared, 'pane')}, {reason}.", err=True)
    click.echo(f"Compacted {pluralize(counts['rows'], 'row')} in {pluralize(counts['panes'], 'pane')}.")


@monitor.command(short_help="Back a monitor up, or move it to another database.")
@click.argument("source_database", metavar="SOURCE")
@click.argument("target")
def copy(source_database: str, target: str, options: Options) -> None:
    """Copy a monitor as it is now, even while others write, to a new file or PostgreSQL database.

    \b
    streameval monitor copy fraud.db postgresql://user@host/fraud
    streameval monitor copy postgresql://user@host/fraud backup.db
    """
    _monitor(source_database).copy(target)
    click.echo(f"Copied to {open_store(target).database.name}.", err=True)


@monitor.command(short_help="Take rows over HTTP, and serve the dashboard and /metrics.")
@_database
def serve(database: str, options: Options) -> None:
    """Take rows over HTTP, check for incidents every minute, and serve the dashboard and /metrics.

    Every route but /health needs the token in the environment variable STREAMEVAL_TOKEN. If that is not set,
    the service makes a token, and prints an address that holds it. The default --reference is 7d, and the
    default --link is the address that it listens on.
    """
    from streameval.monitoring.alerts.messages import checked_link
    from streameval.monitoring.service import app, guards, server

    chosen_token, store = os.environ.get("STREAMEVAL_TOKEN", "").strip(), open_store(database)
    if options.no_token and chosen_token:
        raise CommandError("STREAMEVAL_TOKEN is set, and --no-token would ignore it.\nDrop one of the two.")
    if options.no_token and not guards.is_loopback(options.host):
        problem = f"Other machines could reach {options.host!r}, so it needs a token."
        raise CommandError(f"{problem}\nDrop --no-token.")
    token = None if options.no_token else chosen_token or secrets.token_hex(24)
    service = app.Service(
        store,
        alerts.alert_options(store, options),
        title=options.title,
        settle_after=options.settle_after,
        slice_keys=options.metrics,
        recipients=alerts.notify_recipients(options),
    )
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    host = f"[{options.host}]" if ":" in options.host else options.host

    def start(port: int) -> None:
        reachable_host = socket.gethostname() if options.host in ("0.0.0.0", "::", "*", "") else host
        service.link = checked_link(options.link or f"http://{reachable_host}:{port}")
        service.worker.start()
        if options.no_token or chosen_token:
            click.echo(f"Listening on http://{host}:{port}")
        else:
            click.echo(f"Listening on http://{host}:{port}/?token={token}")
            note = "This token lasts until the service stops. Set STREAMEVAL_TOKEN to keep one."
            click.echo(note, err=True)

    try:
        server.serve(app.application(service, token), options.host, options.port, start)
    except (OSError, ValueError) as error:
        problem = f"Cannot listen on {host}:{options.port} ({error})."
        raise CommandError(f"{problem}\nPass another --port or --host.") from error


def _monitor(location: str) -> "Monitor":
    from streameval.monitoring.monitor import Monitor

    return Monitor(location)
