"""The commands of `streameval monitor`."""

import os
import secrets
import signal
from pathlib import Path
from threading import Thread

import click

from streameval.cli import parsing
from streameval.cli.terminal import CommandError, finish, progress_bar
from streameval.evaluation import conclusions
from streameval.evaluation.decisions import decision_sections
from streameval.evaluation.options import Options, misuse
from streameval.evaluation.wording import with_flags
from streameval.inputs import times
from streameval.monitoring.report import Query, checked_key, monitor_results
from streameval.monitoring.store.database import Database
from streameval.monitoring.store.store import Store
from streameval.slicing.selection import overall_result

_database = click.argument("database", type=click.Path(dir_okay=False, path_type=Path))


@click.group(short_help="Keep a model's predictions and labels in a file, and watch it.")
def monitor() -> None:
    """Keep a model's predictions and labels in one SQLite file, and watch it.

    \b
    streameval monitor init fraud.db --by country --by device --cross
    streameval monitor ingest fraud.db --predictions pred/ --labels lab/ --id id --score p --label y --time ts
    streameval monitor report fraud.db --reference 7d --html report.html
    streameval monitor serve fraud.db
    """


monitor.command_class = parsing.Command


@monitor.command(short_help="Make a new monitor.")
@_database
def init(database: Path, options: Options) -> None:
    """Make a new monitor. Its settings stay as they are for good.

    It is for two classes, unless you name several --score columns, --classes, --prediction or --query. Any
    columns that you name here are the defaults of ingest.

    \b
    streameval monitor init fraud.db --by country --by device --cross --ttl 3d --default-label 0
    streameval monitor init pets.db --score cat dog emu --step 1d
    """
    from streameval.evaluation.monitor_files import create_monitor

    create_monitor(database, options)
    click.echo(f"Made {str(database)!r}. Add rows with streameval monitor ingest or serve.", err=True)


@monitor.command(short_help="Add the rows of files. It is safe to run again.")
@_database
@click.argument("files", metavar="[FILE]...", nargs=-1, type=parsing.INPUT_PATH)
def ingest(database: Path, files: tuple[Path, ...], options: Options) -> None:
    """Add the rows of files and folders, and then settle. Rows that it has read before are passed over.

    A FILE has a label and a score in each row, and needs no --id. --predictions and --labels may repeat.

    \b
    streameval monitor ingest fraud.db --predictions pred/ --labels lab/ --id id --score p \\
        --label y --time ts --label-time lts
    streameval monitor ingest fraud.db scored.parquet --label y --score p --time ts
    """
    from streameval.evaluation.monitor_files import ingest_files

    summary, notes = ingest_files(Store(Database(database)), files, options, progress_bar)
    click.echo(summary)
    for note in notes:
        click.echo(f"Note: {with_flags(note)}", err=True)


@monitor.command(short_help="Report on a span of time.")
@_database
def report(database: Path, options: Options) -> None:
    """Report the findings, the metrics by slice and window, and the health of the join.

    \b
    streameval monitor report fraud.db --from 2026-12-01 --to 2026-12-15 --reference 7d --html report.html
    streameval monitor report fraud.db --reference 7d --fail-on-findings
    """
    store = Store(Database(database))
    layout = store.layout
    if layout.spec.models:
        conclusions.check_findings_options(options, layout.spec)
    if options.fail_on_findings and options.reference is None and not layout.by:
        raise misuse("--fail-on-findings needs --reference.")
    conclusions.check_output_options(options, [database])
    empty = overall_result(layout.spec.build())
    conclusions.check_requirements(options, empty, is_comparison=bool(layout.spec.models))
    query = Query(_window(store, options), options.start, options.end, options.reference, options.key)
    results = monitor_results(store, query)
    results.findings_requested = conclusions.asks_for_findings(options)
    results.sections = [*decision_sections(results.accumulator, options), *results.sections]
    finish(conclusions.conclude(results, options), options)


@monitor.command(short_help="Take rows over HTTP, and serve the dashboard and /metrics.")
@_database
def serve(database: Path, options: Options) -> None:
    """Take POST /predictions and /labels, and serve the dashboard, /report, /metrics and /health.

    Every route but /health needs the token in the environment variable STREAMEVAL_TOKEN. If that is not set,
    the service makes a token, and prints an address that holds it. The default --reference is 7d.
    """
    from streameval.monitoring.service import app, guards

    chosen_token, store = os.environ.get("STREAMEVAL_TOKEN", "").strip(), Store(Database(database))
    if options.no_token and chosen_token:
        raise CommandError("STREAMEVAL_TOKEN is set, and --no-token would ignore it.\nDrop one of the two.")
    if options.no_token and not guards.is_loopback(options.host):
        problem = f"Other machines could reach {options.host!r}, so it needs a token."
        raise CommandError(f"{problem}\nDrop --no-token.")
    token = None if options.no_token else chosen_token or secrets.token_hex(24)
    key = checked_key(store.layout, options.key)
    query = Query(_window(store, options), reference=options.reference or "7d", key=key)
    app.check(store, query)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    Thread(
        target=app.settle_forever, args=(store, query, options.title, options.settle_after), daemon=True
    ).start()
    host = f"[{options.host}]" if ":" in options.host else options.host

    def announce(port: int) -> None:
        if options.no_token or chosen_token:
            click.echo(f"Listening on http://{host}:{port}")
        else:
            click.echo(f"Listening on http://{host}:{port}/?token={token}")
            note = "This token lasts until the service stops. Set STREAMEVAL_TOKEN to keep one."
            click.echo(note, err=True)

    try:
        app.serve(app.application(store, query, token, options.title), options.host, options.port, announce)
    except (OSError, ValueError) as error:
        problem = f"Cannot listen on {host}:{options.port} ({error})."
        raise CommandError(f"{problem}\nPass another --port or --host.") from error


def _window(store: Store, options: Options) -> float | str:
    """Return the length of a window. By default it is a day, or one pane if panes do not divide a day."""
    step = store.layout.step
    return options.window or (step if 86_400 % times.max_seconds(step) else "1d")
