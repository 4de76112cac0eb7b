"""The incidents over HTTP: listing them as JSON, and acknowledging one for a program or for the dashboard."""

from flask import Response, abort, request

from streameval._formatting import strict_json
from streameval._text import show
from streameval.errors import InputError, message_of
from streameval.monitoring.alerts import records
from streameval.monitoring.alerts.incident import Incident, json_ready_incident
from streameval.monitoring.service import guards
from streameval.monitoring.service.dashboard.address import OVERVIEW, PATHS, Address
from streameval.monitoring.store.schema import END_OF_TIME
from streameval.monitoring.store.store import Store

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
    view = request.form.get("view", OVERVIEW)
    address = Address.of(view if view in PATHS else OVERVIEW, request.args.to_dict())
    return Response(status=303, headers={"Location": str(address)})


def _acknowledge(store: Store, incident_id: int) -> Incident:
    try:
        return records.acknowledge(store, incident_id)
    except InputError as error:
        abort(404, message_of(error))


def _as_json(value: object) -> Response:
    return Response(strict_json(value), mimetype="application/json")
