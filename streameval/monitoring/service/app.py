"""The service's routes, and the loop that settles the monitor meanwhile.

`defaults` is the query that the command's options give. A request's parameters override it.
"""

import logging
import time
from dataclasses import replace
from functools import partial

from streameval._extras import needs_extra

with needs_extra("serve"):
    from flask import Flask, Response, request
    from flask.typing import ResponseReturnValue
    from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
    from werkzeug.exceptions import HTTPException

    from streameval.monitoring.service import guards, intake
    from streameval.monitoring.service.dashboard import dashboard_page, parse_query
    from streameval.monitoring.service.metrics import MonitorCollector
    from streameval.monitoring.service.wording import for_clients

from streameval.errors import Error, FormatError, InputError, StoreError, message_of
from streameval.inputs import times
from streameval.monitoring.report import Query, monitor_results
from streameval.monitoring.store import settling
from streameval.monitoring.store.panes import by_window
from streameval.monitoring.store.store import Store
from streameval.slicing.timeline import pane_after_reference
from streameval.slicing.windowed import pane_range_between

_SETTLE_EVERY_SECONDS = 60.0
_LOG = logging.getLogger("streameval.monitoring.service")


def check(store: Store, defaults: Query) -> None:
    """Raise at startup if the default window or reference would make every search for findings fail."""
    layout = store.current_layout()
    by_window(layout, defaults.window, [])  # This refuses a window that would cut the panes.
    windows = layout.windows(defaults.window)
    if isinstance(defaults.reference, str):
        pane_after_reference(windows, 0, defaults.reference)
    else:
        start, end = defaults.reference
        pane_range_between(windows, windows.empty, start, end, of="The reference's ")


def application(store: Store, defaults: Query, token: str | None, title: str | None = None) -> Flask:
    """Return the Flask app of a monitor. Without a `token`, it answers only to loopback host names."""
    app = Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = intake.MAX_BODY_BYTES
    app.before_request(partial(guards.authorize, token))
    app.after_request(guards.add_security_headers)
    app.add_url_rule("/predictions", "predictions", partial(intake.post_predictions, store), methods=["POST"])
    app.add_url_rule("/labels", "labels", partial(intake.post_labels, store), methods=["POST"])

    @app.get("/")
    def page() -> ResponseReturnValue:
        return dashboard_page(store, defaults, request.args.to_dict(), request.host_url, title)

    @app.get("/report")
    def report() -> Response:
        results = monitor_results(
            store, parse_query(store.current_layout(), defaults, request.args.to_dict())
        )
        return Response(replace(results, wording=for_clients).to_json(), mimetype="application/json")

    @app.get("/metrics")
    def metrics() -> Response:
        collector = MonitorCollector(store, defaults, request.args.getlist("name[]"))
        return Response(generate_latest(collector), content_type=CONTENT_TYPE_LATEST)

    @app.get("/health")
    def health() -> ResponseReturnValue:
        try:
            with store.database.reading():
                return {"status": "ok"}, 200
        except Error:  # This route needs no token, so it gives no reason.
            return {"status": "failing"}, 503

    app.register_error_handler(HTTPException, _http_error_as_json)
    for error_type, status in ((InputError, 400), (StoreError, 503), (FormatError, 500)):
        app.register_error_handler(error_type, partial(_library_error_as_json, status))
    return app


def _http_error_as_json(error: HTTPException) -> ResponseReturnValue:
    too_large = f"The body is over {intake.MAX_BODY_BYTES // 10**6} MB.\nSend smaller batches."
    headers = [(name, value) for name, value in error.get_headers() if name != "Content-Type"]
    return {"error": too_large if error.code == 413 else error.description}, error.code or 500, headers


def _library_error_as_json(status: int, error: Error) -> ResponseReturnValue:
    return {"error": for_clients(message_of(error))}, status


def settle_forever(store: Store, defaults: Query, title: str | None, settle_after: float | None) -> None:
    """Settle the monitor every minute, forever. Draw the dashboard once too, so that the first visit is fast.

    With `settle_after`, the panes that ended that many seconds ago settle, whatever the watermark is.
    """
    has_drawn = False
    while True:
        try:
            until = None if settle_after is None else times.ticks_ago(settle_after)
            settling.settle(store, until)
            if not has_drawn:
                dashboard_page(store, defaults, {}, "", title)
                has_drawn = True
        except Exception as error:  # The loop must outlive any one failure.
            _LOG.error("Could not settle. %s", error, exc_info=not isinstance(error, Error))
        time.sleep(_SETTLE_EVERY_SECONDS)
