"""`LabelJoiner`: joins predictions with labels that come later, earlier or never."""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple, Self

from streameval._text import join_with_and, show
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
from streameval.core.user_adapter import schema_of
from streameval.core.wrapping import JoinerBase
from streameval.errors import InputError, MergeError, damaged_state_error, unmergeable_error
from streameval.inputs import settings, times
from streameval.inputs.indexes import require_aligned
from streameval.inputs.labels import read_ids
from streameval.inputs.schema import Role
from streameval.inputs.times import SECOND, TimeReader
from streameval.monitoring.joining.ledger import Entry, Ledger, LedgerState, dump_ledger, restore_ledger
from streameval.monitoring.joining.matching import Matcher
from streameval.monitoring.joining.reservations import Reservations
from streameval.monitoring.joining.rows import Row, Value, require_one_per_id, slices_by_row, values_by_row
from streameval.monitoring.joining.two_phase import (
    LABEL_ARGUMENT,
    SCORE_ARGUMENT,
    PreparedChange,
    TwoPhaseWriter,
)
from streameval.report import Report
from streameval.slicing.windowed import Duration

_BYTES_PER_ID = 300  # An estimate for the Python objects of one entry in the ledger.
_REPLAY_ADVICE = (
    "To replay history, go by time in chunks shorter than ttl, with labels first and time= given."
)


class _JoinerSnapshot(NamedTuple):
    """A consistent copy of all that a joiner holds."""

    ledger_state: LedgerState
    entries: list[Entry]
    target: Accumulator
    scores: Accumulator | None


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
        self._target = _writer_for("target", target, takes_labels=True)
        self._scores = None if scores is None else _writer_for("scores", scores, takes_labels=False)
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
        self._guard, self._ledger = LockOwner(), Ledger(LedgerState(), [])
        engine = self._target.direct_engine
        self._reservations = Reservations(None if engine is None else engine.task)
        if (label := self._settings["default_label"]) is not None:
            try:
                self._target.validate_argument(LABEL_ARGUMENT, label, row_count=None)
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
        row_ids, scores, ticks, is_single = self._read_batch(ids, y_score, SCORE_ARGUMENT, time)
        default_label = self._settings["default_label"]
        if row_ids and default_label is not None and self._target.schema.takes("y_pred"):
            # A predicted "0" cannot be paired with the label 0, so it would be lost when it expires.
            self._target.validate_argument(SCORE_ARGUMENT, scores, len(row_ids), label=default_label)
        takes_by = any(writer and writer.schema.takes("by") for writer in (self._target, self._scores))
        slices = slices_by_row(by, len(row_ids)) if takes_by else [()] * len(row_ids)

        def match(matcher: Matcher) -> None:
            rows = zip(row_ids, scores, ticks, slices, strict=True)
            for index, (row_id, score, tick, row_slices) in enumerate(rows):
                matcher.add_prediction(row_id, Row((score,), tick, row_slices, () if is_single else (index,)))

        self._transact(match)

    def add_labels(self, ids: Any, y_true: Any, *, time: Any = None) -> None:
        """Add one label or a batch. `time` is when they became known."""
        require_aligned({"ids": ids, "y_true": y_true, "time": time})
        row_ids, labels, ticks, is_single = self._read_batch(ids, y_true, LABEL_ARGUMENT, time)

        def match(matcher: Matcher) -> None:
            shape = () if is_single else (len(labels),)
            self._reservations.refuse_third_label(self._target.constraints, labels, shape)
            for row_id, label, tick in zip(row_ids, labels, ticks, strict=True):
                matcher.add_label(row_id, label, tick)

        self._transact(match)

    def advance(self, time: Any = None) -> None:
        """Move the clock, to now by default, so that predictions time out when no traffic comes."""
        ticks = self._time_reader.read(time)
        self._transact(lambda matcher: matcher.advance_clock(int(ticks.max(initial=matcher.state.clock))))

    def update(self, *batch: Any, **named: Any) -> None:
        """Raise an error, since a joiner takes its rows through `add_predictions` and `add_labels`."""
        raise InputError("A LabelJoiner has no update.\nCall add_predictions and add_labels.")

    def _read_batch(
        self, ids: Any, data: Any, position: int, time: Any
    ) -> tuple[list[Label], list[Value], list[int], bool]:
        """Validate labels or scores. Return each row's id, value and time, and whether one row came alone."""
        row_ids, is_single = read_ids(ids)
        row_count = None if is_single else len(row_ids)
        values = values_by_row(data, "y_true" if position == LABEL_ARGUMENT else "y_score", row_count)
        if is_single and type(values[0]) is list:  # An evaluator takes a value per class only in a batch.
            self._target.validate_argument(position, values, row_count=1)
        elif row_ids:
            self._target.validate_argument(position, data, row_count)
        ticks = self._time_reader.read(time)
        if not ticks.ndim:
            return row_ids, values, [int(ticks)] * len(row_ids), is_single
        require_one_per_id("time", len(ticks), "value", len(row_ids))
        return row_ids, values, ticks.tolist(), is_single

    def _commit(self, prepare: Callable[[], list[Assignment]]) -> None:
        """Take all the locks, and make the assignments that `prepare` returns in one step."""
        scores_lock = nullcontext() if self._scores is None else self._scores.writing()
        with self._guard.writing(), self._target.writing(), scores_lock:
            assign_atomically(prepare())

    def _transact(self, match: Callable[[Matcher], None]) -> None:
        """Prepare everything that `match` causes, then change the ledger, target and scores in one step."""
        self._commit(lambda: self._prepare(match))

    def _prepare(self, match: Callable[[Matcher], None]) -> list[Assignment]:
        """Run `match` on the ledger, check the limits, and return the assignments that commit the result."""
        ttl_ticks, max_pending = round(self._settings["ttl"] * SECOND), self._settings["max_pending"]
        matcher = Matcher(self._ledger, ttl_ticks, self._settings["default_label"])
        match(matcher)
        state = matcher.state
        matcher.advance_clock(state.clock)  # The last row may itself be older than ttl.
        for counter, noun in (("pending", "predictions"), ("early", "labels")):
            if state.counts[counter] > max_pending:
                raise InputError(
                    f"{state.counts[counter]:,} {noun} would wait, and max_pending is {max_pending:,}.\n"
                    "Raise max_pending, or lower ttl."
                )
        reservations = self._reservations.updated(self._ledger.changes())
        reservations.refuse_too_many_slices(
            self._target.constraints,
            previous=self._reservations,
            new=matcher.new_predictions,
            joined=matcher.pairs + matcher.defaulted,
        )
        steps: list[Assignment] = []
        if self._scores is not None:
            steps += self._scores.commit_steps(self._scores.prepare(matcher.new_predictions))
        change = self._prepare_defaulted(matcher.defaulted, self._target.prepare(matcher.pairs), state)
        return [
            *steps,
            *self._target.commit_steps(change),
            (self._ledger, "state", state),
            (self, "_reservations", reservations),
        ]

    def _prepare_defaulted(
        self, rows: list[Row], change: PreparedChange, state: LedgerState
    ) -> PreparedChange:
        """Add rows with the default label to the target's change, and find by bisection any that it refuses.

        A refused row counts as expired. Raising instead would stop the clock for good.
        """
        try:
            return self._target.prepare(rows, change)
        except InputError:
            if len(rows) == 1:
                state.counts.update(joined=-1, defaulted=-1, expired=1, refused=1)
                return change
        middle = len(rows) // 2
        change = self._prepare_defaulted(rows[:middle], change, state)
        return self._prepare_defaulted(rows[middle:], change, state)

    def compute(self) -> Report:
        """Return the counts of the join. For the metrics, call `target.compute()`."""
        counts = dict(self._ledger.state.counts)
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
                f"Raise ttl, or check that both sides spell ids alike: 7 is not '7'. {_REPLAY_ADVICE}"
            )
        elif counts["early"] and 0 < counts["defaulted"] == counts["joined"]:
            notes.append(
                f"Every pair has the default label, while labels wait for predictions. {_REPLAY_ADVICE}"
            )
        return Report(counts, notes=notes)

    def _merge(self, other: Self) -> None:
        raise unmergeable_error(type(self).__name__)

    def _snapshot(self) -> _JoinerSnapshot:
        # Process the buffered rows before taking the lock, so that writers can go on meanwhile.
        for accumulator in (self.target, self.scores):
            if isinstance(accumulator, Evaluator):
                engine_of(accumulator).current_state()
        with self._guard.lock:
            target, scores = self.target.copy(), None if self.scores is None else self.scores.copy()
            return _JoinerSnapshot(*self._ledger.snapshot(), target, scores)

    def _load_snapshot(self, snapshot: _JoinerSnapshot) -> None:
        self._ledger = Ledger(snapshot.ledger_state, snapshot.entries)
        additions = ((entry, 1) for entry in snapshot.entries)
        self._reservations = Reservations(self._reservations.task).updated(additions)
        assign_atomically(self._overwrite_steps(snapshot.target, snapshot.scores))

    def _overwrite_steps(self, target: Accumulator, scores: Accumulator | None) -> list[Assignment]:
        """Return the assignments that overwrite `target` and `scores` in place, since users refer to them."""
        steps = takeover_assignments(self.target, target)
        if self.scores is not None and scores is not None:
            steps = steps + takeover_assignments(self.scores, scores)
        return steps

    def copy(self) -> Self:
        """Return an independent copy."""
        duplicate = self.fresh()
        duplicate._load_snapshot(self._snapshot())
        vars(duplicate).update(copy.deepcopy(user_attributes_of(self)))
        return duplicate

    def _replace_state(self, other: Self) -> None:
        # The lock stays, since other threads may be waiting for it.
        unchanged = {name: getattr(self, name) for name in ("_settings", "_target", "_scores", "_guard")}
        take_attributes = self, "__dict__", vars(other) | unchanged
        self._commit(lambda: [take_attributes, *self._overwrite_steps(other.target, other.scores)])

    def _dump(self) -> State:
        ledger_state, entries, target, scores = self._snapshot()
        state = {"target": target, "scores": scores, **dump_ledger(ledger_state, entries)}
        if subclass_attributes := user_attributes_of(self):
            state["added"] = subclass_attributes
        return state

    def _restore(self, state: State) -> None:
        if not is_built_in(type(self)):
            vars(self).update(state.get("added", {}))
        try:
            require_same_settings(self.target, state["target"])
            if self.scores is not None:
                require_same_settings(self.scores, state["scores"])
        except MergeError as error:
            raise damaged_state_error("its targets do not fit its settings") from error
        self._load_snapshot(_JoinerSnapshot(*restore_ledger(state), state["target"], state["scores"]))

    @property
    def nbytes(self) -> int:
        """The bytes that the target and the scores hold, plus an estimate for the remembered ids."""
        array_bytes = self.target.nbytes + (0 if self.scores is None else self.scores.nbytes)
        return int(array_bytes + _BYTES_PER_ID * len(self._ledger.entries))


def _writer_for(setting: str, accumulator: object, *, takes_labels: bool) -> TwoPhaseWriter:
    """Return a writer for `target` or `scores`, or raise if its `update` needs more than a joiner has."""
    if takes_labels:
        required_count, wanted = 2, "an accumulator of labels and scores alone, such as BinaryEvaluator()"
    else:
        required_count, wanted = 1, "an accumulator of scores alone, such as ScoreDistribution()"
    if not isinstance(accumulator, Accumulator) or isinstance(accumulator, LabelJoiner):
        raise settings.setting_error(setting, accumulator, wanted)
    writer = TwoPhaseWriter(accumulator)
    schema = schema_of(writer.group_template)
    supplied_roles = Role.TIME, Role.SLICE  # A joiner can pass these on.
    arguments = [argument for argument in schema.arguments.values() if argument.role not in supplied_roles]
    fits = (
        sum(argument.required for argument in arguments) == required_count
        and all(argument.role is not Role.ID for argument in arguments)
        and not schema.models
    )
    if not fits and not schema.takes_any:
        raise InputError(
            f"{setting} holds a {type(writer.group_template).__name__}, whose update takes "
            f"{join_with_and(list(schema.arguments))}.\nPass {wanted}."
        )
    return writer
