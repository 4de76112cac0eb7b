"""`Engine`: the one thing that changes. Each change builds a new `Snapshot`, and then assigns it."""

import sys
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from streameval._tuning import TUNING
from streameval.core.atomic import Assignment, Locked, assign
from streameval.core.notes import Note, merge_notes
from streameval.core.row_buffer import NOTHING, RowBuffer
from streameval.core.task import Task
from streameval.errors import SpillError
from streameval.inputs.indexes import require_aligned_call
from streameval.inputs.rows import Rows

T = TypeVar("T", bound=Task[Any])

_END = slice(sys.maxsize, None)


class Snapshot:
    __slots__ = ("constraints", "state", "waiting")

    def __init__(self, state: Any, constraints: Any, waiting: RowBuffer) -> None:
        self.state, self.constraints, self.waiting = state, constraints, waiting


class Draft(NamedTuple):
    """A change that is not made yet: the next `Snapshot`, and events to follow it."""

    now: Snapshot
    events: tuple[Any, ...] = ()


class Engine(Locked, Generic[T]):
    """Every row so far is in exactly one of `now.state`, `now.waiting` and `events`, their order in time.

    `events` is a flat list of the values of single events. Anyone may add a whole event to its end without
    the lock, which would cost as much again. Only the lock's holder takes events off its front.
    """

    def __init__(self, task: T, state: Any, notes: tuple[Note, ...] = ()) -> None:
        super().__init__()
        self.task, self.most_events = task, TUNING.max_event_values
        self.reader: Any = task.reader
        self.low, self.high = task.reader.plain_scores
        self.now = self.at_rest(state)
        self.events: list[Any] = []
        self.notes = notes
        self.memo: dict[str, Any] = {}  # For its owner: what is worked out from the rows, and never stored.

    def at_rest(self, state: Any) -> Snapshot:
        return Snapshot(state, self.task.constraints(state), NOTHING)

    def update(self, call: Any) -> None:
        events = self.events  # First, so that an event that meets a reset goes with the rows before it.
        if (event := self.reader.event(self.now.constraints, call)) and len(events) < self.most_events:
            events += event
        else:
            require_aligned_call(call, self.reader.schema)
            self.add(self.reader.read(call))

    def add(self, rows: Rows) -> None:
        with self.writing():
            self.now = self._with_rows(rows, self._caught_up() if self.events else self.now)

    def prepare(self, call: Any, draft: Draft | None) -> Draft:
        """What `update` would do next. The caller holds the lock until it keeps or drops that."""
        if draft is None:
            event = self.reader.event(self.now.constraints, call)
            if event and len(self.events) < self.most_events:
                return Draft(self.now, event)
            draft = Draft(self._caught_up())
        elif draft.events:
            draft = Draft(self._with_events(draft.events, len(draft.events), self._caught_up()))
        require_aligned_call(call, self.reader.schema)
        return Draft(self._with_rows(self.reader.read(call), draft.now))

    def keeping(self, draft: Draft) -> list[Assignment]:
        return [(self.events, _END, draft.events) if draft.events else (self, "now", draft.now)]

    def taking_over(self, other: "Engine[T]") -> list[Assignment]:
        kept = [(self, name, getattr(other, name)) for name in ("now", "events", "notes")]
        return [*kept, (self, "memo", {})]

    def merge(self, state: Any, *, within_limits: bool = True, notes: tuple[Note, ...] = ()) -> None:
        with self.writing():
            ours = self._folded(self._caught_up(), may_spill=within_limits)
            now = self.at_rest(self.task.merge([ours, state], within_limits=within_limits))
            assign([(self, "now", now), (self, "notes", merge_notes(self.notes, notes))])

    def snapshot(self, *, compacted: bool = False) -> Any:
        """The state with every row so far in it. Writers go on while it folds, and never change it."""
        if self.is_held():  # As by the change that a signal handler has stopped, so nothing may be written.
            state = self._folded(now := self.now, may_spill=False)
            now = self._with_events(self.events, len(self.events), Snapshot(state, now.constraints, NOTHING))
            state = self._folded(now, may_spill=False)
            return self.task.compacted(state) if compacted else state
        with self.lock:
            now = self._caught_up()
        try:
            state = self._folded(now, may_spill=True)
        except SpillError:  # Reading works on a full disk. The rows stay waiting, for a writer to raise.
            return self._folded(now, may_spill=False)
        state = self.task.compacted(state) if compacted else state
        with self.lock:
            if (later := self.now) is now:
                self.now = now if state is now.state and now.waiting is NOTHING else self.at_rest(state)
            elif later.waiting.follows(now.waiting):
                self.now = Snapshot(state, later.constraints, later.waiting.after(now.waiting))
        return state

    def _with_rows(self, rows: Rows, now: Snapshot) -> Snapshot:
        """They wait if they fit, in larger arrays if need be. When the room is full, it is folded first."""
        constraints = self.task.validate(now.constraints, rows)
        if rows.can_wait:
            waiting = now.waiting.updated(rows) if rows.size else now.waiting
            if waiting is not None:
                return Snapshot(now.state, constraints, waiting)
            limit = now.waiting.rows_in(self.task.buffer_bytes(now.state, constraints), rows)
            if now.waiting.stop + rows.size < limit:
                return Snapshot(now.state, constraints, now.waiting.regrown(rows, limit))
            if now.waiting.stop:
                return self._with_rows(rows, self.at_rest(self._folded(now, may_spill=True)))
        return self.at_rest(
            self.task.update(self._folded(now, may_spill=True), rows, constraints, may_spill=True)
        )

    def _caught_up(self) -> Snapshot:
        """Move the events among the waiting rows. The caller holds the lock."""
        if count := len(events := self.events):
            now = self._with_events(events, count, self.now)
            assign([(self, "now", now), (events, slice(count), ())])
        return self.now

    def _with_events(self, values: Sequence[Any], count: int, now: Snapshot) -> Snapshot:
        """Those of the first `count` values. They wait even past the room."""
        if not count:
            return now
        size = self.reader.event_size
        rows = self.reader.read_events([values[at:count:size] for at in range(size)])
        if (waiting := now.waiting.updated(rows)) is None:
            limit = now.waiting.rows_in(self.task.buffer_bytes(now.state, now.constraints), rows)
            waiting = now.waiting.regrown(rows, limit)
        return Snapshot(now.state, now.constraints, waiting)

    def _folded(self, now: Snapshot, may_spill: bool) -> Any:
        if not now.waiting.size:
            return now.state
        return self.task.update(now.state, now.waiting.rows(), now.constraints, may_spill=may_spill)

    @property
    def nbytes(self) -> int:
        now = self.now
        return self.task.nbytes(now.state) + now.waiting.nbytes + 16 * len(self.events)
