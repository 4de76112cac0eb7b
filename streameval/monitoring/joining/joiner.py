"""`LabelJoiner`: joins predictions with labels that come later, earlier or never."""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from itertools import chain, repeat
from typing import Any, Self

import numpy as np

from streameval._text import show
from streameval._types import Label, State
from streameval.core.accumulator import (
    Accumulator,
    is_built_in,
    require_same_settings,
    takeover_assignments,
    user_attributes_of,
)
from streameval.core.atomic import Assignment, LockOwner, assign_atomically
from streameval.core.evaluator import Evaluator, engine_of
from streameval.core.wrapping import JoinerBase
from streameval.errors import InputError, MergeError, damaged_state_error, unmergeable_error
from streameval.inputs import settings, times
from streameval.inputs.indexes import require_aligned
from streameval.inputs.labels import read_ids
from streameval.inputs.times import SECOND, TimeReader
from streameval.monitoring.joining.ledger import START_OF_TIME, Ledger
from streameval.monitoring.joining.matching import Matcher
from streameval.monitoring.joining.reservations import Reservations
from streameval.monitoring.joining.rows import LABELLED, PREDICTED, Entry, Pair, entries_of, values_by_row
from streameval.monitoring.joining.two_phase import PreparedChange, TwoPhaseWriter
from streameval.report import Report
from streameval.slicing.windowed import Duration

_BYTES_PER_ID = 300  # An estimate for the Python objects of one entry in the ledger.
_REPLAY_ADVICE = (
    "To replay history, go by time in chunks shorter than ttl, with labels first and time= given."
)


class LabelJoiner(JoinerBase):
    """Holds each prediction until its label comes, then gives the pair to `target`. Threads may share it.

    >>> from streameval import BinaryEvaluator
    >>> joiner = LabelJoiner(BinaryEvaluator(), ttl="7d")
    >>> joiner.add_predictions(["a", "b", "c"], [0.9, 0.2, 0.8])
    >>> joiner.add_labels(["c", "a"], [0, 1])
    >>> joiner.target.compute()["accuracy"], joiner.compute()["pending"]
    (0.5, 1)

    Args:
        target: The accumulator that gets each pair, at the prediction's time.
        ttl: How long a prediction or a label waits, and a joined id is remembered.
        default_label: The label of a prediction that has waited for `ttl`. By default it just expires.
        scores: An accumulator that gets every score at once, such as a `ScoreDistribution`.
        max_pending: The limit on the predictions that wait, and also on the labels that wait.
    """

    _internal_attributes = (
        "_settings",
        "_time_reader",
        "_target",
        "_scores",
        "_guard",
        "_ledger",
        "_reservations",
    )

    def __init__(
        self,
        target: Accumulator,
        ttl: Duration,
        *,
        default_label: Label | None = None,
        scores: Accumulator | None = None,
        max_pending: int = 10_000_000,
    ) -> None:
        self._target = TwoPhaseWriter("target", target, takes_labels=True)
        self._scores = None if scores is None else TwoPhaseWriter("scores", scores, takes_labels=False)
        seconds = times.parse_duration("ttl", ttl)
        super().__init__(
            target=target.fresh(),
            ttl=seconds,
            default_label=settings.label("default_label", default_label),
            scores=None if scores is None else scores.fresh(),
            max_pending=settings.whole_number("max_pending", max_pending, least=1),
        )
        if (keep := self._target.schema.keep) is not None and seconds > keep:
            raise InputError(
                f"ttl is {show(ttl)}, longer than the target's keep ({keep:g} s), so pairs would be lost.\n"
                "Raise keep, or lower ttl."
            )
        scores_time_reader = None if self._scores is None else self._scores.schema.times
        self._time_reader = self._target.schema.times or scores_time_reader or TimeReader()
        self._guard, self._ledger, self._reservations = LockOwner(), Ledger(), Reservations()
        if (label := self._settings["default_label"]) is not None:
            try:
                self._target.validate("y_true", label, row_count=None)
            except InputError as error:
                wanted = "one of the target's labels"
                raise settings.setting_error("default_label", default_label, wanted) from error

    @property
    def target(self) -> Any:
        """The accumulator of the joined pairs."""
        return self._target.accumulator

    @property
    def scores(self) -> Any:
        """The accumulator of all the scores, or None."""
        return None if self._scores is None else self._scores.accumulator

    def add_predictions(self, ids: Any, y_score: Any, *, time: Any = None, by: Any = None) -> None:
        """Add one prediction or a batch. `time` and `by` are as for `Windowed` and `Sliced`."""
        require_aligned({"ids": ids, "y_score": y_score, "time": time, "by": by})
        takes_by = any(writer and writer.schema.takes("by") for writer in (self._target, self._scores))
        batch = self._read_batch(PREDICTED, ids, y_score, time, by if takes_by else {})
        default_label = self._settings["default_label"]
        if batch and default_label is not None and self._target.schema.takes("y_pred"):
            # A predicted "0" cannot be paired with the label 0, so it would be lost when it expires.
            self._target.validate("y_score", [row.value for row in batch], len(batch), label=default_label)
        self._add(batch)

    def add_labels(self, ids: Any, y_true: Any, *, time: Any = None) -> None:
        """Add one label or a batch. `time` is when they became known. An id's label cannot be changed."""
        require_aligned({"ids": ids, "y_true": y_true, "time": time})
        self._add(self._read_batch(LABELLED, ids, y_true, time, by={}))

    def advance(self, time: Any = None) -> None:
        """Move the clock, to now by default, so that predictions time out when no traffic comes."""
        self._add([], tick=int(self._time_reader.read(time).max(initial=START_OF_TIME)))

    def update(self, *batch: Any, **named: Any) -> None:
        """Raise an error, since a joiner takes its rows through `add_predictions` and `add_labels`."""
        raise InputError("A LabelJoiner has no update.\nCall add_predictions and add_labels.")

    def _read_batch(self, stage: int, ids: Any, data: Any, time: Any, by: Any) -> list[Entry]:
        """Validate the scores of predictions, or labels if `stage` is `LABELLED`, and return their rows."""
        argument = "y_true" if stage == LABELLED else "y_score"
        row_ids, is_single = read_ids(ids)
        row_count = None if is_single else len(row_ids)
        values = values_by_row(data, argument, row_count)
        if is_single and type(values[0]) is list:  # An evaluator takes a value per class only in a batch.
            self._target.validate(argument, values, row_count=1)
        elif row_ids:
            self._target.validate(argument, data, row_count)
        return entries_of(stage, row_ids, values, self._time_reader.read(time), by)

    def _commit(self, prepare: Callable[[], list[Assignment]]) -> None:
        """Take all the locks, and make the assignments that `prepare` returns in one step."""
        scores_lock = nullcontext() if self._scores is None else self._scores.writing()
        with self._guard.writing(), self._target.writing(), scores_lock:
            assign_atomically(prepare())

    def _add(self, batch: list[Entry], tick: int = START_OF_TIME) -> None:
        """Add a batch, and move the clock to `tick`. The ledger, target and scores change in one step."""
        self._commit(lambda: self._prepare(batch, tick))

    def _prepare(self, batch: list[Entry], tick: int) -> list[Assignment]:
        """Match a batch with the ledger, check the limits, and return the assignments that commit it."""
        ttl_ticks, max_pending = round(self._settings["ttl"] * SECOND), self._settings["max_pending"]
        matcher = Matcher(self._ledger, ttl_ticks, self._settings["default_label"])
        matcher.add(batch)
        matcher.advance_clock(tick)
        for counter, noun in (("pending", "predictions"), ("early", "labels")):
            if matcher.counts[counter] > max_pending:
                raise InputError(
                    f"{matcher.counts[counter]:,} {noun} would wait, and max_pending is {max_pending:,}.\n"
                    "Raise max_pending, or lower ttl."
                )
        steps = matcher.commit_steps()
        if engine := self._target.direct_engine:  # Otherwise a user's `update` decides what the target takes.
            steps.append((self, "_reservations", self._reservations.after(engine, batch, matcher)))
        if self._scores is not None:
            unlabelled = zip(matcher.new_predictions, repeat(None))
            steps += self._scores.commit_steps(self._scores.prepare(unlabelled))
        change = self._prepare_defaulted(matcher.defaulted, self._target.prepare(matcher.pairs), matcher)
        return steps + self._target.commit_steps(change)

    def _prepare_defaulted(
        self, pairs: list[Pair], change: PreparedChange, matcher: Matcher
    ) -> PreparedChange:
        """Add rows with the default label to the target's change, and find by bisection any that it refuses.

        A refused row counts as expired. Raising instead would stop the clock for good.
        """
        try:
            return self._target.prepare(pairs, change)
        except InputError:
            if len(pairs) == 1:
                matcher.counts.update(joined=-1, defaulted=-1, expired=1, refused=1)
                return change
        middle = len(pairs) // 2
        change = self._prepare_defaulted(pairs[:middle], change, matcher)
        return self._prepare_defaulted(pairs[middle:], change, matcher)

    def compute(self) -> Report:
        """Return the counts of the join. For the metrics, call `target.compute()`."""
        counts = dict(self._ledger.counts)
        notes = []
        if refused := counts.pop("refused"):
            notes.append(
                f"The target refused {refused:,} of the expired predictions. "
                "Check that default_label is one of its labels, and any max_slices."
            )
        if stale := counts.pop("stale"):
            notes.append(
                f"{stale:,} of the predictions were older than ttl when they came. If they are a replay, "
                "they count twice, since their ids had been forgotten. Raise ttl, or use a Monitor."
            )
        if counts["unmatched"]:
            notes.append(
                f"{counts['unmatched']:,} of the labels found no prediction within ttl. "
                f"Raise ttl, or check that both sides spell ids alike: 7 is not '007'. {_REPLAY_ADVICE}"
            )
        elif counts["early"] and 0 < counts["defaulted"] == counts["joined"]:
            notes.append(
                f"Every pair has the default label, while labels wait for predictions. {_REPLAY_ADVICE}"
            )
        return Report(counts, notes=notes)

    def _merge(self, other: Self) -> None:
        raise unmergeable_error(type(self).__name__)

    def _accumulators(self) -> list[Accumulator]:
        return [self.target] if self._scores is None else [self.target, self.scores]

    def _overwrite_steps(self, others: list[Accumulator]) -> list[Assignment]:
        """Return the assignments that overwrite `target` and `scores` in place, since users refer to them."""
        return [*chain.from_iterable(map(takeover_assignments, self._accumulators(), others))]

    def copy(self) -> Self:
        """Return an independent copy."""
        # Process the buffered rows before taking the lock, so that writers can go on meanwhile.
        for accumulator in self._accumulators():
            if isinstance(accumulator, Evaluator):
                engine_of(accumulator).current_state()
        duplicate = self.fresh()
        with self._guard.lock:
            copies = [accumulator.copy() for accumulator in self._accumulators()]
            duplicate._ledger, duplicate._reservations = self._ledger.copy(), self._reservations
        assign_atomically(duplicate._overwrite_steps(copies))
        vars(duplicate).update(copy.deepcopy(user_attributes_of(self)))
        return duplicate

    def _replace_state(self, other: Self) -> None:
        # The lock stays, since other threads may be waiting for it.
        unchanged = {name: getattr(self, name) for name in ("_settings", "_target", "_scores", "_guard")}
        take_attributes = self, "__dict__", vars(other) | unchanged
        self._commit(lambda: [take_attributes, *self._overwrite_steps(other._accumulators())])

    def _dump(self) -> State:
        snapshot = self.copy()  # Other threads may go on writing while it is stored.
        state = {
            "target": snapshot.target,
            "scores": snapshot.scores,
            **snapshot._ledger.dump(),
            "queued": [],
        }
        if subclass_attributes := user_attributes_of(self):
            state["added"] = subclass_attributes
        return state

    def _restore(self, state: State) -> None:
        if not is_built_in(type(self)):
            vars(self).update(state.get("added", {}))
        stored = [state["target"], state["scores"]]
        try:
            for ours, theirs in zip(self._accumulators(), stored, strict=False):
                require_same_settings(ours, theirs)
        except MergeError as error:
            raise damaged_state_error("its targets do not fit its settings") from error
        assign_atomically(self._overwrite_steps(stored))
        self._ledger = Ledger.restore(state)
        if engine := self._target.direct_engine:
            self._reservations = Reservations().updated(
                engine.task, zip(self._ledger.entries.values(), repeat(1))
            )
        for row_id, label in state["queued"]:  # A migration cannot join labels, so it leaves them here.
            try:
                self._add(entries_of(LABELLED, [row_id], [label], np.array(self._ledger.clock), by={}))
            except InputError:  # A pair that the target refuses must not keep the file from opening.
                self._ledger.counts["unmatched"] += 1

    @property
    def nbytes(self) -> int:
        """The bytes that the target and the scores hold, plus an estimate for the remembered ids."""
        array_bytes = sum(accumulator.nbytes for accumulator in self._accumulators())
        return array_bytes + _BYTES_PER_ID * len(self._ledger.entries)
