"""`RollingAUC`: the exact AUC of the most recent events."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sortedcontainers import SortedList

from streameval._cached import cached
from streameval._types import Floats, Mask, State
from streameval.core.engine import Engine
from streameval.core.evaluator import Evaluator
from streameval.core.task import MIN_BUFFER_BYTES, Task
from streameval.errors import expect, unmergeable_error
from streameval.evaluators.scores import update as update_two_class
from streameval.evaluators.summary_task import Constraints
from streameval.inputs import settings
from streameval.inputs.binary import BinaryReader
from streameval.inputs.rows import PREDICTION, TRUTH, Rows
from streameval.report import Report, add_notes, undefined_notes
from streameval.summaries.binary_totals import absent_class_reason

_BYTES_PER_BUFFERED_EVENT = 9  # A label and a float64 score.
_BYTES_PER_EVENT = 57  # This includes its place in a `_SortedWindow`.
_VALUES_PER_EVENT = 3  # The engine lists a single event as its label, its score and its weight.


class EventWindow(NamedTuple):
    """The state of a `RollingAUC`: the events in its window, oldest first."""

    labels: Mask
    scores: Floats
    total: int  # The number of events so far, including those that have left the window.


class _EventReader(BinaryReader):
    """A reader of two-class rows that takes no weights."""

    def __init__(self) -> None:
        super().__init__("raw")
        arguments = {name: argument for name, argument in self.schema.arguments.items() if argument.required}
        self.schema = replace(self.schema, arguments=arguments, merges=False)

    def call(self, y_true: Any, y_score: Any) -> tuple[Any, ...]:  # type: ignore[override]
        return y_true, y_score, None


@dataclass(frozen=True)
class RollingTask(Task[EventWindow]):
    """The task of a `RollingAUC`. Its state depends on the order of the rows, so it cannot be merged."""

    window: int

    @cached
    def reader(self) -> BinaryReader:
        return _EventReader()

    @cached
    def empty(self) -> EventWindow:
        return EventWindow(np.zeros(0, bool), np.zeros(0), 0)

    def constraints(self, state: EventWindow) -> Constraints:
        return Constraints((), 0)

    def validate(self, constraints: Constraints, rows: Rows) -> Constraints:
        return constraints

    def buffer_limit(self, state: EventWindow, constraints: Constraints) -> int:
        return max(_BYTES_PER_BUFFERED_EVENT * self.window, MIN_BUFFER_BYTES)

    def update(
        self, state: EventWindow, rows: Rows, constraints: Constraints, *, may_spill: bool
    ) -> EventWindow:
        kept = slice(max(len(state.labels) + rows.size - self.window, 0), None)
        labels = np.concatenate([state.labels[kept], rows.columns[TRUTH][-self.window :]])
        scores = np.concatenate([state.scores[kept], rows.columns[PREDICTION][-self.window :]])
        return EventWindow(labels, scores, state.total + rows.size)

    def merge(self, states: Sequence[EventWindow], *, within_limits: bool) -> EventWindow:
        raise unmergeable_error("RollingAUC")

    def dump(self, state: EventWindow) -> State:
        return {"labels": state.labels, "scores": state.scores}

    def restore(self, stored: State) -> EventWindow:
        labels, scores = stored["labels"], stored["scores"]
        has_dtypes = labels.dtype == bool and scores.dtype == float
        fits = has_dtypes and labels.shape == scores.shape == (len(scores),)
        expect(fits and len(scores) <= self.window and not np.isnan(scores).any(), "its events are malformed")
        return EventWindow(labels, scores, len(scores))

    def nbytes(self, state: EventWindow) -> int:
        return _BYTES_PER_EVENT * len(state.scores)


class _SortedWindow:
    """A cache of the window's scores, sorted within each class, which updates the AUC in O(log window).

    Unlike a state it changes in place. It can always be built again from the engine.
    """

    def __init__(self, engine: Engine[RollingTask]) -> None:
        self._engine_events = engine.events  # A reset replaces this list, which is how we can tell.
        self._window = engine.task.window
        events: EventWindow = engine.current_state()
        self.total = events.total
        self._labels, self._scores = deque(events.labels.tolist()), deque(events.scores.tolist())
        negatives, positives = np.sort(events.scores[~events.labels]), np.sort(events.scores[events.labels])
        self._by_class = SortedList(negatives.tolist()), SortedList(positives.tolist())
        self.class_sizes = [len(negatives), len(positives)]
        # This is 2 for each pair in the right order and 1 for each tie: an integer, so no error builds up.
        below, below_or_tied = negatives.searchsorted(positives), negatives.searchsorted(positives, "right")
        self.doubled_wins = int(below.sum() + below_or_tied.sum())

    def add(self, label: int, score: float) -> None:
        """Add one event, and drop the oldest if the window is full."""
        labels, scores, class_sizes = self._labels, self._scores, self.class_sizes
        labels.append(label)
        scores.append(score)
        self.total += 1
        changes = [(label, score, 1)]
        if len(labels) > self._window:
            changes.append((labels.popleft(), scores.popleft(), -1))
        for label, score, sign in changes:
            others = self._by_class[1 - label]
            if sign > 0:
                self._by_class[label].add(score)
            else:
                self._by_class[label].remove(score)
            class_sizes[label] += sign
            below = others.bisect_left(score)
            # A tie counts half, so this is doubled. Calling `__contains__` directly is faster than `in`.
            twice_below = below + (others.bisect_right(score) if others.__contains__(score) else below)
            self.doubled_wins += sign * (twice_below if label else 2 * class_sizes[1] - twice_below)

    def catch_up(self, engine: Engine[RollingTask]) -> bool:
        """Add the engine's newer events. Return False if it was reset, or if a new sort would be faster."""
        snapshot, events = engine.current, self._engine_events
        if engine.events is not events:
            return False
        # The engine lists the single events that have come since its snapshot. Some are already added here.
        snapshot_total = snapshot.state.total + snapshot.buffer.stop - snapshot.buffer.start
        first_new = _VALUES_PER_EVENT * (self.total - snapshot_total)
        new_values = events[first_new:]
        if first_new < 0 or engine.current is not snapshot:  # Some new rows have left the list or skipped it.
            labels, scores, total = engine.current_state()
            new_count = total - self.total
            if not 0 <= new_count <= self._window // 16:
                return False
            for index in range(len(labels) - new_count, len(labels)):
                self.add(int(labels[index]), float(scores[index]))
        elif len(new_values) == _VALUES_PER_EVENT:  # A read after every event is common, and skips the loop.
            self.add(new_values[0], new_values[1])
        else:
            for index in range(0, len(new_values), _VALUES_PER_EVENT):
                self.add(new_values[index], new_values[index + 1])
        return engine.events is self._engine_events


class RollingAUC(Evaluator):
    """The exact AUC of the last `window` events, at a cost of O(log window) each. Scores may be of any scale.

    >>> auc = RollingAUC(window=3)
    >>> auc.update([1, 0, 1, 0], [0.1, 0.2, 0.6, 0.7])
    >>> auc.value
    0.5

    Args:
        window: The number of most recent events that count.
    """

    _engine: Engine[RollingTask]

    def __init__(self, window: int = 10_000) -> None:
        super().__init__(RollingTask(settings.whole_number("window", window, least=1)))

    def update(self, y_true: Any, y_score: Any) -> None:
        """Add one event, or a batch of events from oldest to newest.

        Args:
            y_true: The true label of each event, which is 0 or 1.
            y_score: The score of each event.
        """
        update_two_class(self, y_true, y_score)

    @property
    def value(self) -> float:
        """The current AUC, or nan without both classes. A read costs O(log window) per new event."""
        auc, _, _ = _current_auc(self._engine)
        return auc

    def compute(self) -> Report:
        """Return a report of `count`, which is the number of events in the window, and `roc_auc`."""
        auc, *class_sizes = _current_auc(self._engine)
        report = Report({"count": sum(class_sizes), "roc_auc": auc})
        add_notes(report, undefined_notes(report, absent_class_reason(np.array(class_sizes), None)))
        return report


def _current_auc(engine: Engine[RollingTask]) -> tuple[float, int, int]:
    """Return the AUC of the window, its number of negatives and its number of positives."""
    # The cache is taken out of the engine while it changes, so that after an exception, or in another thread,
    # there is no cache rather than a wrong one.
    window = engine.cache.pop("sorted_window", None)
    if window is None or not window.catch_up(engine):
        window = _SortedWindow(engine)
    (negatives, positives), doubled_wins = window.class_sizes, window.doubled_wins
    engine.cache["sorted_window"] = window
    auc = doubled_wins / (2 * negatives * positives) if negatives and positives else math.nan
    return auc, negatives, positives
