"""Puts a view's figures in a page, with what must be current: the state, the incidents and the controls."""

from datetime import timedelta
from typing import Any

from flask import Response, request
from werkzeug.exceptions import ServiceUnavailable

from streameval.errors import FormatError, InputError, StoreError
from streameval.inputs import times
from streameval.inputs.slices import SliceKey, component_slices
from streameval.monitoring.alerts.incident import Incident, minute_text
from streameval.monitoring.overview import Overview, open_incidents, read_overview
from streameval.monitoring.service import guards
from streameval.monitoring.service.background import Service
from streameval.monitoring.service.dashboard import address as paths
from streameval.monitoring.service.dashboard.address import Address
from streameval.monitoring.service.dashboard.assets import asset_url
from streameval.monitoring.service.dashboard.figures import FIRST_PAGE, Figures, monitor_facts
from streameval.monitoring.service.dashboard.first_rows import first_steps
from streameval.monitoring.service.dashboard.selection import Selection, controls_of
from streameval.monitoring.service.dashboard.state import State, incident_summary, incident_title
from streameval.monitoring.service.dashboard.views import VIEWS, incident_at, problem
from streameval.monitoring.service.wording import for_clients
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.versions import version_numbers
from streameval.output.document import Document, Statement
from streameval.output.html import to_html
from streameval.slicing.timeline import ALL_ROWS
from streameval.statistics.findings.finding import slice_titles

_MAX_LISTED_INCIDENTS = 5


def get_view(service: Service, form_secret: str, needs_token: bool, path: str) -> Response:
    """Respond with the view at a path, or with a page that says why the database cannot be read."""
    try:
        return _Page(service, form_secret, Address.of(path, request.args.to_dict())).response(needs_token)
    except (StoreError, FormatError) as error:
        document = Document("The monitor cannot be read", statements=[problem(error)._replace(tone="bad")])
        html = to_html(document, for_clients, tab=document.title)
        return Response(html, 503 if isinstance(error, StoreError) else 500)


class _Page:
    """One request's page."""

    def __init__(self, service: Service, form_secret: str, address: Address) -> None:
        self._service, self._form_secret, self._address = service, form_secret, address
        with service.store.database.reading() as session:
            self._layout, self._facts = service.store.layout_in(session), monitor_facts(session)
            self._versions = list(version_numbers(session))
            self._open = open_incidents(service.store, session)

    def response(self, needs_token: bool) -> Response:
        """Return the page. `needs_token` says whether the commands that it shows must send one."""
        service, address = self._service, self._address
        if not self._versions:
            steps = first_steps(service.store, request.host_url, needs_token=needs_token)
            return self._render("empty.html", "This monitor holds no rows yet", steps=steps, tabs=[])
        selection, status = Selection.unvalidated(service.store, service.defaults, address), 200
        heading, incidents, statements = VIEWS[address.path].title, list[Incident](), list[Statement]()
        if address.path == paths.INCIDENT:
            try:
                incidents = [incident_at(selection)]
            except InputError as error:
                missing = problem(error)._replace(detail="The tab Incidents lists them all.")
                return self._render("view.html", "No such incident", 404, statements=[missing])
            heading = f"Incident {incidents[0].id}: {incident_title(incidents[0])}"
        figures, busy = self._figures()
        if figures is not None:
            selection, status, statements = figures.selection, figures.status, list(figures.failures)
        key, cards = selection.query.slice or ALL_ROWS, []
        if address.path == paths.OVERVIEW:
            state = self._state()
            cards = state.cards() if key == ALL_ROWS else []
            incidents = [incident for incident in self._open if _concerns(incident, key)]
            headline, *others = state.statements()
            if self._open and not incidents:
                headline = headline._replace(detail="No incident is in this slice.")
            elif elsewhere := len(self._open) - len(incidents):
                detail = f"The tab Incidents also lists the {elsewhere:,} outside this slice."
                headline = headline._replace(detail=detail)
            # A model that was never any use passes the checks, which only look for changes.
            statements += others if statements and headline.tone == "good" else [headline, *others]
        elif address.path == paths.FEEDS:
            statements, cards = (state := self._state()).feed_failures(), state.cards()
            incidents = [incident for incident in self._open if incident.model_version is None]
        elif address.path == paths.INCIDENTS:
            statements, incidents = self._state().statements(), self._open
        if key != ALL_ROWS:
            (title,) = slice_titles([key])
            heading = title if address.path == paths.OVERVIEW else f"{heading}: {title}"
        controls = controls_of(VIEWS[address.path].controls, selection, self._layout, self._versions)
        shown = {control.name for control in controls}
        return self._render(
            "view.html",
            heading,
            503 if busy else status,
            all_rows=None if (all_rows := address.in_slice(ALL_ROWS)) == address else str(all_rows),
            statements=statements,
            cards=cards,
            incidents=[*map(self._incident_values, incidents)],
            most_incidents=_MAX_LISTED_INCIDENTS,
            controls=controls,
            hidden={name: value for name, value in address.parameters.items() if name not in shown},
            figures=figures and figures.html,
            busy=busy,
            outdated=self._outdated(figures),
        )

    def _figures(self) -> tuple[Figures | None, str]:
        """Return the view's figures, or else why the service has no room for them now."""
        cache = self._service.figures
        is_prepared = self._address == FIRST_PAGE and "page" not in self._service.worker.overdue_steps()
        if is_prepared and (prepared := cache.prepared) is not None:
            return prepared, ""
        try:
            return cache.current(self._address), ""
        except ServiceUnavailable as refusal:
            return None, str(refusal.description).partition("\n")[0]

    def _outdated(self, figures: Figures | None) -> tuple[str, str] | None:
        """Return the time of prepared figures that are behind the monitor, and the URL of current ones."""
        if figures is None or self._address != FIRST_PAGE or figures.facts == self._facts:
            return None
        window = times.length_text(times.parse_length("window", self._service.defaults.window))
        when = minute_text(self._layout.grid.to_datetime(figures.computed))
        return when, str(self._address.with_parameters(window=window))

    def _state(self) -> State:
        service = self._service
        try:
            overview = read_overview(service.store, service.options)
        except InputError:  # The checks then fail too, and the headline says so.
            overview = Overview([], self._open, None)
        window = timedelta(seconds=times.max_seconds(times.parse_length("window", service.options.window)))
        now = self._layout.grid.to_datetime(times.ticks_ago(0))
        return State(overview, service.last_check, service.worker.failing_steps(), window, now)

    def _incident_values(self, incident: Incident) -> dict[str, Any]:
        """Return what the template shows of an incident: its words, its times, its links and its form."""
        links = (
            {}
            if self._address.path == paths.INCIDENT
            else {"Open the incident": Address.of_incident(incident)}
        )
        if incident.model_version is None:
            links |= {} if self._address.path == paths.FEEDS else {"The feeds": Address(paths.FEEDS)}
        else:
            during = Address.of_failure(paths.ROWS, incident, self._layout)
            # Without the start, these show the windows before the failure too.
            around = during.with_parameters(**{"from": ""})
            if incident.column is not None:
                links["The slice"] = around.to(paths.OVERVIEW)
            links["Its history"] = around.to(paths.HISTORY)
            if self._layout.takes_ids:
                links["The worst rows"] = during
        events = {
            "Began": incident.start,
            "Found": incident.opened,
            "Acknowledged": incident.acknowledged,
            "Resolved": incident.resolved,
        }
        return {
            "incident": incident,
            "title": incident_title(incident),
            "summary": incident_summary(incident),
            "version": incident.model_version if len(self._versions) > 1 else None,
            "events": {event: minute_text(moment) for event, moment in events.items() if moment},
            "links": {text: str(link) for text, link in links.items() if link != self._address},
            "signature": guards.form_signature(self._form_secret, incident.id),
        }

    def _render(self, template: str, heading: str, status: int = 200, **values: Any) -> Response:
        service, address = self._service, self._address
        name = service.title or service.store.database.title
        tabs = [
            (VIEWS[path].title, str(address.to(path)), path) for path in _tabs(self._layout, self._versions)
        ]
        html = to_html(
            Document(heading),
            for_clients,
            f"dashboard/{template}",
            **{"tabs": tabs, **values},
            tab=f"{heading} - {name}",
            name=name,
            address=address,
            open_count=len(self._open),
            form_action=f".{guards.FORM_PATH}{address.query_string}",
            asset_url=asset_url,
        )
        # A page that had no room reloads itself.
        headers = {"Retry-After": "5", "Refresh": "5"} if status == 503 else {}
        return Response(html, status, headers)


def _concerns(incident: Incident, key: SliceKey) -> bool:
    """Return whether an incident is in a slice, within it or around it."""
    here, there = set(() if key == ALL_ROWS else component_slices(key)), set(incident.by.items())
    return here <= there or there <= here


def _tabs(layout: Layout, versions: list[str]) -> list[str]:
    """Return the paths of the views that have something to show of this monitor."""
    is_shown = {
        paths.SLICES: bool(layout.by),
        paths.ROWS: layout.takes_ids,
        paths.VERSIONS: len(versions) > 1,
        paths.INCIDENT: False,
    }
    return [path for path in VIEWS if is_shown.get(path, True)]
