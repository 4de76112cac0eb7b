"""Joins predictions with labels that come later, earlier or never."""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Self

from streameval._text import in_words, show
from streameval._types import Label, State
from streameval.core.accumulator import Accumulator, attributes_of, is_built_in, require_same, takeover
from streameval.core.atomic import Assignment, Locked, assign
from streameval.core.evaluator import Evaluator, engine_of
from streameval.core.user_adapter import schema_of
from streameval.core.wrapping import TakesHalves
from streameval.errors import InputError, MergeError, damaged, in_order_only
from streameval.inputs import settings, times
from streameval.inputs.indexes import require_aligned
from streameval.inputs.schema import Role
from streameval.inputs.slices import read_ids
from streameval.inputs.times import SECOND, TimeReader
from streameval.monitoring.joining import ledger
from streameval.monitoring.joining.ledger import Books, Entry, Ledger
from streameval.monitoring.joining.matching import Matching
from streameval.monitoring.joining.recipient import (
    Recipient,
    Row,
    plain_rows,
    require_one_per_id,
    slices_by_row,
)
from streameval.monitoring.joining.reservations import Reservations
from streameval.report import Report
from streameval.slicing.windowed import Duration

_BYTES_PER_ID = 300
_IN_ORDER = "To replay history, go by time in chunks shorter than ttl, with labels first and time= given."


class LabelJoiner(TakesHalves):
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
        default_label: The label of a prediction that has waited for `ttl`. Without it, that one expires.
        scores: An accumulator that gets every score at once, such as a `ScoreDistribution`.
        max_pending: The most predictions that may wait, and the most labels.
    """

    _machinery = ("_settings", "_times", "_target", "_scores", "_guard", "_ledger", "_reserved")

    def __init__(
        self,
        target: Accumulator,
        ttl: Duration,
        *,
        default_label: Label | None = None,
        scores: Accumulator | None = None,
        max_pending: int = 10_000_000,
    ) -> None:
        self._target = _recipient("target", target, 2, "labels and scores alone, such as BinaryEvaluator()")
        alone = "scores alone, such as ScoreDistribution()"
        self._scores = None if scores is None else _recipient("scores", scores, 1, alone)
        seconds = times.duration("ttl", ttl)
        super().__init__(
            target=target.fresh(),
            ttl=seconds,
            default_label=settings.label("default_label", default_label),
            scores=None if scores is None else scores.fresh(),
            max_pending=settings.whole("max_pending", max_pending, least=1),
        )
        if (keep := self._target.schema.keep) is not None and seconds > keep:
            raise InputError(
                f"ttl is {show(ttl)}, longer than the target's keep ({keep:g} s), so pairs would be lost.\n"
                "Raise keep, or lower ttl."
            )
        self._times = (
            self._target.schema.times or (self._scores and self._scores.schema.times) or TimeReader()
        )
        self._guard, self._ledger = Locked(), Ledger(Books(), [])
        engine = self._target.plain_engine
        self._reserved = Reservations(None if engine is None else engine.task)
        if default_label is not None:
            try:
                self._target.check_half(0, self._settings["default_label"], None)
            except InputError as error:
                raise settings.refusal(
                    "default_label", default_label, "one of the target's labels"
                ) from error

    @property
    def target(self) -> Any:
        """The accumulator of the joined pairs."""
        return self._target.accumulator

    @property
    def scores(self) -> Any:
        """The accumulator of all the scores, or None."""
        return None if self._scores is None else self._scores.accumulator

    def add_predictions(self, ids: Any, y_score: Any, *, time: Any = None, by: Any = None) -> None:
        """Add one prediction or a batch. `time` and `by` are those of `Windowed` and `Sliced`."""
        require_aligned({"ids": ids, "y_score": y_score, "time": time, "by": by})
        keys, values, ticks, shape = self._read(ids, y_score, 1, time)
        default_label = self._settings["default_label"]
        if keys and default_label is not None and self._target.schema.takes("y_pred"):
            # A predicted "0" cannot be paired with the label 0, so it would be lost when it expires.
            self._target.check_half(1, values, len(keys), default_label)
        sliced = any(own is not None and own.schema.takes("by") for own in (self._target, self._scores))
        slices = slices_by_row(by, len(keys)) if sliced else [()] * len(keys)

        def match(matching: Matching) -> None:
            for at, (key, score, tick, own) in enumerate(zip(keys, values, ticks, slices, strict=True)):
                matching.predict(key, Row((score,), tick, own, (at,) if shape else ()))

        self._transact(match)

    def add_labels(self, ids: Any, y_true: Any, *, time: Any = None) -> None:
        """Add one label or a batch. `time` is when they became known."""
        require_aligned({"ids": ids, "y_true": y_true, "time": time})
        keys, values, ticks, shape = self._read(ids, y_true, 0, time)

        def match(matching: Matching) -> None:
            self._reserved.require_two_labels(self._target.constraints, values, shape)
            for key, label, tick in zip(keys, values, ticks, strict=True):
                matching.label(key, label, tick)

        self._transact(match)

    def advance(self, time: Any = None) -> None:
        """Move the clock, to now by default, so that predictions time out when no traffic comes."""
        ticks = self._times.read(time)
        self._transact(lambda matching: matching.move_clock(int(ticks.max(initial=matching.books.clock))))

    def update(self, *batch: Any, **named: Any) -> None:
        """Not for a joiner, whose rows come in halves."""
        raise InputError("A LabelJoiner has no update.\nCall add_predictions and add_labels.")

    def _read(
        self, ids: Any, data: Any, place: int, time: Any
    ) -> tuple[list[Label], list[Any], list[int], tuple[int, ...]]:
        """The ids, their halves, their times, and the shape in which they came."""
        keys, alone = read_ids(ids)
        rows = None if alone else len(keys)
        values = plain_rows(data, ("y_true", "y_score")[place], rows)
        if alone and type(values[0]) is list:
            self._target.check_half(place, values, 1)
        elif keys:
            self._target.check_half(place, data, rows)
        ticks = self._times.read(time)
        if ticks.ndim:
            require_one_per_id("time", len(ticks), "value", len(keys))
        return (
            keys,
            values,
            ticks.tolist() if ticks.ndim else [int(ticks)] * len(keys),
            () if alone else (len(keys),),
        )

    def _locked(self, action: Callable[[], Any]) -> Any:
        scores = nullcontext() if self._scores is None else self._scores.writing()
        with self._guard.writing(), self._target.writing(), scores:
            return action()

    def _transact(self, match: Callable[[Matching], None]) -> None:
        """Everything is prepared first. Then the ledger and both recipients change in one step."""
        self._locked(lambda: assign(self._prepared(match)))

    def _prepared(self, match: Callable[[Matching], None]) -> list[Assignment]:
        given, most = self._settings, self._settings["max_pending"]
        match(matching := Matching(self._ledger, round(given["ttl"] * SECOND), given["default_label"]))
        matching.move_clock((books := matching.books).clock)
        for tally, what in (("pending", "predictions"), ("early", "labels")):
            if books.tallies[tally] > most:
                raise InputError(
                    f"{books.tallies[tally]:,} {what} would wait, and max_pending is {most:,}.\n"
                    "Raise max_pending, or lower ttl."
                )
        reserved = self._reserved.changed(self._ledger.changes())
        reserved.require_room(
            self._target.constraints, self._reserved, matching.scores, matching.pairs + matching.defaulted
        )
        steps = [] if self._scores is None else self._scores.keeping(self._scores.drafted(matching.scores))
        draft = self._with_defaulted(self._target.drafted(matching.pairs), matching.defaulted, books)
        return [
            *steps,
            *self._target.keeping(draft),
            (self._ledger, "books", books),
            (self, "_reserved", reserved),
        ]

    def _with_defaulted(self, draft: Any, rows: list[Row], books: Books) -> Any:
        """A row that the target refuses now expires, or it would block the clock for good."""
        try:
            return self._target.drafted(rows, draft)
        except InputError:
            if len(rows) == 1:
                books.tallies.update(joined=-1, defaulted=-1, expired=1, refused=1)
                return draft
        draft = self._with_defaulted(draft, rows[: len(rows) // 2], books)
        return self._with_defaulted(draft, rows[len(rows) // 2 :], books)

    def compute(self) -> Report:
        """The joiner's own counts. The metrics are those of `target`."""
        counts = dict(self._ledger.books.tallies)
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
                f"Raise ttl, or check that both sides spell ids alike: 7 is not '7'. {_IN_ORDER}"
            )
        elif counts["early"] and 0 < counts["defaulted"] == counts["joined"]:
            notes.append(f"Every pair has the default label, while labels wait for predictions. {_IN_ORDER}")
        return Report(counts, notes=notes)

    def _merge(self, other: Self) -> None:
        raise in_order_only(type(self).__name__)

    def _snapshot(self) -> tuple[Books, list[Entry], Any, Any]:
        parts = self.target, self.scores
        for part in parts:
            if isinstance(part, Evaluator):
                engine_of(part).snapshot()  # Most of the folding happens before the writers must wait.
        with self._guard.lock:
            target, scores = (None if part is None else part.copy() for part in parts)
            return *self._ledger.kept(), target, scores

    def _fill(self, books: Books, entries: list[Entry], target: Any, scores: Any) -> None:
        self._ledger = Ledger(books, entries)
        self._reserved = Reservations(self._reserved.task).changed((entry, 1) for entry in entries)
        assign(self._targets_taking(target, scores))

    def _targets_taking(self, target: Any, scores: Any) -> list[Assignment]:
        """In place, since users hold on to the targets."""
        return takeover(self.target, target) + ([] if self.scores is None else takeover(self.scores, scores))

    def copy(self) -> Self:
        """An independent copy."""
        duplicate = self.fresh()
        duplicate._fill(*self._snapshot())
        vars(duplicate).update(copy.deepcopy(attributes_of(self)))
        return duplicate

    def _become(self, other: Self) -> None:
        staying = {name: getattr(self, name) for name in ("_settings", "_target", "_scores", "_guard")}
        own = self, "__dict__", vars(other) | staying
        self._locked(lambda: assign([own, *self._targets_taking(other.target, other.scores)]))

    def _dump(self) -> State:
        (books, entries, target, scores), added = self._snapshot(), attributes_of(self)
        state = {"target": target, "scores": scores, **ledger.dump(books, entries)}
        return state | ({"added": added} if added else {})

    def _restore(self, state: State) -> None:
        if not is_built_in(type(self)):
            vars(self).update(state.get("added", {}))
        try:
            require_same(self.target, state["target"])
            if self.scores is not None:
                require_same(self.scores, state["scores"])
        except MergeError as error:
            raise damaged("its targets do not fit its settings") from error
        self._fill(*ledger.restore(state), state["target"], state["scores"])

    @property
    def nbytes(self) -> int:
        """The bytes of the arrays that it holds now."""
        held = self.target.nbytes + (0 if self.scores is None else self.scores.nbytes)
        return int(held + _BYTES_PER_ID * len(self._ledger.entries))


def _recipient(name: str, accumulator: object, count: int, holding: str) -> Recipient:
    wanted = f"an accumulator of {holding}"
    if not isinstance(accumulator, Accumulator) or isinstance(accumulator, LabelJoiner):
        raise settings.refusal(name, accumulator, wanted)
    recipient = Recipient(accumulator)
    schema = schema_of(recipient.innermost)
    halves = [own for own in schema.arguments.values() if own.role not in (Role.TIME, Role.SLICE)]
    fits = (
        sum(own.required for own in halves) == count
        and all(own.role is not Role.ID for own in halves)
        and not schema.models
    )
    if not fits and not schema.takes_any:
        held = (
            f"a {type(recipient.innermost).__name__}, whose update takes {in_words(list(schema.arguments))}"
        )
        raise InputError(f"{name} holds {held}.\nPass {wanted}.")
    return recipient
