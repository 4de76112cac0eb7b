"""The exact AUC of the most recent events."""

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
from streameval.errors import expect, in_order_only
from streameval.evaluators.scores import update
from streameval.evaluators.summarized import Constraints
from streameval.inputs import settings
from streameval.inputs.binary import BinaryReader
from streameval.inputs.rows import PREDICTION, TRUTH, Rows
from streameval.report import Report, add_notes, undefined_notes
from streameval.summaries.outcomes import what_is_absent


class Events(NamedTuple):
    """Oldest first."""

    labels: Mask
    scores: Floats
    total: int  # With those that have left the window.


class _EventReader(BinaryReader):
    def __init__(self) -> None:
        super().__init__("raw")
        arguments = {name: own for name, own in self.schema.arguments.items() if own.required}
        self.schema = replace(self.schema, arguments=arguments, merges=False)

    def call(self, y_true: Any, y_score: Any) -> Any:  # type: ignore[override]
        return y_true, y_score, None


@dataclass(frozen=True)
class Recent(Task[Events]):
    window: int

    @cached
    def reader(self) -> BinaryReader:
        return _EventReader()

    @cached
    def empty(self) -> Events:
        return Events(np.zeros(0, bool), np.zeros(0), 0)

    def constraints(self, state: Events) -> Constraints:
        return Constraints((), 0)

    def validate(self, constraints: Constraints, rows: Rows) -> Constraints:
        return constraints

    def buffer_bytes(self, state: Events, constraints: Constraints) -> int:
        return max(9 * self.window, MIN_BUFFER_BYTES)

    def update(self, state: Events, rows: Rows, constraints: Constraints, *, may_spill: bool) -> Events:
        kept = slice(max(len(state.labels) + rows.size - self.window, 0), None)
        labels = np.concatenate([state.labels[kept], rows.columns[TRUTH][-self.window :]])
        scores = np.concatenate([state.scores[kept], rows.columns[PREDICTION][-self.window :]])
        return Events(labels, scores, state.total + rows.size)

    def merge(self, states: Sequence[Events], *, within_limits: bool) -> Events:
        raise in_order_only("RollingAUC")

    def dump(self, state: Events) -> State:
        return {"labels": state.labels, "scores": state.scores}

    def restore(self, stored: State) -> Events:
        labels, scores = stored["labels"], stored["scores"]
        fits = (
            labels.dtype == bool and scores.dtype == float and labels.shape == scores.shape == (len(scores),)
        )
        expect(fits and len(scores) <= self.window and not np.isnan(scores).any(), "its events are malformed")
        return Events(labels, scores, len(scores))

    def nbytes(self, state: Events) -> int:
        return 57 * len(state.scores)  # With their `_Order`.


class _Order:
    """The window's scores in order, by class. It changes in place, and can always be built again."""

    def __init__(self, engine: Engine[Recent]) -> None:
        self.source, self._window = engine.events, engine.task.window  # A reset replaces that list.
        events: Events = engine.snapshot()
        self.total = events.total
        self._labels, self._scores = deque(events.labels.tolist()), deque(events.scores.tolist())
        below, above = np.sort(events.scores[~events.labels]), np.sort(events.scores[events.labels])
        self._by_class = SortedList(below.tolist()), SortedList(above.tolist())
        self.sizes = [len(below), len(above)]
        # Two for each pair in the right order and one for each tie: an integer, so no error builds up.
        self.points = int(below.searchsorted(above).sum() + below.searchsorted(above, "right").sum())

    def add(self, label: int, score: float) -> None:
        labels, scores, sizes = self._labels, self._scores, self.sizes
        labels.append(label)
        scores.append(score)
        self.total += 1
        moves = [(label, score, 1)]
        if len(labels) > self._window:
            moves.append((labels.popleft(), scores.popleft(), -1))
        for label, score, sign in moves:
            others = self._by_class[1 - label]
            if sign > 0:
                self._by_class[label].add(score)
            else:
                self._by_class[label].remove(score)
            sizes[label] += sign
            below = others.bisect_left(score)
            twice_below = below + (others.bisect_right(score) if others.__contains__(score) else below)
            self.points += sign * (twice_below if label else 2 * sizes[1] - twice_below)

    def caught_up(self, engine: Engine[Recent]) -> bool:
        """Add the engine's newer events, unless it was reset, or sorting afresh would be faster."""
        now, events = engine.now, self.source
        if engine.events is not events:
            return False
        known = 3 * (self.total - now.state.total - now.waiting.stop + now.waiting.start)
        values = events[known:]
        if known < 0 or engine.now is not now:  # Not only single events are new.
            labels, scores, total = engine.snapshot()
            if not 0 <= (new := total - self.total) <= self._window // 16:
                return False
            for at in range(len(labels) - new, len(labels)):
                self.add(int(labels[at]), float(scores[at]))
        elif len(values) == 3:
            self.add(values[0], values[1])
        else:
            for at in range(0, len(values), 3):
                self.add(values[at], values[at + 1])
        return engine.events is self.source


class RollingAUC(Evaluator):
    """Exact AUC of the last `window` events, at O(log window) each. Scores may be of any scale.

    >>> auc = RollingAUC(window=3)
    >>> auc.update([1, 0, 1, 0], [0.1, 0.2, 0.6, 0.7])
    >>> auc.value
    0.5
    """

    _engine: Engine[Recent]

    def __init__(self, window: int = 10_000) -> None:
        super().__init__(Recent(settings.whole("window", window, least=1)))

    def update(self, y_true: Any, y_score: Any) -> None:
        """Add one event, or a batch in order. Labels are 0 and 1."""
        update(self, y_true, y_score)

    @property
    def value(self) -> float:
        """The AUC, in O(log window) for each event since the last read. It is nan without both classes."""
        return _measured(self._engine)[0]

    def compute(self) -> Report:
        """`count`, the events in the window, and `roc_auc`."""
        auc, *sizes = _measured(self._engine)
        report = Report({"count": sum(sizes), "roc_auc": auc})
        add_notes(report, undefined_notes(report, what_is_absent(np.array(sizes), None)))
        return report


def _measured(engine: Engine[Recent]) -> tuple[float, int, int]:
    """The AUC, the negatives and the positives.

    The order is out of the engine while it changes, so an exception or another thread finds none there,
    rather than a wrong one.
    """
    order = engine.memo.pop("order", None)
    if order is None or not order.caught_up(engine):
        order = _Order(engine)
    (negatives, positives), points = order.sizes, order.points
    engine.memo["order"] = order
    return points / (2 * negatives * positives) if negatives and positives else math.nan, negatives, positives
