"""The routes, and the server that runs them."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from streameval._extras import needs_extra

with needs_extra("serve"):
    import waitress
    from flask import Flask, Response, request
    from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
    from werkzeug.exceptions import HTTPException

    from streameval.monitoring.service import guards, intake
    from streameval.monitoring.service.dashboard import dashboard, query_of
    from streameval.monitoring.service.metrics import Metrics
    from streameval.monitoring.service.wording import for_clients

from streameval.errors import Error, FormatError, InputError, StoreError, message_of
from streameval.inputs import times
from streameval.monitoring.report import Query, monitor_results
from streameval.monitoring.store import settling
from streameval.monitoring.store.store import Store
from streameval.slicing.timeline import pane_after_reference
from streameval.slicing.windowed import pane_range_between

QUIET_FOR, SETTLE_EVERY = 3600.0, 60.0
_LOG = logging.getLogger("streameval.monitoring.service")


def check(store: Store, usual: Query) -> None:
    """Refuse at the start what would fail every search for findings."""
    store.by_window(usual.window, [])
    windows = store.layout.windows(usual.window)
    if isinstance(usual.reference, str):
        pane_after_reference(windows, 0, usual.reference)
    else:
        pane_range_between(
            windows, windows.empty, usual.reference[0], usual.reference[1], of="The reference's "
        )


def application(store: Store, usual: Query, token: str | None, title: str | None = None) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = intake.LARGEST_BODY
    app.before_request(partial(guards.admit, token))
    app.after_request(guards.sealed)
    app.add_url_rule("/predictions", "predictions", partial(intake.post_predictions, store), methods=["POST"])
    app.add_url_rule("/labels", "labels", partial(intake.post_labels, store), methods=["POST"])

    @app.get("/")
    def page() -> tuple[str, int]:
        return dashboard(store, usual, request.args.to_dict(), request.host_url, title)

    @app.get("/report")
    def report() -> Response:
        results = monitor_results(store, query_of(store, usual, request.args.to_dict()))
        return Response(replace(results, wording=for_clients).to_json(), mimetype="application/json")

    @app.get("/metrics")
    def metrics() -> Response:
        collector: Any = Metrics(store, usual, request.args.getlist("name[]"))
        return Response(generate_latest(collector), content_type=CONTENT_TYPE_LATEST)

    @app.get("/health")
    def health() -> tuple[dict[str, str], int]:
        try:
            with store.database.reading():
                return {"status": "ok"}, 200
        except Error:  # It needs no token, so it gives no reason.
            return {"status": "failing"}, 503

    @app.errorhandler(HTTPException)
    def refused(error: HTTPException) -> Any:
        too_large = f"The body is over {intake.LARGEST_BODY // 10**6} MB.\nSend smaller batches."
        headers = [own for own in error.get_headers() if own[0] != "Content-Type"]
        return {"error": too_large if error.code == 413 else error.description}, error.code, headers

    for kind, status in ((InputError, 400), (StoreError, 503), (FormatError, 500)):
        app.register_error_handler(
            kind, partial(lambda code, error: ({"error": for_clients(message_of(error))}, code), status)
        )
    return app


def serve(app: Flask, host: str, port: int, announce: Callable[[int], None]) -> None:
    # Bodies a little too large get our own message. It takes in no more than this of any.
    server = waitress.create_server(
        app, host=host, port=port, threads=8, max_request_body_size=2 * intake.LARGEST_BODY
    )
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    announce(
        int(server.effective_port if hasattr(server, "effective_port") else server.effective_listen[0][1])
    )
    server.run()


def tend(store: Store, usual: Query, title: str | None, age: float | None) -> None:
    """Settles now and then. It also draws the first page at once, so that its visitor need not wait."""
    is_warm = False
    while True:
        try:
            settling.settle(
                store,
                None if age is None else times.ticks_ago(age),
                settling.SettlePolicy(busy_since=times.now() - QUIET_FOR),
            )
            is_warm = is_warm or bool(dashboard(store, usual, {}, "", title))
        except Exception as error:  # It must outlive any one failure.
            _LOG.error("Could not settle. %s", error, exc_info=not isinstance(error, Error))
        time.sleep(SETTLE_EVERY)
