"""`Slices`: the task of one state for all rows, and one for each value of each column."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, filterfalse, repeat
from typing import Any, NamedTuple

import numpy as np

from streameval._cached import cached
from streameval._layers import Layers
from streameval._sentences import Advice, Sentence
from streameval._text import show
from streameval._types import Label, State
from streameval.core.table import Table
from streameval.core.task import Task
from streameval.errors import Fault, InputError, MergeError, bad_value, expect
from streameval.inputs.reader import Reader
from streameval.inputs.rows import ABSENT, Coded, Rows
from streameval.inputs.schema import Argument, Role
from streameval.inputs.slices import SliceKey, crossed, members, read_by
from streameval.slicing import parts
from streameval.slicing.slice_names import in_order

_EVENT_VALUES = frozenset({str, int, bool, type(None), np.str_, np.int32, np.int64, np.bool_})
_MOST_PLAIN, _SIZE = 4096, object()
_FEWER = Sentence(Advice("max_slices", "Raise max_slices, or group", "Group"), " rare values into one.")


class By(NamedTuple):
    """The name of a column of rows that holds slice values."""

    column: str


class SliceStates(NamedTuple):
    overall: Any
    slices: Table


class Seen(NamedTuple):
    overall: Any
    folded: Table  # The state's slices.
    met: Layers[SliceKey, Any]  # Those that are newer, or have a seen of their own.
    size: int
    # Memos of what was found to add no slice: the `by` of events, and by column, the numbers in batches.
    plain: dict[Any, Any]
    numbers: dict[str, Any]

    def absent(self, keys: Iterable[SliceKey]) -> list[SliceKey]:
        return self.met.absent(filterfalse(self.folded.numbers.__contains__, keys))

    def new_in(self, name: Any, column: Coded) -> list[SliceKey]:
        def look_up(values: Sequence[Any]) -> list[int]:
            new.extend(self.absent(zip(repeat(name), values)))
            absent = {value for _, value in new}
            return [-(value in absent) for value in values]

        if type(column.values) is not range or len(column.values) > 8 * len(column):
            return self.absent(zip(repeat(name), column.used()))
        new: list[SliceKey] = []
        column.translated(look_up, self.numbers.setdefault(name, {}))
        return new


class Pairs:
    """The `by` of an event. It is hashed by identity, which is several times faster than by its pairs."""

    __slots__ = ("keys",)

    def __init__(self, keys: tuple[SliceKey, ...]) -> None:
        self.keys = keys


def _remembered(memo: dict[Any, Any], keys: tuple[SliceKey, ...]) -> Pairs:
    """The memo has a level for each column's name and value in turn, and the pairs under None."""
    if (size := memo.get(_SIZE, 0)) >= _MOST_PLAIN:
        return Pairs(keys)
    known = memo
    for name, value in keys:
        known = known.setdefault(name, {}).setdefault(value, {})
    memo[_SIZE] = size + (None not in known)
    return known.setdefault(None, Pairs(keys))  # type: ignore[no-any-return]


class SlicesReader(Reader):
    def __init__(self, task: "Slices") -> None:
        inner, self._slices_of = task.inner, task.slices_of
        self.inner, self._each_has_a_seen = inner.reader, inner.refuses_parts
        self.schema = inner.schema.also("by", Argument(Role.SLICE))
        self.event_size = self.inner.event_size + 1
        self.plain_scores = Reader.plain_scores if inner.refuses_parts else self.inner.plain_scores

    def bind(self, batch: Sequence[Any], named: dict[str, Any]) -> Any:
        by = named.pop("by", None)
        return self.inner.bind(batch, named), by

    def read(self, call: Any) -> Rows:
        by, rows = read_by(call[1]), self.inner.read(call[0])
        columns = {
            By(name): Coded(rows.spread(f"by[{name!r}]", own.codes), own.values) for name, own in by.items()
        }
        return rows.having(columns)

    def event(self, seen: Seen, call: Any) -> tuple[Any, ...] | None:
        inner, by = call
        if type(by) is not dict or (event := self.inner.event(seen.overall, inner)) is None:
            return None
        try:
            known = seen.plain
            for name in by:
                known = known[name][by[name]]
            if not self._each_has_a_seen:
                return (*event, known[None])
        except (KeyError, TypeError):
            pass
        if not all(isinstance(name, str) and type(own) in _EVENT_VALUES for name, own in by.items()):
            return None
        for key in self._slices_of(by.items()):
            if self._each_has_a_seen:
                if (own := seen.met.get(key)) is None or self.inner.event(own, inner) is None:
                    return None
            elif key not in seen.folded.numbers and seen.met.get(key) is None:
                return None
        return (*event, _remembered(seen.plain, tuple(by.items())))

    def read_events(self, events: list[Sequence[Any]]) -> Rows:
        keys = Coded.of(events[-1])
        kinds = [
            {
                str.__str__(name): own.item() if isinstance(own, np.generic) else own
                for name, own in pairs.keys
            }
            for pairs in keys.values
        ]
        names = dict.fromkeys(name for kind in kinds for name in kind)
        columns = {
            By(name): Coded.of([kind.get(name, ABSENT) for kind in kinds])[keys.codes] for name in names
        }
        return self.inner.read_events(events[:-1]).having(columns)


@dataclass(frozen=True)
class Slices(Task[SliceStates]):
    inner: Task[Any]
    max_slices: int
    cross: bool

    @cached
    def reader(self) -> SlicesReader:
        return SlicesReader(self)

    def slices_of(self, by: Iterable[SliceKey]) -> Iterable[SliceKey]:
        """Those of one row."""
        return crossed(by) if self.cross else by

    def _apart(self, rows: Rows) -> tuple[dict[Any, Coded], Rows]:
        names = [name for name in rows.columns if type(name) is By]
        by: dict[Any, Coded] = {name.column: rows.columns[name] for name in names}
        for one, other in combinations(sorted(by), 2) if self.cross else ():
            by[one, other] = _paired(by[one], by[other])
        return by, rows.without(names)

    @cached
    def empty(self) -> SliceStates:
        return SliceStates(self.inner.empty, self.inner.table(in_order))

    def seen(self, state: SliceStates) -> Seen:
        return Seen(self.inner.seen(state.overall), state.slices, Layers(), len(state.slices.numbers), {}, {})

    def admit(self, seen: Seen, rows: Rows) -> Seen:
        by, rest = self._apart(rows)
        new: list[SliceKey] = []
        room = max(self.max_slices - seen.size, 0)
        for name, column in by.items():
            new += seen.new_in(name, column)
            if len(new) > room:
                raise self.one_too_many(new[room], rows.position(column.first_row(new[room][1]))[:1])
        overall = self.inner.admit(seen.overall, rest)
        if self.inner.refuses_parts:
            pieces = ((key, self._seen_in(seen, key), own) for key, own in _pieces(by, rest.placed()))
            met = parts.admitted(self.inner, pieces)
        else:
            met = dict.fromkeys(new, True)
        # This seen may be dropped, so it shares memos only with one that knows the same slices.
        memos = ({}, {}) if new else (seen.plain, seen.numbers)
        return Seen(overall, seen.folded, seen.met.plus(met), seen.size + len(new), *memos)

    def _seen_in(self, seen: Seen, key: SliceKey) -> Any:
        own = seen.met.get(key)
        return seen.folded.seen(key) if own is None else own

    def one_too_many(self, key: SliceKey, position: tuple[int, ...]) -> InputError:
        limit = Sentence(Advice("limit", "max_slices", "the limit"), f" ({self.max_slices:,})")
        *others, last = members(key)
        beside = "".join(f"which with {show(column)} = {show(value)} is " for column, value in others)
        remedy = _FEWER + " Each pair of values counts as a slice." * self.cross
        return bad_value(Fault("by", position, f"{beside}one slice more than " + limit, remedy, *last))

    def negatives(self, seen: Seen) -> tuple[Label, ...]:
        return self.inner.negatives(seen.overall)

    def has_units(self, seen: Seen) -> bool | None:
        return self.inner.has_units(seen.overall)

    def room(self, state: SliceStates, seen: Seen) -> int:
        return parts.room_of(self, state, seen)

    def room_as_a_part(self, seen: Seen) -> int:
        return (1 + seen.size) * self.inner.room_as_a_part(seen.overall)

    def most_room(self, held: int) -> int:
        return self.inner.most_room(held)

    def fold(self, state: SliceStates, rows: Rows, seen: Seen, *, may_spill: bool) -> SliceStates:
        def seen_of(key: SliceKey) -> Any:
            return self._seen_in(seen, key) if self.inner.refuses_parts else None

        by, rest = self._apart(rows)
        columns = [
            Coded(column.codes, [own if own is ABSENT else (name, own) for own in column.values])
            for name, column in zip(by, map(Coded.dense, by.values()), strict=True)
        ]
        slices = state.slices.folded(columns, rest, seen_of, may_spill)
        return SliceStates(self.inner.fold(state.overall, rest, seen.overall, may_spill=may_spill), slices)

    def merge(self, states: Sequence[SliceStates], *, within_limits: bool) -> SliceStates:
        keys = [state.slices.numbers for state in states]
        if within_limits and (count := len(set().union(*keys))) > max(self.max_slices, *map(len, keys)):
            problem = f"This merge would make {count:,} slices, and max_slices is {self.max_slices:,}.\n"
            raise MergeError(problem + _FEWER)
        overall = self.inner.merge([state.overall for state in states], within_limits=within_limits)
        ours, *others = (state.slices for state in states)
        return SliceStates(overall, ours.merged(others, within_limits=within_limits))

    def dump(self, state: SliceStates) -> State:
        slices = state.slices.dump("slices", map(_stored_key, state.slices.numbers))
        return {"overall": self.inner.dump(state.overall), **slices}

    def restore(self, stored: State) -> SliceStates:
        entries, states = parts.stored_cells(stored["slices"], 2)
        keys: list[Any] = [
            tuple(map(tuple, own) if self.cross and type(own[0]) is list else own) for own in entries
        ]
        expect(all(map(_is_key, keys)) and len(set(keys)) == len(keys), "a slice is malformed")
        slices = self.empty.slices.restored(keys, states, stored.get("sheets", []))
        return SliceStates(self.inner.restore(stored["overall"]), slices)

    def nbytes(self, state: SliceStates) -> int:
        return self.inner.nbytes(state.overall) + state.slices.nbytes


def _paired(one: Coded, other: Coded) -> Coded:
    numbered = Coded.of_integers(one.codes.astype(np.int64) * len(other.values) + other.codes).dense()
    codes = (divmod(number, len(other.values)) for number in numbered.values)
    pairs = ((one.values[first], other.values[second]) for first, second in codes)
    return Coded.of([ABSENT if ABSENT in pair else pair for pair in pairs])[numbered.codes]


def _stored_key(key: SliceKey) -> list[Any]:
    return [*map(list, key)] if type(key[0]) is tuple else list(key)


def _is_key(key: SliceKey) -> bool:
    if type(key[0]) is tuple and not (len(key[0]) == 2 and key[0][0] < key[0][1]):
        return False
    return all(
        type(column) is str and (own is None or type(own) in (str, int, bool)) for column, own in members(key)
    )


def _pieces(by: dict[Any, Coded], rows: Rows) -> Iterator[tuple[SliceKey, Rows]]:
    return (((name, value), own) for name, column in by.items() for value, own in rows.split(column))
