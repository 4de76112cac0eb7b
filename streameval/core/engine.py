"""`Engine` is the only mutable part of an evaluator.

Every change first builds a new, immutable `Snapshot`, and then commits it with one assignment. An error or a
Ctrl-C before that assignment changes nothing, and after it the whole change is in. So the order of the
statements here matters: nothing may be assigned to the engine until all that can fail has run.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from streameval._tuning import TUNING
from streameval.core.atomic import Assignment, LockOwner, assign_atomically
from streameval.core.notes import Note, merge_notes
from streameval.core.row_buffer import EMPTY_BUFFER, RowBuffer
from streameval.core.task import AnyTask, TaskConstraints, TaskState
from streameval.errors import SpillError
from streameval.inputs.calls import PackedCall
from streameval.inputs.indexes import require_aligned_call
from streameval.inputs.rows import Rows

TaskT = TypeVar("TaskT", bound=AnyTask)

_END_OF_LIST = slice(sys.maxsize, None)  # Assigning to this slice appends.
_BYTES_PER_EVENT_VALUE = 16  # An estimate: a pointer, and a share of the Python objects.


@dataclass(slots=True, eq=False)
class Snapshot:
    """A state, the buffered rows that are not in it yet, and the constraints that follow from both.

    Nobody changes a snapshot. It is not frozen only because that would make it slower to build.
    """

    state: TaskState
    constraints: TaskConstraints
    buffer: RowBuffer


class Draft(NamedTuple):
    """An update that is prepared but not committed: a new snapshot, or the current one and a single event."""

    snapshot: Snapshot
    event: tuple[object, ...] = ()


class Engine(LockOwner, Generic[TaskT]):
    """The holder of an evaluator's rows, which threads may share.

    Every row is in exactly one of three places. From oldest to newest, they are the current snapshot's state,
    that snapshot's buffer, and `events`.

    An *event* is a single row of Python scalars that is plainly valid, and `events` is a flat list of their
    values. Taking the lock would double an event's cost, so any thread may append a whole event without it,
    in one step. Only the lock's holder takes events off the front.
    """

    def __init__(self, task: TaskT, state: TaskState, notes: tuple[Note, ...] = ()) -> None:
        super().__init__()
        self.task = task
        self.reader: Any = task.reader  # Wrappers use the attributes of their particular reader.
        # Some evaluators check an event inline, where a score strictly between these two is valid.
        self.score_low, self.score_high = task.reader.event_score_range
        self.max_event_values = TUNING.max_event_values  # The limit on `len(events)`.
        self.current = self._snapshot_of(state)
        self.events: list[Any] = []
        self.notes = notes
        self.cache: dict[str, Any] = {}  # What the evaluator derives from the rows. It is never saved.

    def update(self, call: PackedCall) -> None:
        """Add the rows of one call to the evaluator's `update`, or raise and change nothing."""
        # Take the list first. If a reset replaces it, this event goes with the rows it was checked against.
        events = self.events
        event = self.reader.as_event(self.current.constraints, call)
        if event and len(events) < self.max_event_values:
            events += event
        else:
            require_aligned_call(call, self.reader.schema)
            self.add(self.reader.read(call))

    def add(self, rows: Rows) -> None:
        """Validate and add rows that have already been read, or raise and change nothing."""
        with self.writing():
            self.current = self._with_rows(self._drain_events() if self.events else self.current, rows)

    def prepare(self, call: PackedCall, draft: Draft | None) -> Draft:
        """Return what `update` would commit, on top of any earlier draft.

        The caller must hold the lock until it commits or drops the draft.
        """
        if draft is None:
            event = self.reader.as_event(self.current.constraints, call)
            if event and len(self.events) < self.max_event_values:
                return Draft(self.current, event)
            snapshot = self._drain_events()
        elif draft.event:
            snapshot = self._with_events(self._drain_events(), draft.event, len(draft.event))
        else:
            snapshot = draft.snapshot
        require_aligned_call(call, self.reader.schema)
        return Draft(self._with_rows(snapshot, self.reader.read(call)))

    def commit_assignments(self, draft: Draft) -> list[Assignment]:
        """Return the assignments that commit a draft, for `assign_atomically`."""
        if draft.event:
            return [(self.events, _END_OF_LIST, draft.event)]
        return [(self, "current", draft.snapshot)]

    def takeover_assignments(self, other: "Engine[TaskT]") -> list[Assignment]:
        """Return the assignments that give this engine the rows of `other`, which nobody uses again."""
        return [
            (self, "current", other.current),
            (self, "events", other.events),
            (self, "notes", other.notes),
            (self, "cache", {}),
        ]

    def merge(self, state: TaskState, *, within_limits: bool = True, notes: tuple[Note, ...] = ()) -> None:
        """Merge in another state of the same task with its notes, or raise and change nothing."""
        with self.writing():
            ours = self._flushed_state(self._drain_events(), may_spill=within_limits)
            merged = self._snapshot_of(self.task.merge([ours, state], within_limits=within_limits))
            assign_atomically([(self, "current", merged), (self, "notes", merge_notes(self.notes, notes))])

    def current_state(self, *, compacted: bool = False) -> TaskState:
        """Return an immutable state that holds every row so far.

        The buffered rows are added outside the lock, so that writers can go on meanwhile.
        """
        if self.is_held():  # This read is inside another call, such as one that a signal interrupted.
            state = self._state_without_committing()
            return self.task.compacted(state) if compacted else state
        with self.lock:
            before = self._drain_events()
        try:
            state = self._flushed_state(before, may_spill=True)
        except SpillError:  # A read works on a full disk. The rows stay buffered, and a writer will raise.
            return self._flushed_state(before, may_spill=False)
        if compacted:
            state = self.task.compacted(state)
        # Keep the new state, so that the next read need not add the same rows again.
        with self.lock:
            current = self.current
            if current is before:
                if state is not before.state or before.buffer is not EMPTY_BUFFER:
                    self.current = self._snapshot_of(state)
            elif current.buffer.extends(before.buffer):  # Writers have only buffered more rows.
                self.current = Snapshot(state, current.constraints, current.buffer.added_since(before.buffer))
        return state

    @property
    def nbytes(self) -> int:
        """The bytes that the state, the buffer and the events take."""
        snapshot = self.current
        event_bytes = _BYTES_PER_EVENT_VALUE * len(self.events)
        return self.task.nbytes(snapshot.state) + snapshot.buffer.nbytes + event_bytes

    def _state_without_committing(self) -> TaskState:
        """Return a state of every row, for a read inside a change, as when a signal handler saves.

        The change may have written past the end of the buffer, so the events go into a new one.
        """
        snapshot = self.current
        flushed = Snapshot(self._flushed_state(snapshot, may_spill=False), snapshot.constraints, EMPTY_BUFFER)
        with_events = self._with_events(flushed, self.events, len(self.events))
        return self._flushed_state(with_events, may_spill=False)

    def _drain_events(self) -> Snapshot:
        """Move the events into the buffer, and return the current snapshot. The caller holds the lock."""
        events = self.events
        if count := len(events):  # Events that other threads add from here on stay in the list.
            snapshot = self._with_events(self.current, events, count)
            assign_atomically([(self, "current", snapshot), (events, slice(count), ())])
        return self.current

    # The methods below commit nothing.

    def _snapshot_of(self, state: TaskState) -> Snapshot:
        return Snapshot(state, self.task.constraints(state), EMPTY_BUFFER)

    def _with_rows(self, snapshot: Snapshot, rows: Rows) -> Snapshot:
        """Validate rows, and return a snapshot that has them in its buffer, or if too many, in its state."""
        constraints = self.task.validate(snapshot.constraints, rows)
        if rows.can_buffer:
            buffer = snapshot.buffer
            if (appended := buffer.appended(rows) if rows.size else buffer) is not None:
                return Snapshot(snapshot.state, constraints, appended)
            max_rows = buffer.max_rows(self.task.buffer_limit(snapshot.state, constraints), rows)
            if buffer.stop + rows.size < max_rows:
                return Snapshot(snapshot.state, constraints, buffer.reallocated(rows, max_rows))
            if buffer.stop:  # The buffer is full, so empty it and try again.
                return self._with_rows(self._snapshot_of(self._flushed_state(snapshot, may_spill=True)), rows)
        state = self._flushed_state(snapshot, may_spill=True)
        return self._snapshot_of(self.task.update(state, rows, constraints, may_spill=True))

    def _with_events(self, snapshot: Snapshot, values: Sequence[object], count: int) -> Snapshot:
        """Return a snapshot with the events in `values[:count]` buffered, even beyond the buffer's limit."""
        if not count:
            return snapshot
        event_size = self.reader.event_size
        rows = self.reader.read_events([values[field:count:event_size] for field in range(event_size)])
        if (buffer := snapshot.buffer.appended(rows)) is None:
            buffer_limit = self.task.buffer_limit(snapshot.state, snapshot.constraints)
            buffer = snapshot.buffer.reallocated(rows, snapshot.buffer.max_rows(buffer_limit, rows))
        return Snapshot(snapshot.state, snapshot.constraints, buffer)

    def _flushed_state(self, snapshot: Snapshot, may_spill: bool) -> TaskState:
        """Return a snapshot's state with its buffered rows added."""
        if not snapshot.buffer.size:
            return snapshot.state
        rows = snapshot.buffer.rows()
        return self.task.update(snapshot.state, rows, snapshot.constraints, may_spill=may_spill)
