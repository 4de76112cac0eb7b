"""The incidents over HTTP: as JSON for programs, and at the top of the dashboard for people."""

from urllib.parse import urlencode

from flask import Response, abort, request

from streameval._formatting import strict_json
from streameval._text import show
from streameval.errors import InputError, message_of
from streameval.inputs import times
from streameval.monitoring.alerts import records
from streameval.monitoring.alerts.incident import Incident, json_ready_incident, minute_text
from streameval.monitoring.service import guards
from streameval.monitoring.service.background import Service
from streameval.monitoring.service.dashboard import Page, page_facts, slice_url
from streameval.monitoring.service.wording import for_clients
from streameval.monitoring.store.incidents import IS_OPEN
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.schema import END_OF_TIME
from streameval.monitoring.store.store import Store
from streameval.monitoring.store.versions import version_numbers
from streameval.output.document import Document
from streameval.output.html import to_html

_RESOLVED_SINCE = {"all": -END_OF_TIME, "open": END_OF_TIME}  # By the parameter `state`.


def get_incidents(store: Store) -> Response:
    """Respond with all the incidents, or with the open ones, and the time of the last check."""
    if unknown := [name for name in request.args if name != "state"]:
        raise InputError(f"There is no parameter {show(unknown[0])}.\nUse state.")
    if (state := request.args.get("state") or "all") not in _RESOLVED_SINCE:
        raise InputError(f"state is {show(state)}.\nPass open or all.")
    with store.database.reading() as session:
        layout, tick = store.layout_in(session), records.last_check(session)
    incidents = records.read_incidents(store, _RESOLVED_SINCE[state])
    last_check = None if tick is None else layout.grid.to_datetime(tick).isoformat()
    return _as_json({"incidents": [*map(json_ready_incident, incidents)], "last_check": last_check})


def post_acknowledgement(store: Store, incident_id: int) -> Response:
    """Acknowledge an incident for a program, and respond with it."""
    if request.mimetype and not request.is_json:  # Any form has another type, even if it sends no Origin.
        abort(415, "Send no body.")
    return _as_json(json_ready_incident(_acknowledge(store, incident_id)))


def post_form(store: Store, form_secret: str) -> Response:
    """Acknowledge an incident for the dashboard's button, and go back to the view that it was in."""
    guards.require_our_form(form_secret)
    _acknowledge(store, int(request.form["id"]))
    return Response(status=303, headers={"Location": f"./{_query_string()}"})


def _acknowledge(store: Store, incident_id: int) -> Incident:
    try:
        return records.acknowledge(store, incident_id)
    except InputError as error:
        abort(404, message_of(error))


def _as_json(value: object) -> Response:
    return Response(strict_json(value), mimetype="application/json")


def _query_string() -> str:
    return f"?{urlencode(request.args.to_dict(), errors='replace')}" if request.args else ""


def live_part(service: Service, page: Page, form_secret: str) -> str:
    """Return the HTML at the top of a page: the open incidents, and whatever is out of date or failing."""
    with service.store.database.reading() as session:
        layout, is_current = service.store.layout_in(session), page_facts(session) == page.facts
        incidents = records.select_incidents(session, layout, IS_OPEN)
        last_check, version_count = records.last_check(session), len(version_numbers(session))
    incidents.sort(key=lambda incident: (incident.acknowledged is not None, -incident.id))
    items = [
        {
            "incident": incident,
            "opened": minute_text(incident.opened),
            "acknowledged": incident.acknowledged and minute_text(incident.acknowledged),
            "version": incident.model_version if version_count > 1 else None,
            "view": _view_of(incident, layout),
            "signature": guards.form_signature(form_secret, incident.id),
        }
        for incident in incidents
    ]
    window = times.length_text(times.parse_length("window", service.defaults.window))
    return to_html(
        Document(""),
        for_clients,
        "live.html",
        items=items,
        has_rows=layout.takes_ids,
        form_action=f".{guards.FORM_PATH}{_query_string()}",
        last_check=minute_text(layout.grid.to_datetime(last_check)) if last_check and version_count else None,
        failing_steps=service.worker.failing_steps(),
        drawn=None if is_current else minute_text(layout.grid.to_datetime(page.drawn)),
        newest_url=_query_string() or f"?{urlencode({'window': window})}",
    )


def _view_of(incident: Incident, layout: Layout) -> str | None:
    """Return the query of an incident's version and slice from its first window on, or None for a feed's."""
    if incident.model_version is None:
        return None
    first_pane = layout.grid.index(layout.tick("start", incident.start))
    view = {
        "from": layout.grid.start_datetime(first_pane).isoformat(),
        "model_version": incident.model_version,
    }
    return slice_url(view, (incident.column, incident.value))
