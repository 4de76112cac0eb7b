"""`Slices`: the task of one state for all rows, and one for each value of each column."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, filterfalse, repeat
from typing import Any, NamedTuple

import numpy as np

from streameval._cached import cached
from streameval._layered_dict import LayeredDict
from streameval._sentences import Advice, Sentence
from streameval._text import show
from streameval._types import Label, State
from streameval.core.table import Table
from streameval.core.task import Task
from streameval.errors import Fault, InputError, MergeError, bad_value, expect
from streameval.inputs.reader import Reader
from streameval.inputs.rows import ABSENT, Categorical, Rows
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


class Constraints(NamedTuple):
    overall: Any
    folded: Table  # The state's slices.
    met: LayeredDict[SliceKey, Any]  # Those that are newer, or have a seen of their own.
    size: int
    # Memos of what was found to add no slice: the `by` of events, and by column, the numbers in batches.
    plain: dict[Any, Any]
    numbers: dict[str, Any]

    def absent(self, keys: Iterable[SliceKey]) -> list[SliceKey]:
        return self.met.absent(filterfalse(self.folded.numbers.__contains__, keys))

    def new_in(self, name: Any, column: Categorical) -> list[SliceKey]:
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
        self.inner, self._slices_have_constraints = inner.reader, inner.refuses_parts
        self.schema = inner.schema.also("by", Argument(Role.SLICE))
        self.event_size = self.inner.event_size + 1
        self.plain_scores = Reader.plain_scores if inner.refuses_parts else self.inner.plain_scores

    def bind(self, batch: Sequence[Any], named: dict[str, Any]) -> Any:
        by = named.pop("by", None)
        return self.inner.bind(batch, named), by

    def read(self, call: Any) -> Rows:
        by, rows = read_by(call[1]), self.inner.read(call[0])
        columns = {
            By(name): Categorical(rows.spread(f"by[{name!r}]", own.codes), own.values)
            for name, own in by.items()
        }
        return rows.having(columns)

    def event(self, constraints: Constraints, call: Any) -> tuple[Any, ...] | None:
        inner, by = call
        if type(by) is not dict or (event := self.inner.event(constraints.overall, inner)) is None:
            return None
        try:
            known = constraints.plain
            for name in by:
                known = known[name][by[name]]
            if not self._slices_have_constraints:
                return (*event, known[None])
        except (KeyError, TypeError):
            pass
        if not all(isinstance(name, str) and type(own) in _EVENT_VALUES for name, own in by.items()):
            return None
        for key in self._slices_of(by.items()):
            if self._slices_have_constraints:
                if (own := constraints.met.get(key)) is None or self.inner.event(own, inner) is None:
                    return None
            elif key not in constraints.folded.numbers and constraints.met.get(key) is None:
                return None
        return (*event, _remembered(constraints.plain, tuple(by.items())))

    def read_events(self, events: list[Sequence[Any]]) -> Rows:
        keys = Categorical.of(events[-1])
        kinds = [
            {
                str.__str__(name): own.item() if isinstance(own, np.generic) else own
                for name, own in pairs.keys
            }
            for pairs in keys.values
        ]
        names = dict.fromkeys(name for kind in kinds for name in kind)
        columns = {
            By(name): Categorical.of([kind.get(name, ABSENT) for kind in kinds])[keys.codes] for name in names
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

    def _apart(self, rows: Rows) -> tuple[dict[Any, Categorical], Rows]:
        names = [name for name in rows.columns if type(name) is By]
        by: dict[Any, Categorical] = {name.column: rows.columns[name] for name in names}
        for one, other in combinations(sorted(by), 2) if self.cross else ():
            by[one, other] = _paired(by[one], by[other])
        return by, rows.without(names)

    @cached
    def empty(self) -> SliceStates:
        return SliceStates(self.inner.empty, self.inner.table(in_order))

    def constraints(self, state: SliceStates) -> Constraints:
        return Constraints(
            self.inner.constraints(state.overall),
            state.slices,
            LayeredDict(),
            len(state.slices.numbers),
            {},
            {},
        )

    def validate(self, constraints: Constraints, rows: Rows) -> Constraints:
        by, rest = self._apart(rows)
        new: list[SliceKey] = []
        room = max(self.max_slices - constraints.size, 0)
        for name, column in by.items():
            new += constraints.new_in(name, column)
            if len(new) > room:
                raise self.one_too_many(new[room], rows.position(column.first_row(new[room][1]))[:1])
        overall = self.inner.validate(constraints.overall, rest)
        if self.inner.refuses_parts:
            pieces = (
                (key, self._constraints_in(constraints, key), own) for key, own in _pieces(by, rest.placed())
            )
            met = parts.validated(self.inner, pieces)
        else:
            met = dict.fromkeys(new, True)
        # This seen may be dropped, so it shares memos only with one that knows the same slices.
        memos = ({}, {}) if new else (constraints.plain, constraints.numbers)
        return Constraints(
            overall, constraints.folded, constraints.met.updated(met), constraints.size + len(new), *memos
        )

    def _constraints_in(self, constraints: Constraints, key: SliceKey) -> Any:
        own = constraints.met.get(key)
        return constraints.folded.constraints(key) if own is None else own

    def one_too_many(self, key: SliceKey, position: tuple[int, ...]) -> InputError:
        limit = Sentence(Advice("limit", "max_slices", "the limit"), f" ({self.max_slices:,})")
        *others, last = members(key)
        beside = "".join(f"which with {show(column)} = {show(value)} is " for column, value in others)
        remedy = _FEWER + " Each pair of values counts as a slice." * self.cross
        return bad_value(Fault("by", position, f"{beside}one slice more than " + limit, remedy, *last))

    def negatives(self, constraints: Constraints) -> tuple[Label, ...]:
        return self.inner.negatives(constraints.overall)

    def has_units(self, constraints: Constraints) -> bool | None:
        return self.inner.has_units(constraints.overall)

    def buffer_bytes(self, state: SliceStates, constraints: Constraints) -> int:
        return parts.room_of(self, state, constraints)

    def buffer_bytes_per_group(self, constraints: Constraints) -> int:
        return (1 + constraints.size) * self.inner.buffer_bytes_per_group(constraints.overall)

    def max_buffer_bytes(self, held: int) -> int:
        return self.inner.max_buffer_bytes(held)

    def update(
        self, state: SliceStates, rows: Rows, constraints: Constraints, *, may_spill: bool
    ) -> SliceStates:
        def constraints_of(key: SliceKey) -> Any:
            return self._constraints_in(constraints, key) if self.inner.refuses_parts else None

        by, rest = self._apart(rows)
        columns = [
            Categorical(column.codes, [own if own is ABSENT else (name, own) for own in column.values])
            for name, column in zip(by, map(Categorical.dense, by.values()), strict=True)
        ]
        slices = state.slices.updated(columns, rest, constraints_of, may_spill)
        return SliceStates(
            self.inner.update(state.overall, rest, constraints.overall, may_spill=may_spill), slices
        )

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


def _paired(one: Categorical, other: Categorical) -> Categorical:
    numbered = Categorical.of_integers(one.codes.astype(np.int64) * len(other.values) + other.codes).dense()
    codes = (divmod(number, len(other.values)) for number in numbered.values)
    pairs = ((one.values[first], other.values[second]) for first, second in codes)
    return Categorical.of([ABSENT if ABSENT in pair else pair for pair in pairs])[numbered.codes]


def _stored_key(key: SliceKey) -> list[Any]:
    return [*map(list, key)] if type(key[0]) is tuple else list(key)


def _is_key(key: SliceKey) -> bool:
    if type(key[0]) is tuple and not (len(key[0]) == 2 and key[0][0] < key[0][1]):
        return False
    return all(
        type(column) is str and (own is None or type(own) in (str, int, bool)) for column, own in members(key)
    )


def _pieces(by: dict[Any, Categorical], rows: Rows) -> Iterator[tuple[SliceKey, Rows]]:
    return (((name, value), own) for name, column in by.items() for value, own in rows.split(column))
