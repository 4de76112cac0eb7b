"""The live page. All that it shows follows from its address, so the address can be shared."""

import json
import shlex
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import urlencode

from streameval._text import join_with_and, show
from streameval.errors import InputError, message_of
from streameval.inputs import times
from streameval.inputs.slices import SliceKey, component_slices, with_crossed_slices
from streameval.monitoring.report import Query, monitor_results
from streameval.monitoring.service.wording import for_clients
from streameval.monitoring.store import queries
from streameval.monitoring.store.store import Store
from streameval.monitoring.store.validation import slice_value_text
from streameval.output.compose import to_document
from streameval.output.document import Document, Statement
from streameval.output.html import to_html
from streameval.registry.metrics import describe
from streameval.statistics.findings.finding import slice_titles
from streameval.statistics.findings.variance import keys_to_test

_BY = "by."
_FRESH_FOR = 300  # Seconds. With no new rows, a page still changes when a window closes.
_WINDOWS = {"1h": "An hour", "6h": "Six hours", "1d": "A day", "7d": "A week", "1mo": "A month"}
_DRAWING = threading.Lock()  # matplotlib's styles are global, and a page that waits may find its work done.


def query_of(store: Store, usual: Query, given: Mapping[str, str]) -> Query:
    layout = store.layout
    known = ["from", "to", "window", "key", *(_BY + own for own in layout.by)]
    for name in given.keys() - {*known}:
        raise InputError(f"There is no parameter {show(name)}.\nUse {join_with_and(known)}.")
    by = [
        (name.removeprefix(_BY), slice_value_text(own)) for name, own in given.items() if name.startswith(_BY)
    ]
    if len(by) > 1 + layout.cross:
        raise InputError(f"No slice of this monitor has {len(by)} columns.\nName fewer.")
    return replace(
        usual,
        start=_time(given.get("from")),
        end=_time(given.get("to")),
        window=times.length_text(times.parse_length("window", given.get("window") or usual.window)),
        key=given.get("key") or usual.key,
        slice=with_crossed_slices(by)[-1] if by else None,
        tested_window=usual.window,
    )


def _time(text: str | None) -> Any:
    try:
        return float(text or "")
    except ValueError:
        return text or None


def dashboard(
    store: Store, usual: Query, given: Mapping[str, str], origin: str, title: str | None
) -> tuple[str, int]:
    with _DRAWING:
        with store.database.reading() as session:
            commits, is_empty = session.get_fact("commits"), session.scalar("SELECT 1 FROM panes") is None
        return store.cached(
            ("page", *given.items(), origin * is_empty),
            (commits, times.now() // _FRESH_FOR),
            lambda: _page(store, usual, given, _examples(store, origin) if is_empty else [], title),
            lambda own: len(own[0]),
        )


def _page(
    store: Store, usual: Query, given: Mapping[str, str], examples: list[str], title: str | None
) -> tuple[str, int]:
    """`examples` are for a monitor that is empty."""
    kept = {name: own for name, own in given.items() if own and not name.startswith(_BY)}

    def address(key: SliceKey) -> str:
        by = {} if key[0] is None else {_BY + column: value or "" for column, value in component_slices(key)}
        return "?" + urlencode(kept | by, errors="replace")

    name, page, status, query = store.database.path.name, Document("Monitor"), 200, usual
    try:
        query = query_of(store, usual, given)
        if not examples:
            results = monitor_results(store, replace(query, is_recent=True))
            page = to_document(replace(results, wording=for_clients), for_page=True, link=address)
    except InputError as error:
        page, status = replace(page, statements=[Statement(message_of(error).replace("\n", " "), "bad")]), 400
    page = replace(page, title=slice_titles([query.slice])[0] if query.slice else title or page.title)
    values = {
        "back": query.slice and address((None, None)),
        "form": _form(store, query, given),
    }
    return to_html(
        page, for_clients, "dashboard.html", tab=f"{page.title}: {name}", examples=examples, **values
    ), status


def _form(store: Store, query: Query, given: Mapping[str, str]) -> dict[str, Any]:
    window = times.length_text(times.parse_length("window", query.window))
    windows = [own for own in _WINDOWS | {window: window} if own == window or _fits(store, own)]
    keys = [(own, describe(own).title) for own in keys_to_test(store.layout.spec)]
    start, end = given.get("from", ""), given.get("to", "")
    return {
        "start": start,
        "end": end,
        "kind": "date"
        if {len(start), len(end)} <= {0, 10} and (start + end).count("-") == len(start + end) / 5
        else "text",
        "menus": [
            ("window", "Window", window, [(own, _WINDOWS.get(own, own)) for own in windows]),
            ("key", "Metric", query.key or queries.default_key(store.layout), keys),
        ],
        "hidden": [own for own in given.items() if own[0].startswith(_BY)],
    }


def _fits(store: Store, window: str) -> bool:
    with suppress(InputError):
        return not store.by_window(window, []) and times.max_seconds(
            times.parse_length("window", window)
        ) >= times.max_seconds(store.layout.step)
    return False


def _examples(store: Store, origin: str) -> list[str]:
    layout, now = store.layout, round(times.now())
    label, score = layout.reader.schema.example if layout.takes_ids else (1, 0.5)
    by = {"by": dict.fromkeys(layout.by, "some value")} if layout.by else {}
    bodies = {
        "predictions": {"scores": [score], "time": now, **by},
        "labels": {"labels": [label], "time": now},
    }
    headers = '-H "Authorization: Bearer $STREAMEVAL_TOKEN" -H "Content-Type: application/json"'
    curls = [
        f"curl {shlex.quote(origin + route)} {headers} -d {shlex.quote(json.dumps({'ids': ['a1'], **body}))}"
        for route, body in bodies.items()
    ]
    ingest = ["streameval", "monitor", "ingest", store.database.path.name, "rows.csv"]
    return [*curls, f"{shlex.join(ingest)} --label y --score p --time ts"]
