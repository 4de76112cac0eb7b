"""Adds the rows in the JSON body of a POST to the monitor. An error names the field and the row."""

import json
from collections.abc import Callable
from typing import Any, TypeAlias

from flask import abort, request

from streameval._text import join_with_and, show
from streameval.errors import ConflictError, InputError, fault_of, message_of
from streameval.monitoring.monitor import add_labels, add_predictions, late_notes
from streameval.monitoring.service.wording import for_clients
from streameval.monitoring.store.store import Store
from streameval.monitoring.store.versions import version_name
from streameval.monitoring.store.writing import checked_on_conflict

MAX_BODY_BYTES = 16_000_000
# The fields of each body, with the argument that each one fills, in the order of the arguments.
_PREDICTION_FIELDS = {
    "ids": "ids",
    "scores": "y_score",
    "time": "time",
    "by": "by",
    "weights": "sample_weight",
    "units": "unit",
    "model_version": "model_version",
    "on_conflict": "on_conflict",
}
_LABEL_FIELDS = {"ids": "ids", "labels": "y_true", "time": "time", "on_conflict": "on_conflict"}
# These fields hold one value for the whole batch, so their errors carry no `Fault` to name them.
_SETTING_CHECKS = {"model_version": version_name, "on_conflict": checked_on_conflict}

_Response: TypeAlias = tuple[dict[str, object], int]  # The JSON and the HTTP status.


def post_predictions(store: Store) -> _Response:
    return _add_rows(store, add_predictions, _PREDICTION_FIELDS, required=["ids", "scores", "time"])


def post_labels(store: Store) -> _Response:
    return _add_rows(store, add_labels, _LABEL_FIELDS, required=["ids", "labels"])


def _add_rows(
    store: Store, add: Callable[..., dict[str, int]], fields: dict[str, str], required: list[str]
) -> _Response:
    """Call `add` with the fields of the request's body, and respond with its counts once they are stored."""
    body = _json_body()
    if unknown := [name for name in body if name not in fields]:
        name = unknown[0]
        return _bad_request(f"There is no field {show(name)}.\nSend {join_with_and(list(fields))}.", name)
    if missing := [name for name in required if body.get(name) is None]:
        name = missing[0]
        return _bad_request(f"The body lacks {name}.\nSend at least {join_with_and(required)}.", name)
    if body.get("on_conflict") is None:
        body["on_conflict"] = "raise"
    for name, check in _SETTING_CHECKS.items():
        try:
            check(body.get(name))
        except InputError as error:
            return _bad_request(str(error), name)
    try:
        counts = add(store, *map(body.get, fields))
    except InputError as error:
        answer, status = _restate(error, {argument: name for name, argument in fields.items()}, body)
        return answer, 409 if isinstance(error, ConflictError) else status
    return {**counts, "notes": late_notes(counts)}, 200


def _restate(error: InputError, field_by_argument: dict[str, str], body: dict[str, Any]) -> _Response:
    """Return the response to an error that names Python arguments, in terms of the body's fields."""
    if (fault := fault_of(error)) is None or (field := field_by_argument.get(fault.argument)) is None:
        renamed = [
            f"{argument} is {name}"
            for argument, name in field_by_argument.items()
            if argument != name and name in body
        ]
        return _bad_request(f"{for_clients(message_of(error))}\nIn the body, {join_with_and(renamed)}.")
    indexes = "".join(f"[{index!r}]" for index in (fault.key, *fault.position) if index not in (None, ":"))
    return _bad_request(for_clients(fault.to_message(field + indexes)), field, *fault.position[:1])


def _json_body() -> dict[str, Any]:
    if not request.is_json:  # A form on another site can send any other type.
        abort(415, "Send JSON, with the header Content-Type: application/json.")
    try:
        body = json.loads(request.get_data())
    except (ValueError, RecursionError) as error:
        abort(400, f"The body is not JSON ({error}).")
    if not isinstance(body, dict):
        abort(400, 'The body must be one object of columns, such as {"ids": [...], "labels": [...]}.')
    return body


def _bad_request(message: str, field: str | None = None, row: int | str | None = None) -> _Response:
    return {"error": message, "field": field, "row": row if isinstance(row, int) else None}, 400
