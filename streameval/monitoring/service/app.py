"""The service's routes. A request's parameters override the query that the command's options give."""

import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from streameval._extras import needs_extra

with needs_extra("serve"):
    from flask import Flask, Response, request
    from flask.typing import ResponseReturnValue
    from prometheus_client import CONTENT_TYPE_LATEST
    from werkzeug.exceptions import HTTPException, ServiceUnavailable

    from streameval.monitoring.service import guards, incidents, intake, rows
    from streameval.monitoring.service.background import Service
    from streameval.monitoring.service.dashboard import parse_query
    from streameval.monitoring.service.server import THREADS
    from streameval.monitoring.service.wording import for_clients
    from streameval.monitoring.service.worker import OVERDUE_SECONDS

from streameval.errors import Error, FormatError, InputError, StoreError, message_of
from streameval.monitoring.report import monitor_results

__all__ = ["Service", "application"]

_MAX_SLOW_REQUESTS = THREADS // 2  # The other threads stay free for rows, scrapes and the prepared page.


def application(service: Service, token: str | None) -> Flask:
    """Return the Flask app of a monitor. Without a `token`, it answers only to loopback host names."""
    store, form_secret = service.store, token or secrets.token_hex(24)
    slow_request = partial(_slow_request, threading.Semaphore(_MAX_SLOW_REQUESTS))
    app = Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = intake.MAX_BODY_BYTES
    app.before_request(partial(guards.authorize, token))
    app.after_request(guards.add_security_headers)
    for method, rule, view in (
        ("POST", "/predictions", partial(intake.post_predictions, store)),
        ("POST", "/labels", partial(intake.post_labels, store)),
        ("GET", "/incidents", partial(incidents.get_incidents, store)),
        ("POST", "/incidents/<int:incident_id>/acknowledge", partial(incidents.post_acknowledgement, store)),
        ("POST", guards.FORM_PATH, partial(incidents.post_form, store, form_secret)),
    ):
        app.add_url_rule(rule, rule, view, methods=[method])

    @app.get("/")
    def dashboard() -> ResponseReturnValue:
        is_prepared = not request.args and "page" not in service.worker.overdue_steps()
        if is_prepared and not service.dashboard.has_tried.is_set():
            with slow_request():  # Drawing it here too would read every row twice, and slow both down.
                service.dashboard.has_tried.wait(OVERDUE_SECONDS)
        page = service.dashboard.prepared
        if page is None or not is_prepared:
            with slow_request():
                page = service.dashboard.page(request.args.to_dict(), request.host_url)
        return page.with_live_part(incidents.live_part(service, page, form_secret)), page.status

    @app.get("/report")
    @slow_request()
    def report() -> Response:
        query = parse_query(store.current_layout(), service.defaults, request.args.to_dict())
        text = replace(monitor_results(store, query), wording=for_clients).to_json()
        return Response(text, mimetype="application/json")

    @app.get("/rows")
    @slow_request()
    def worst_rows() -> Response:
        return Response(rows.read_rows(store, request.args.to_dict()).to_json(), mimetype="application/json")

    @app.get("/rows.html")
    @slow_request()
    def worst_rows_page() -> str:
        return rows.rows_page(store, request.args.to_dict())

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(service.scrape(request.args.getlist("name[]")), content_type=CONTENT_TYPE_LATEST)

    @app.get("/health")
    def health() -> ResponseReturnValue:
        try:
            with store.database.reading():
                # A replica whose worker is stuck still takes rows, so a load balancer should keep it.
                return {"status": "degraded" if service.worker.overdue_steps() else "ok"}, 200
        except Error:  # This route needs no token, so it gives no reason.
            return {"status": "failing"}, 503

    app.register_error_handler(HTTPException, _http_error_as_json)
    for error_type, status in ((InputError, 400), (StoreError, 503), (FormatError, 500)):
        app.register_error_handler(error_type, partial(_library_error_as_json, status))
    return app


@contextmanager
def _slow_request(room: threading.Semaphore) -> Iterator[None]:
    """Take a place among the requests that may be slow, or refuse the request if there is none."""
    if not room.acquire(blocking=False):
        problem = f"The service is working on {_MAX_SLOW_REQUESTS} pages and reports already."
        raise ServiceUnavailable(f"{problem}\nTry again in a few seconds.", retry_after=5)
    try:
        yield
    finally:
        room.release()


def _http_error_as_json(error: HTTPException) -> ResponseReturnValue:
    too_large = f"The body is over {intake.MAX_BODY_BYTES // 10**6} MB.\nSend smaller batches."
    headers = [(name, value) for name, value in error.get_headers() if name != "Content-Type"]
    return {"error": too_large if error.code == 413 else error.description}, error.code or 500, headers


def _library_error_as_json(status: int, error: Error) -> ResponseReturnValue:
    return {"error": for_clients(message_of(error))}, status
