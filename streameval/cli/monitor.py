"""`streameval monitor`: its commands and their options."""

import os
import secrets
import signal
import threading
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click

from streameval.cli import deciding, job_options, options, parsing
from streameval.cli.inquiry import gate_on
from streameval.cli.output import Output
from streameval.cli.refusals import Refusal, refusals, with_flags
from streameval.inputs import times
from streameval.monitoring.report import MonitorView, Query, checked_key, monitor_view
from streameval.monitoring.store.database import Database
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.monitor import create_file
from streameval.monitoring.store.store import Store
from streameval.views.breakdown import result_of

_database = click.argument("database", type=click.Path(dir_okay=False, path_type=Path))
_COLUMNS = job_options.stacked(
    click.option("--id", metavar="COL", help="The column that joins a prediction with its label."),
    job_options.label(),
    *job_options.OUTPUTS,
    click.option("--time", metavar="COL", help="The column of the predictions' times."),
    click.option("--label-time", metavar="COL", help="The column of the times at which labels became known."),
    job_options.weight,
    job_options.unit,
    job_options.query,
)
_window = click.option(
    "--window", metavar="LENGTH", callback=options.window, help="A multiple of the step. [default: 1d]"
)
_settle_after = click.option(
    "--settle-after",
    metavar="AGE",
    callback=options.duration,
    help="Settle the panes that ended so long ago, whether or not labels have come.",
)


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
@job_options.stacked(
    _database,
    *job_options.SLICES,
    click.option(
        "--step",
        metavar="LENGTH",
        default="1h",
        show_default=True,
        callback=options.window,
        help="A pane's length, which is the shortest window.",
    ),
    click.option(
        "--ttl",
        metavar="LENGTH",
        default="3d",
        show_default=True,
        callback=options.duration,
        help="How long after its prediction's pane a label may be dated.",
    ),
    click.option("--default-label", metavar="VALUE", help="The label of a prediction that gets none."),
    click.option(
        "--keep", metavar="LENGTH", callback=options.window, help="Evict older panes. [default: none]"
    ),
    job_options.timezone,
    *job_options.CLASSES,
    *job_options.MANY_CLASSES,
    *job_options.SCORES,
    *job_options.EXACT,
    *job_options.READING,
    job_options.intervals,
    options.cutoffs,
    _COLUMNS,
)
def init(database: Path, step: Any, ttl: float, default_label: str | None, keep: Any, **given: Any) -> None:
    """Make a new monitor. Its settings stay as they are for good.

    It is for two classes, unless you name several --score columns, --classes, --prediction or --query. Any
    columns that you name here are the defaults of ingest.

    \b
    streameval monitor init fraud.db --by country --by device --cross --ttl 3d --default-label 0
    streameval monitor init pets.db --score cat dog emu --step 1d
    """
    with refusals():
        from streameval.cli.ingest import columns_named
        from streameval.cli.job import Job
        from streameval.cli.model import class_of

        columns, zone = columns_named(given), given["timezone"]
        del given["id"], given["label_time"]
        outputs = {"scores": given["scores"] or ("score",) * (not given["prediction"])}
        given |= outputs | {"label": given["label"] or ("",), "time": None, "timezone": None, "window": None}
        job = Job.of(**given)
        layout = Layout.checked(
            job.template(),
            job.sliced_by,
            **{"step": step, "ttl": ttl, "keep": keep, "cross": job.cross, "max_slices": 10_000},
            default_label=None if default_label is None else class_of(default_label),
            timezone=zone or ("UTC" if isinstance(step, str) else None),
            reading={"columns": columns, **asdict(job.reading())},
        )
        if "id" in columns and not layout.takes_ids:
            raise click.UsageError("--id needs the scores of a two-class or multiclass model.")
        create_file(database, layout)
    click.echo(f"Made {str(database)!r}. Add rows with streameval monitor ingest or serve.", err=True)


@monitor.command(short_help="Add the rows of files. It is safe to run again.")
@_database
@click.argument("files", metavar="[FILE]...", nargs=-1, type=job_options.PATH)
@click.option("--predictions", metavar="PATH", multiple=True, type=job_options.PATH, help="Files of scores.")
@click.option("--labels", metavar="PATH", multiple=True, type=job_options.PATH, help="Files of labels.")
@_COLUMNS
@job_options.stacked(*job_options.READING)
@click.option(
    "--complete", is_flag=True, help="No file is still being written, so a last line needs no line end."
)
@click.option("--no-settle", is_flag=True, help="Leave all panes open, since more of their rows will come.")
@_settle_after
def ingest(database: Path, **given: Any) -> None:
    """Add the rows of files and folders, and then settle. Rows that it has read before are passed over.

    A FILE has a label and a score in each row, and needs no --id. --predictions and --labels may repeat.

    \b
    streameval monitor ingest fraud.db --predictions pred/ --labels lab/ --id id --score p \\
        --label y --time ts --label-time lts
    streameval monitor ingest fraud.db scored.parquet --label y --score p --time ts
    """
    with refusals():
        from streameval.cli.ingest import run

        run(Store(Database(database)), **given)


@monitor.command(short_help="Report on a span of time.")
@_database
@click.option("--from", "start", metavar="TIME", help="The first date or time. [default: the oldest]")
@click.option("--to", "end", metavar="TIME", help="The end, which is excluded. [default: after the newest]")
@_window
@deciding.options
@options.findings
@options.results
@options.save
def report(
    database: Path,
    start: Any,
    end: Any,
    window: Any,
    reference: Any,
    key: Any,
    fail_on_findings: bool,
    **given: Any,
) -> None:
    """Report the findings, the metrics by slice and window, and the health of the join.

    \b
    streameval monitor report fraud.db --from 2026-12-01 --to 2026-12-15 --reference 7d --html report.html
    streameval monitor report fraud.db --reference 7d --fail-on-findings
    """
    asked = options.taken(deciding.Deciding, given)
    asked.check((output := Output(**given)).requirements)
    with refusals():
        store = Store(Database(database))
        if fail_on_findings and reference is None and not store.layout.by:
            raise click.UsageError("--fail-on-findings needs --reference.")
        output.check(lambda: result_of(store.layout.inner), [database])
        query = Query(window or _usual_window(store), start, end, reference, key)
        view = monitor_view(store, query, slices_by_window=output.as_json)
        if (decisions := asked.sections(view.results.whole)) and isinstance(view, MonitorView):
            view = replace(view, decisions=decisions)
    unsought = (
        view.unsought if isinstance(view, MonitorView) and (reference or key or fail_on_findings) else None
    )
    gates = [gate_on(getattr(view, "findings", None))] * (fail_on_findings and not unsought)
    output.finish(
        replace(view, is_asked=True) if gates and isinstance(view, MonitorView) else view,
        [database],
        [*gates, *deciding.gates_of(decisions)],
    )
    if unsought:
        raise Refusal(with_flags(unsought))


@monitor.command(short_help="Take rows over HTTP, and serve the dashboard and /metrics.")
@_database
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--no-token", is_flag=True, help="Let anyone on this machine read and write. Loopback only.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 picks a free one."
)
@_window
@options.reference(default="7d", show_default=True)
@options.key
@click.option("--title", metavar="TEXT", help="The dashboard's heading.")
@_settle_after
def serve(
    database: Path,
    host: str,
    no_token: bool,
    port: int,
    window: Any,
    reference: Any,
    key: Any,
    title: str | None,
    settle_after: float | None,
) -> None:
    """Take POST /predictions and /labels, and serve the dashboard, /report, /metrics and /health.

    Every route but /health needs the token in the environment variable STREAMEVAL_TOKEN. If that is not set,
    the service makes a token, and prints an address that holds it.
    """
    with refusals():
        from streameval.monitoring.service import app, guards

        chosen_token, store = os.environ.get("STREAMEVAL_TOKEN", "").strip(), Store(Database(database))
        if no_token and chosen_token:
            raise Refusal("STREAMEVAL_TOKEN is set, and --no-token would ignore it.\nDrop one of the two.")
        if no_token and not guards.is_loopback(host):
            raise Refusal(f"Other machines could reach {host!r}, so it needs a token.\nDrop --no-token.")
        token = None if no_token else chosen_token or secrets.token_hex(24)
        usual = Query(window or _usual_window(store), reference=reference, key=checked_key(store.layout, key))
        app.check(store, usual)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=app.tend, args=(store, usual, title, settle_after), daemon=True).start()
    name = f"[{host}]" if ":" in host else host

    def announce(bound_port: int) -> None:
        if no_token or chosen_token:
            click.echo(f"Listening on http://{name}:{bound_port}")
        else:
            click.echo(f"Listening on http://{name}:{bound_port}/?token={token}")
            click.echo(
                "This token lasts until the service stops. Set STREAMEVAL_TOKEN to keep one.", err=True
            )

    try:
        app.serve(app.application(store, usual, token, title), host, port, announce)
    except (OSError, ValueError) as error:
        raise Refusal(f"Cannot listen on {name}:{port} ({error}).\nPass another --port or --host.") from error


def _usual_window(store: Store) -> Any:
    step = store.layout.step
    return step if 86_400 % times.at_most(step) else "1d"
