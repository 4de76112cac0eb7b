"""The dashboard, and the URL parameters that choose what it shows. Any view can be shared by its URL."""

import json
import re
import shlex
import threading
from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple
from urllib.parse import urlencode
from weakref import WeakValueDictionary

from streameval._text import join_with_and, show
from streameval.errors import InputError, message_of
from streameval.inputs import times
from streameval.inputs.slices import SliceKey, component_slices, with_crossed_slices
from streameval.monitoring.report import Query, monitor_results
from streameval.monitoring.service.wording import for_clients
from streameval.monitoring.store import queries
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.panes import by_window
from streameval.monitoring.store.store import Store
from streameval.monitoring.store.validation import slice_value_text
from streameval.monitoring.store.versions import version_numbers
from streameval.output.compose import to_document
from streameval.output.document import Document, Statement
from streameval.output.html import to_html
from streameval.registry.metrics import describe
from streameval.slicing.timeline import ALL_ROWS
from streameval.statistics.findings.finding import slice_titles
from streameval.statistics.findings.variance import keys_to_test

_SLICE_PREFIX = "by."  # The parameter by.country=NZ chooses a slice.
_MAX_PAGE_AGE_SECONDS = 300  # Even with no new rows, a page changes when a window closes.
_WINDOW_TITLES = {"1h": "An hour", "6h": "Six hours", "1d": "A day", "7d": "A week", "1mo": "A month"}
# Where dashboard.html takes what is never cached. Users' text cannot spell it, since "<" is escaped there.
_LIVE_PART = "<!-- live -->"


class Page(NamedTuple):
    """A drawn view of the monitor."""

    html: str
    status: int  # That of HTTP.
    facts: dict[str, object]  # The monitor's facts before it was drawn.
    drawn: int  # The tick at which those were read.

    def with_live_part(self, html: str) -> str:
        """Return the whole page, with this at its top."""
        return self.html.replace(_LIVE_PART, html, 1)


def page_facts(session: Session) -> dict[str, object]:
    """Return values that change whenever a page may have.

    They have the clock, which moves with any stored row, and the counts of the rows that were not stored.
    """
    return {name: value for name, value in session.facts.items() if name != "last_check"}


class Dashboard:
    """Draws the views of a monitor, and caches each until the monitor changes. Threads may share it.

    Attributes:
        prepared: The view with no parameters, as `prepare` last drew it. It is None if there were no rows.
        has_tried: It is set once `prepare` has run, whether or not that succeeded.
    """

    def __init__(self, store: Store, defaults: Query, title: str | None) -> None:
        self._store, self._defaults, self._title = store, defaults, title
        self._locks: WeakValueDictionary[Hashable, threading.Lock] = WeakValueDictionary()
        self._locks_lock = threading.Lock()
        self.prepared: Page | None = None
        self.has_tried = threading.Event()

    def prepare(self) -> None:
        """Draw the view with no parameters, so that no request has to."""
        try:
            with self._store.database.reading() as session:
                has_rows = bool(version_numbers(session))
            self.prepared = self.page({}, "") if has_rows else None
        finally:
            self.has_tried.set()

    def page(self, parameters: Mapping[str, str], base_url: str) -> Page:
        """Return a view of the monitor as it is now. An empty one shows how to post rows to `base_url`."""
        store, view = self._store, tuple(parameters.items())
        with self._locks_lock:
            lock = self._locks.setdefault(view, threading.Lock())
        with lock:  # A request for a view that is being drawn waits, and may then find it in the cache.
            with store.database.reading() as session:
                facts, is_empty, now = page_facts(session), not version_numbers(session), times.ticks_ago(0)
            examples = _example_commands(store, base_url) if is_empty else []
            return store.results.get(
                key=("page", view, base_url if is_empty else ""),
                stamp=(facts, times.now() // _MAX_PAGE_AGE_SECONDS),
                compute=lambda: Page(
                    *_render(store, self._defaults, parameters, examples, self._title), facts, now
                ),
                nbytes_of=lambda page: len(page.html),
            )


def parse_query(layout: Layout, defaults: Query, parameters: Mapping[str, str]) -> Query:
    """Return the query that a URL's parameters ask for. An empty parameter leaves the default."""
    slices = list(parse_slice(layout, parameters, ["from", "to", "window", "key", "model_version"]).items())
    if len(slices) > (2 if layout.cross else 1):
        raise InputError(f"No slice of this monitor has {len(slices)} columns.\nName fewer.")
    return replace(
        defaults,
        start=seconds_or_text(parameters.get("from", "")),
        end=seconds_or_text(parameters.get("to", "")),
        window=times.length_text(times.parse_length("window", parameters.get("window") or defaults.window)),
        key=parameters.get("key") or defaults.key,
        model_version=parameters.get("model_version") or defaults.model_version,
        slice=with_crossed_slices(slices)[-1] if slices else None,
        fallback_window=defaults.window,
    )


def parse_slice(layout: Layout, parameters: Mapping[str, str], others: list[str]) -> dict[str, str | None]:
    """Return the value that a URL gives each column. Raise if it has any parameter but those and `others`."""
    allowed = [*others, *(_SLICE_PREFIX + column for column in layout.by)]
    if unknown := [name for name in parameters if name not in allowed]:
        raise InputError(f"There is no parameter {show(unknown[0])}.\nUse {join_with_and(allowed)}.")
    return {
        name.removeprefix(_SLICE_PREFIX): slice_value_text(value)
        for name, value in parameters.items()
        if name.startswith(_SLICE_PREFIX)
    }


def seconds_or_text(time: str) -> float | str | None:
    """Return a URL's parameter as a time that the monitor takes, or None if it is empty."""
    try:
        return float(time)
    except ValueError:
        return time or None


def _render(
    store: Store, defaults: Query, parameters: Mapping[str, str], examples: list[str], title: str | None
) -> tuple[str, int]:
    """Return the HTML and the status. A monitor with no rows shows `examples` in place of results."""
    link = partial(slice_url, parameters)
    document, status, query = Document("Monitor"), 200, defaults
    try:
        query = parse_query(store.current_layout(), defaults, parameters)
        if not examples:
            results = monitor_results(store, replace(query, recent_only=True))
            document = to_document(replace(results, wording=for_clients), for_page=True, link=link)
    except InputError as error:
        document = Document("Monitor", statements=[Statement(message_of(error).replace("\n", " "), "bad")])
        status = 400
    title = slice_titles([query.slice])[0] if query.slice else title or document.title
    page = to_html(
        replace(document, title=title),
        for_clients,
        "dashboard.html",
        tab=f"{title}: {store.database.title}",
        examples=examples,
        all_rows_url=link(ALL_ROWS) if query.slice else None,
        form=_form_fields(store, query, parameters),
    )
    return page, status


def slice_url(parameters: Mapping[str, str], key: SliceKey) -> str:
    """Return the relative URL of the same view for another slice, or for all rows."""
    kept = {name: value for name, value in parameters.items() if value and not name.startswith(_SLICE_PREFIX)}
    if key != ALL_ROWS:
        kept |= {_SLICE_PREFIX + column: value or "" for column, value in component_slices(key)}
    return "?" + urlencode(kept, errors="replace")


def _form_fields(store: Store, query: Query, parameters: Mapping[str, str]) -> dict[str, object]:
    """Return what the form in dashboard.html needs. A menu is its name, title, current value and choices."""
    with store.database.reading() as session:
        layout, model_versions = store.layout_in(session), list(version_numbers(session))
    current = times.length_text(times.parse_length("window", query.window))
    windows = [
        (window, _WINDOW_TITLES.get(window, window))
        for window in dict.fromkeys([*_WINDOW_TITLES, current])
        if window == current or _holds_whole_panes(layout, window)
    ]
    keys = [(key, describe(key).title) for key in keys_to_test(layout.spec)]
    menus = [
        ("window", "Window", current, windows),
        ("key", "Metric", query.key or queries.default_key(layout), keys),
    ]
    if len(model_versions) > 1:
        choices = [(name, name) for name in model_versions]
        menus.append(("model_version", "Version", query.model_version or model_versions[0], choices))
    start, end = parameters.get("from", ""), parameters.get("to", "")
    # A browser's date picker would drop any other form of time.
    are_dates = all(re.fullmatch(r"\d{4}-\d\d-\d\d", time) for time in (start, end) if time)
    return {
        "start": start,
        "end": end,
        "input_type": "date" if are_dates else "text",
        "menus": menus,
        "hidden": [(name, value) for name, value in parameters.items() if name.startswith(_SLICE_PREFIX)],
    }


def _holds_whole_panes(layout: Layout, window: str) -> bool:
    try:
        by_window(layout, window, [])
    except InputError:
        return False
    return times.max_seconds(times.parse_length("window", window)) >= times.max_seconds(layout.step)


def _example_commands(store: Store, base_url: str) -> list[str]:
    """Return three shell commands, which post a prediction, post its label, and ingest a file."""
    layout, now = store.current_layout(), round(times.now())
    label, score = layout.reader.schema.example if layout.takes_ids else (1, 0.5)
    by = {"by": dict.fromkeys(layout.by, "some value")} if layout.by else {}
    bodies = {
        "predictions": {"ids": ["a1"], "scores": [score], "time": now, **by},
        "labels": {"ids": ["a1"], "labels": [label], "time": now},
    }
    headers = '-H "Authorization: Bearer $STREAMEVAL_TOKEN" -H "Content-Type: application/json"'
    posts = [
        f"curl {shlex.quote(base_url + route)} {headers} -d {shlex.quote(json.dumps(body))}"
        for route, body in bodies.items()
    ]
    path = shlex.quote(store.database.short_location)
    return [*posts, f"streameval monitor ingest {path} rows.csv --label y --score p --time ts"]
