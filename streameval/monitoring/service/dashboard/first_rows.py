"""The shell commands that an empty monitor's page shows. Each works as it is pasted, and has no secret."""

import json
import shlex
from collections.abc import Iterator
from typing import Any, NamedTuple

from streameval._passwords import hide_passwords
from streameval.core.user_adapter import schema_of
from streameval.inputs import times
from streameval.inputs.schema import Role
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.store import Store

# The example has a version of its own, so that deleting it leaves the monitor as new.
_VERSION, _POSTED_ID, _INGESTED_ID, _FILE = "example", "example-1", "example-2", "streameval-example.jsonl"
_OPTIONS = {
    "y_true": "label",
    "y_score": "score",
    "y_pred": "prediction",
    "values": "value",
    "query_id": "query",
}
# If the variable is not set, curl asks for the password.
_CREDENTIALS = '--user "token${STREAMEVAL_TOKEN:+:$STREAMEVAL_TOKEN}"'


class Step(NamedTuple):
    """A few sentences, and the commands that they introduce."""

    text: str
    commands: list[str]


def first_steps(store: Store, base_url: str, *, needs_token: bool) -> list[Step]:
    """Return the ways to add a first row to the monitor that is served at `base_url`, and to remove it."""
    layout, steps = store.current_layout(), []
    database, now = shlex.quote(store.database.short_location), round(times.now())
    if layout.takes_ids:
        text = "Send a prediction over HTTP, and later its label."
        if needs_token:
            text += " Unless STREAMEVAL_TOKEN is set, curl asks for a password, which is the service's token."
        steps.append(Step(text, list(_posts(layout, base_url, now, needs_token))))
    if (example := _example_row(layout)) is not None:
        text = "Read a file into it. This writes a file of one row first."
        if hide_passwords(store.database.location) != store.database.location:
            text += " The database's password is not shown, so set PGPASSWORD to it."
        steps.append(Step(text, _ingest(layout, database, example, now)))
    if not steps:
        return [
            Step("Add rows from Python: fill a copy of monitor.template, and pass it to monitor.add.", [])
        ]
    deletions = [f"--ids {_POSTED_ID} {_INGESTED_ID}"] if layout.takes_ids else []
    commands = [
        f"streameval monitor delete {database} {rows}" for rows in (*deletions, f"--model-version {_VERSION}")
    ]
    return [*steps, Step("Keep this page open, and remove the examples before real rows come.", commands)]


def _posts(layout: Layout, base_url: str, now: int, needs_token: bool) -> Iterator[str]:
    label, score = layout.reader.schema.example
    more: dict[str, object] = {"by": dict.fromkeys(layout.by, "example")} if layout.by else {}
    if "unit" in layout.reading.get("columns", ()):  # Either every row has a unit, or none has.
        more["units"] = ["example"]
    bodies = {
        "predictions": {
            "ids": [_POSTED_ID],
            "scores": [score],
            "time": now,
            **more,
            "model_version": _VERSION,
        },
        "labels": {"ids": [_POSTED_ID], "labels": [label], "time": now},
    }
    options = '-H "Content-Type: application/json"' + (f" {_CREDENTIALS}" if needs_token else "")
    for route, body in bodies.items():
        yield f"curl {shlex.quote(base_url + route)} {options} -d {shlex.quote(json.dumps(body))}"


def _example_row(layout: Layout) -> dict[str, Any] | None:
    """Return a valid value for each option that names a column, or None if files cannot feed the model."""
    schema = schema_of(layout.spec.evaluator)
    names = [name for name, argument in schema.arguments.items() if argument.required or name == "query_id"]
    if not names or not set(names) <= _OPTIONS.keys():
        return None
    row: dict[str, Any] = {name: 0.5 if schema.role(name) is Role.SCORE else 1 for name in names}
    if schema.takes_tag_lists:
        row = dict.fromkeys(names, ("O", "O"))
    row |= zip(names, schema.example, strict=False)
    if layout.reading.get("predicts_labels"):
        row = dict.fromkeys(["y_true", "y_pred"], row["y_true"])
    return {_OPTIONS[name]: value for name, value in row.items()}


def _ingest(layout: Layout, database: str, example: dict[str, Any], now: int) -> list[str]:
    """Return the commands that write one row to a file, in any columns that `init` named, and ingest it."""
    named, ranges = dict(layout.reading.get("columns", {})), layout.reading.get("ranges", {})
    if "scores" in named:
        named["score"] = named.pop("scores")
    values = example | {"time": now, "label_time": now, "id": _INGESTED_ID, "weight": 1, "unit": "example"}
    if "confidence" in named:
        values |= {"prediction": example["label"], "confidence": values.pop("score")}
    elif layout.is_regression and "score" in named:
        values["score"] = values.pop("prediction")
    if one_hot := layout.reading.get("one_hot"):
        values["label"] = [1] + [0] * (len(one_hot) - 1)
    row: dict[str, Any] = {column: 0 if column in ranges else "example" for column in layout.by}
    flags, classes = [], schema_of(layout.spec.evaluator).columns
    for option, value in values.items():
        if option not in named and option not in (*example, "time"):
            continue
        columns = named.get(option, option)
        if layout.spec.models and option not in (*named, "label", "query", "time"):
            columns = layout.spec.models
        columns = [columns] if isinstance(columns, str) else list(columns)
        if isinstance(value, list) and len(columns) == len(value) and not layout.spec.models:
            row |= zip(columns, value, strict=True)
        elif isinstance(value, list) and option != "score" and layout.reading.get("label_separator"):
            row |= dict.fromkeys(columns, str(classes[0]))
        else:
            row |= dict.fromkeys(columns, value)
        flags += [f"--{option.replace('_', '-')}", *columns]
    return [
        f"printf '%s\\n' {shlex.quote(json.dumps(row))} > {_FILE}",
        f"streameval monitor ingest {database} {_FILE} --model-version {_VERSION} {shlex.join(flags)}",
    ]
