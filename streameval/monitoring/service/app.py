"""The service's routes. A request's parameters override the query that the command's options give."""

import secrets
from dataclasses import replace
from functools import partial

from streameval._extras import needs_extra

with needs_extra("serve"):
    from flask import Flask, Response, request
    from flask.typing import ResponseReturnValue
    from prometheus_client import CONTENT_TYPE_LATEST
    from werkzeug.exceptions import HTTPException

    from streameval.monitoring.service import guards, incidents, intake, parameters
    from streameval.monitoring.service.background import Service
    from streameval.monitoring.service.dashboard import assets, pages
    from streameval.monitoring.service.dashboard.address import PATHS
    from streameval.monitoring.service.wording import for_clients

from streameval.errors import Error, FormatError, InputError, StoreError, message_of
from streameval.monitoring.report import monitor_results

__all__ = ["Service", "application"]


def application(service: Service, token: str | None) -> Flask:
    """Return the Flask app of a monitor. Without a `token`, it answers only to loopback host names."""
    store, form_secret = service.store, token or secrets.token_hex(24)
    slow_request, get_view = (
        service.figures.slow_requests.taken,
        partial(pages.get_view, service, form_secret),
    )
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
    for path in PATHS:
        app.add_url_rule(f"/{path}", f"/{path}", partial(get_view, token is not None, path))
    app.add_url_rule(f"/{assets.FOLDER}/<name>", view_func=assets.get_asset)

    @app.get("/report")
    @slow_request()
    def report() -> Response:
        layout, given = store.current_layout(), request.args.to_dict()
        parameters.refuse_unknown(layout, given, parameters.OF_REPORTS)
        query = parameters.parse_query(layout, service.defaults, given)
        text = replace(monitor_results(store, query), wording=for_clients).to_json()
        return Response(text, mimetype="application/json")

    @app.get("/rows")
    @slow_request()
    def worst_rows() -> Response:
        parameters.refuse_unknown(store.current_layout(), given := request.args.to_dict(), parameters.OF_ROWS)
        return Response(parameters.read_rows(store, given).to_json(), mimetype="application/json")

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


def _http_error_as_json(error: HTTPException) -> ResponseReturnValue:
    too_large = f"The body is over {intake.MAX_BODY_BYTES // 10**6} MB.\nSend smaller batches."
    headers = [(name, value) for name, value in error.get_headers() if name != "Content-Type"]
    return {"error": too_large if error.code == 413 else error.description}, error.code or 500, headers


def _library_error_as_json(status: int, error: Error) -> ResponseReturnValue:
    return {"error": for_clients(message_of(error))}, status
