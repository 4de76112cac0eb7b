"""Writes the part of a view that takes time, caches it, and keeps slow views from holding up the others."""

import threading
from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakValueDictionary

from markupsafe import Markup
from werkzeug.exceptions import ServiceUnavailable

from streameval.errors import InputError
from streameval.inputs import times
from streameval.monitoring.report import Query
from streameval.monitoring.service.dashboard.address import OVERVIEW, SLICES, Address
from streameval.monitoring.service.dashboard.selection import Selection
from streameval.monitoring.service.dashboard.views import VIEWS, problem
from streameval.monitoring.service.server import THREADS
from streameval.monitoring.service.wording import for_clients
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.store import Store
from streameval.monitoring.store.versions import version_numbers
from streameval.output.document import Document, Statement
from streameval.output.html import to_html

FIRST_PAGE = Address(OVERVIEW)
_MAX_AGE_SECONDS = 300  # Even with no new rows, a view changes when a window closes.
_MAX_SLOW_REQUESTS = THREADS // 2  # The other threads stay free for rows, scrapes and what is cached.
_MAX_REQUESTS_FOR_ONE_VIEW = 3  # So that reloading one slow view cannot take every slot.


class Figures(NamedTuple):
    """What a view shows below its controls."""

    html: Markup
    selection: Selection
    failures: Sequence[Statement]  # Verdicts on a model that is no use, which go before anything else.
    status: int  # That of HTTP.
    facts: dict[str, object]  # The monitor's facts before they were computed.
    computed: int  # The tick at which those were read.


def monitor_facts(session: Session) -> dict[str, object]:
    """Return values that change whenever any figures may have.

    They have the clock, which moves with any stored row, and the counts of the rows that were not stored.
    """
    return {name: value for name, value in session.facts.items() if name != "last_check"}


class Slots:
    """Limits how many requests run at once. One more is refused, since waiting would take a thread too."""

    def __init__(self, count: int, refusal: str) -> None:
        self._free, self._refusal = threading.Semaphore(count), refusal

    @contextmanager
    def taken(self) -> Iterator[None]:
        """Hold a slot, or raise `ServiceUnavailable` if none is free."""
        if not self._free.acquire(blocking=False):
            raise ServiceUnavailable(f"{self._refusal}\nTry again in a few seconds.", retry_after=5)
        try:
            yield
        finally:
            self._free.release()


class _Queue:
    """The requests for one view. The first computes it, and the others wait and find it in the cache."""

    def __init__(self) -> None:
        self.slots = Slots(_MAX_REQUESTS_FOR_ONE_VIEW, "This view is still being computed.")
        self.turn = threading.Lock()


class FigureCache:
    """Computes the figures of each view once, until the monitor changes. Threads may share it.

    Attributes:
        prepared: Those of the first page, as `prepare` last computed them. It is None if there were no rows.
        slow_requests: Every request that may take long must hold one of these slots.
    """

    def __init__(self, store: Store, defaults: Query) -> None:
        self._store, self._defaults = store, defaults
        self._queues: WeakValueDictionary[Hashable, _Queue] = WeakValueDictionary()
        self._queues_lock = threading.Lock()
        self.prepared: Figures | None = None
        refusal = f"The service is working on {_MAX_SLOW_REQUESTS} pages and reports already."
        self.slow_requests = Slots(_MAX_SLOW_REQUESTS, refusal)

    def prepare(self) -> None:
        """Compute the figures of the first page, so that no request has to."""
        with self._store.database.reading() as session:
            has_rows = bool(version_numbers(session))
        self.prepared = self.current(FIRST_PAGE, is_request=False) if has_rows else None

    def current(self, address: Address, *, is_request: bool = True) -> Figures:
        """Return a view's figures as they are now. Raise `ServiceUnavailable` if no slot is free."""
        key, cache = ("figures", address.path, *sorted(address.parameters.items())), self._store.results
        with self._store.database.reading() as session:
            facts, now = monitor_facts(session), times.ticks_ago(0)
        stamp = facts, times.now() // _MAX_AGE_SECONDS

        def nbytes_of(figures: Figures) -> int:
            return len(figures.html)

        def slot_among(slots: Slots) -> AbstractContextManager[None]:
            return slots.taken() if is_request and VIEWS[address.path].is_slow else nullcontext()

        def compute_in_turn() -> Figures:
            with self._queues_lock:
                queue = self._queues.setdefault(key, _Queue())
            with slot_among(queue.slots), slot_among(self.slow_requests), queue.turn:
                return cache.get(key, stamp, lambda: self._compute(address, facts, now), nbytes_of)

        return cache.get(key, stamp, compute_in_turn, nbytes_of)

    def _compute(self, address: Address, facts: dict[str, object], now: int) -> Figures:
        selection, status = Selection.unvalidated(self._store, self._defaults, address), 200
        try:
            selection = Selection.of(self._store, self._defaults, address)
            document = VIEWS[address.path].compose(selection)
        except InputError as error:
            document, status = Document("", statements=[problem(error)]), 400
        failures = []
        if address.path == OVERVIEW:
            failures = [statement for statement in document.statements if statement.topic == "Verdict"]
            document = replace(document, statements=document.statements[len(failures) :])
        tables_first = address.path == SLICES  # That table leads on to each slice, and its chart is tall.
        html = to_html(
            document, for_clients, "dashboard/figures.html", in_browser=True, tables_first=tables_first
        )
        return Figures(Markup(html), selection, failures, status, facts, now)
