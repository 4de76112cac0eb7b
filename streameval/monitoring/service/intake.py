"""From the body of a POST to a commit. A refusal names the field and the row."""

import json
from collections.abc import Callable
from typing import Any

from flask import abort, request

from streameval._text import join_with_and, show
from streameval.errors import InputError, fault_of
from streameval.monitoring.service.wording import for_clients
from streameval.monitoring.store.monitor import add_labels, add_predictions, late_notes
from streameval.monitoring.store.store import Store

LARGEST_BODY = 16_000_000
# Each field's argument, in the order of the call.
_PREDICTIONS = {
    "ids": "ids",
    "scores": "y_score",
    "time": "time",
    "by": "by",
    "weights": "sample_weight",
    "units": "unit",
}
_LABELS = {"ids": "ids", "labels": "y_true", "time": "time"}
Answer = tuple[dict[str, Any], int]


def post_predictions(store: Store) -> Answer:
    return _posted(store, add_predictions, _PREDICTIONS, required=3)


def post_labels(store: Store) -> Answer:
    return _posted(store, add_labels, _LABELS, required=2)


def _posted(
    store: Store, add: Callable[..., dict[str, int]], fields: dict[str, str], required: int
) -> Answer:
    body = _body()
    for name in body.keys() - fields.keys():
        return _refusal(f"There is no field {show(name)}.\nSend {join_with_and(list(fields))}.", name)
    for name in (own for own in list(fields)[:required] if body.get(own) is None):
        return _refusal(
            f"The body lacks {name}.\nSend at least {join_with_and(list(fields)[:required])}.", name
        )
    try:
        tallies = add(store, *map(body.get, fields))
    except InputError as error:
        names = {argument: name for name, argument in fields.items()}
        if (fault := fault_of(error)) is None or (field := names.get(fault.argument)) is None:
            renamed = [
                f"{argument} is {name}"
                for argument, name in names.items()
                if argument != name and name in body
            ]
            return _refusal(f"{error}\nIn the body, {join_with_and(renamed)}.")
        place = "".join(f"[{own!r}]" for own in (fault.key, *fault.position) if own not in (None, ":"))
        return _refusal(for_clients(fault.to_message(field + place)), field, *fault.position[:1])
    return {**tallies, "notes": late_notes(tallies)}, 200


def _body() -> dict[str, Any]:
    if not request.is_json:  # A form on another site can send any other type.
        abort(415, "Send JSON, with the header Content-Type: application/json.")
    try:
        body = json.loads(request.get_data())
    except (ValueError, RecursionError) as error:
        abort(400, f"The body is not JSON ({error}).")
    if not isinstance(body, dict):
        abort(400, 'The body must be one object of columns, such as {"ids": [...], "labels": [...]}.')
    return body


def _refusal(message: str, field: str | None = None, row: int | str | None = None) -> Answer:
    return {"error": message, "field": field, "row": row if isinstance(row, int) else None}, 400
