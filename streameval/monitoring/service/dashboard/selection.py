"""`Selection`: the rows that a view shows, and the controls that choose others."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import NamedTuple

from streameval.errors import InputError
from streameval.inputs import times
from streameval.monitoring.report import Query, monitor_results
from streameval.monitoring.service.dashboard.address import ROWS, Address
from streameval.monitoring.service.parameters import parse_query
from streameval.monitoring.service.wording import for_clients
from streameval.monitoring.store import queries
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.layout import Layout, latest_plausible_tick
from streameval.monitoring.store.panes import by_window
from streameval.monitoring.store.store import History, Store
from streameval.monitoring.store.versions import recent_versions, version_numbers
from streameval.output.results import Results
from streameval.registry.metrics import describe
from streameval.statistics.findings.variance import keys_to_test

_WINDOW_TITLES = {"1h": "Hour", "6h": "Six hours", "1d": "Day", "7d": "Week", "1mo": "Month"}
_MAX_WINDOWS = 400  # A chart has no room for more, and they would take seconds.
_ROW_COUNTS = "20", "100", "1000"


@dataclass(frozen=True)
class Selection:
    """What an address asks for, with the service's defaults filled in. `notes` say where it was overruled."""

    store: Store
    address: Address
    query: Query
    notes: Sequence[str] = ()

    @classmethod
    def of(cls, store: Store, defaults: Query, address: Address) -> "Selection":
        """Read an address, or raise. The default version is the oldest that is still in use."""
        parameters = address.parameters
        if address.path == ROWS:  # It reads the times itself, since they need not be the edges of panes.
            parameters = address.with_parameters(**{"from": "", "to": ""}).parameters
        with store.database.reading() as session:
            layout = store.layout_in(session)
            query = replace(parse_query(layout, defaults, parameters), recent_only=True)
            version = query.model_version or next(iter(versions_in_use(session, layout)), None)
        selection = cls(store, address, replace(query, model_version=version))
        return selection if query.start is None else selection.with_few_enough_windows()

    @classmethod
    def unvalidated(cls, store: Store, defaults: Query, address: Address) -> "Selection":
        """Return a selection that only serves to fill in the controls, even if the address is invalid."""
        given = address.parameters
        window = given["window"] if given.get("window") in _WINDOW_TITLES else defaults.window
        key, model_version = given.get("key", defaults.key), given.get("model_version")
        return cls(store, address, replace(defaults, window=window, key=key, model_version=model_version))

    def with_few_enough_windows(self) -> "Selection":
        """Return this selection with longer windows, if its dates hold too many."""
        asked_for = str(self.query.window)
        with self.store.reading(self.query.model_version) as history:
            window = _shortest_window_that_fits(history, self.query)
        if window == asked_for:
            return self
        note = f"These dates hold too many windows of {asked_for} to show, so these windows are of {window}."
        return replace(self, query=replace(self.query, window=window), notes=[note])

    def results(self, *, slices: bool = False, findings: bool = False, sections: bool = False) -> Results:
        """Return the values of all the selected rows and of each window, and only the other parts named."""
        query = replace(self.query, with_slices=slices, with_findings=findings, with_sections=sections)
        return replace(monitor_results(self.store, query), wording=for_clients)


def versions_in_use(session: Session, layout: Layout) -> list[str]:
    """Return the versions with recent traffic, or else all of them, with the oldest first."""
    return list(recent_versions(session, layout, latest_plausible_tick()) or version_numbers(session))


def _shortest_window_that_fits(history: History, query: Query) -> str:
    layout, window = history.layout, str(query.window)
    panes = history.panes_between(*queries.pane_span(layout, query.start, query.end))
    for longer in _windows_of(layout):
        if len(by_window(layout, window, panes)) <= _MAX_WINDOWS:
            break
        window = max(window, longer, key=_seconds_in)
    return window


def _seconds_in(window: str) -> float:
    return times.max_seconds(times.parse_length("window", window))


def _windows_of(layout: Layout) -> list[str]:
    """Return the usual lengths of window that hold whole panes of this monitor, with the shortest first."""
    windows = []
    for window in _WINDOW_TITLES:
        try:
            by_window(layout, window, [])
        except InputError:
            continue
        step = times.max_seconds(layout.step)
        # Months differ in length, so only a step that divides a day fits them all.
        if _seconds_in(window) >= step and (window != "1mo" or step > 86_400 * 28 or not 86_400 % step):
            windows.append(window)
    return windows


class Control(NamedTuple):
    """One field of a view's form. It is a menu if it has `choices`, which map each value to its text."""

    name: str
    title: str
    value: str
    choices: Mapping[str, str] = {}
    input_type: str = "text"


def controls_of(
    names: Sequence[str], selection: Selection, layout: Layout, versions: Sequence[str]
) -> list[Control]:
    """Return the named controls, set to what the view shows. A menu with only one choice is left out."""
    parameters, query = selection.address.parameters, selection.query
    start, end = parameters.get("from", ""), parameters.get("to", "")
    # A browser's date picker would drop any other form of time.
    input_type = "date" if all(map(_is_date, filter(None, (start, end)))) else "text"
    window = times.length_text(times.parse_length("window", query.window))
    windows = sorted({*_windows_of(layout), window}, key=_seconds_in)
    worst, of_versions = parameters.get("worst", _ROW_COUNTS[0]), {name: name for name in versions}
    baseline, challenger = compared_versions(selection.address, versions)
    menus = [
        Control(
            "window", "Window", window, {length: _WINDOW_TITLES.get(length, length) for length in windows}
        ),
        Control(
            "key",
            "Metric",
            query.key or queries.default_key(layout) or "",
            {key: describe(key).title for key in keys_to_test(layout.spec)},
        ),
        Control("model_version", "Version", query.model_version or "", of_versions),
        Control("baseline", "Baseline", baseline, of_versions),
        Control("challenger", "Challenger", challenger, of_versions),
        Control("worst", "Rows", worst, {count: count for count in (*_ROW_COUNTS, worst)}),
    ]
    dates = [
        Control("from", "From", start, {}, input_type),
        Control("to", "Up to (excluded)", end, {}, input_type),
    ]
    return [
        control
        for control in dates + [menu for menu in menus if len(menu.choices) > 1]
        if control.name in names
    ]


def compared_versions(address: Address, versions: Sequence[str]) -> tuple[str, str]:
    """Return the baseline and the challenger that an address names. The default is the two newest."""
    challenger = address.parameters.get("challenger", "")
    baseline = address.parameters.get("baseline", "")
    others = [name for name in versions if name not in (baseline, challenger)]
    challenger = challenger or (others.pop() if others else "")
    return baseline or (others.pop() if others else ""), challenger


def _is_date(text: str) -> bool:
    try:
        return bool(re.fullmatch(r"\d{4}-\d\d-\d\d", text) and date.fromisoformat(text))
    except ValueError:
        return False
