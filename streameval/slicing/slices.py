"""`SlicedTask` is the task behind `Sliced`. It keeps one state for all rows, and one for each slice."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations, filterfalse, repeat
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from streameval._cached import cached
from streameval._layered_dict import LayeredDict
from streameval._sentences import Advice, Sentence
from streameval._text import show
from streameval._types import Array, Label, State
from streameval.core.table import Table
from streameval.core.task import TaskConstraints, TaskState
from streameval.errors import Fault, InputError, MergeError, bad_value, expect
from streameval.inputs.calls import PackedCall
from streameval.inputs.reader import Reader
from streameval.inputs.rows import ABSENT, Categorical, Rows
from streameval.inputs.schema import Argument, Role
from streameval.inputs.slices import SliceKey, component_slices, read_by, with_crossed_slices
from streameval.slicing.groups import GroupingTask, split_stored_entries
from streameval.slicing.slice_names import sort_slices

ColumnName: TypeAlias = str | tuple[str, str]  # A crossed column has the names of its two columns.
# The `by` dicts of single events that are known to add no slice. It is a trie of nested dicts, in which
# `cache["os"]["iOS"]["country"]["DE"][None]` is the `_EventSlices` for `{"os": "iOS", "country": "DE"}`.
EventCache: TypeAlias = dict[object, Any]

_EVENT_CACHE_SIZE_KEY = object()  # The root of the trie counts its entries under this key.
_MAX_EVENT_CACHE_SIZE = 4096
# A single event with any other type of slice value is read as a batch.
_EVENT_VALUE_TYPES = frozenset({str, int, bool, type(None), np.str_, np.int32, np.int64, np.bool_})
_TOO_MANY_SLICES_ADVICE = Sentence(
    Advice("max_slices", "Raise max_slices, or group", "Group"), " rare values into one."
)


class _SliceColumn(NamedTuple):
    """The key of a slice column in `Rows.columns`, which cannot clash with the inner task's keys."""

    name: str


class SliceStates(NamedTuple):
    """The state of a `SlicedTask`: the inner task's state for all rows, and its state for each slice."""

    overall: TaskState
    slices: Table


class SliceConstraints(NamedTuple):
    """The slices so far and the inner task's constraints, against which `SlicedTask` validates new rows."""

    overall: TaskConstraints
    table: Table  # The slices of the state, which lacks the buffered rows.
    # The constraints of each slice with buffered rows, if the inner task validates each slice. If it does
    # not, this has True for each slice that is not in the table yet.
    buffered: LayeredDict[SliceKey, TaskConstraints]
    size: int  # The number of slices, in the table or buffered.
    event_cache: EventCache
    integer_cache: dict[ColumnName, dict[range, Array]]  # By column, the integers known to add no slice.

    def unseen_keys(self, keys: Iterable[SliceKey]) -> list[SliceKey]:
        """Return the keys that are not slices yet."""
        return self.buffered.missing_keys(filterfalse(self.table.positions.__contains__, keys))

    def new_slices(self, name: ColumnName, column: Categorical) -> list[SliceKey]:
        """Return the slices that one column of a batch would add."""
        if type(column.values) is not range or len(column.values) > 8 * len(column):
            return self.unseen_keys(zip(repeat(name), column.used_values()))
        # Batches of small integers share their range of values, so each value need be looked up only once.
        new: list[SliceKey] = []

        def collect_new_values(values: Sequence[int]) -> list[int]:
            new.extend(self.unseen_keys(zip(repeat(name), values)))
            new_values = {value for _, value in new}
            # `recode` caches 0 and never -1, so a new value stays new if this batch is refused.
            return [-1 if value in new_values else 0 for value in values]

        column.recode(collect_new_values, self.integer_cache.setdefault(name, {}))
        return new

    def of_slice(self, key: SliceKey) -> TaskConstraints:
        """Return one slice's constraints, for an inner task that validates each slice."""
        constraints = self.buffered.get(key)
        return self.table.constraints(key) if constraints is None else constraints


@dataclass(slots=True, eq=False)
class _EventSlices:
    """The items of a single event's `by`. It hashes by identity, several times faster than a tuple."""

    keys: tuple[SliceKey, ...]

    def to_plain_dict(self) -> dict[str, object]:
        """Return the items without NumPy's types or subclasses of str, such as an enum's members."""
        return {
            str.__str__(name): value.item() if isinstance(value, np.generic) else value
            for name, value in self.keys
        }


def _cache_event_slices(cache: EventCache, keys: tuple[SliceKey, ...]) -> _EventSlices:
    """Return the cached object for the items of an event's `by`, and add it unless the cache is full."""
    if (size := cache.get(_EVENT_CACHE_SIZE_KEY, 0)) >= _MAX_EVENT_CACHE_SIZE:
        return _EventSlices(keys)
    node = cache
    for name, value in keys:
        node = node.setdefault(name, {}).setdefault(value, {})
    if None not in node:
        cache[_EVENT_CACHE_SIZE_KEY] = size + 1
    event_slices: _EventSlices = node.setdefault(None, _EventSlices(keys))
    return event_slices


class SlicedReader(Reader):
    """A reader that adds the slice columns of `by` to the rows of the inner task's reader."""

    def __init__(self, task: "SlicedTask") -> None:
        self.inner, self._slices_of = task.inner.reader, task.slices_of
        self._validates_each_slice = task.inner.validates_each_group
        self.schema = task.inner.schema.with_argument("by", Argument(Role.SLICE))
        self.event_size = self.inner.event_size + 1
        if not self._validates_each_slice:  # Otherwise the range stays empty, so no event is checked inline.
            self.event_score_range = self.inner.event_score_range

    def bind(self, batch: Sequence[Any], named: dict[str, Any]) -> PackedCall:
        by = named.pop("by", None)
        return self.inner.bind(batch, named), by

    def read(self, call: PackedCall) -> Rows:
        inner_call, by = call
        return self._with_slices(read_by(by), self.inner.read(inner_call))

    def read_lists(
        self, relevant: Any, ranked: Any, sample_weight: Any, by: Any = None, **named: Any
    ) -> Rows:
        return self._with_slices(read_by(by), self.inner.read_lists(relevant, ranked, sample_weight, **named))

    def _with_slices(self, by_name: dict[str, Categorical], rows: Rows) -> Rows:
        columns = {
            _SliceColumn(name): Categorical(rows.broadcast(f"by[{name!r}]", column.codes), column.values)
            for name, column in by_name.items()
        }
        return rows.with_columns(columns)

    def as_event(self, constraints: SliceConstraints, call: PackedCall) -> tuple[object, ...] | None:
        inner_call, by = call
        if type(by) is not dict or (event := self.inner.as_event(constraints.overall, inner_call)) is None:
            return None
        if not self._validates_each_slice:
            try:
                node = constraints.event_cache
                for name in by:
                    node = node[name][by[name]]
                return (*event, node[None])
            except (KeyError, TypeError):  # This `by` is not cached, or has a value with no hash.
                pass
        if not all(isinstance(name, str) and type(value) in _EVENT_VALUE_TYPES for name, value in by.items()):
            return None
        # An event may not add a slice, since that changes the constraints.
        for key in self._slices_of(by.items()):
            if self._validates_each_slice:
                slice_constraints = constraints.buffered.get(key)
                if slice_constraints is None or self.inner.as_event(slice_constraints, inner_call) is None:
                    return None
            elif key not in constraints.table.positions and constraints.buffered.get(key) is None:
                return None
        return (*event, _cache_event_slices(constraints.event_cache, tuple(by.items())))

    def read_events(self, events: list[Sequence[Any]]) -> Rows:
        *inner_events, event_slices = events
        distinct = Categorical.of(event_slices)
        by_dicts = [slices.to_plain_dict() for slices in distinct.values]
        columns = {
            _SliceColumn(name): Categorical.of([by.get(name, ABSENT) for by in by_dicts])[distinct.codes]
            for name in dict.fromkeys(name for by in by_dicts for name in by)
        }
        return self.inner.read_events(inner_events).with_columns(columns)


@dataclass(frozen=True)
class SlicedTask(GroupingTask[SliceStates]):
    """A task that runs an inner task on all rows and on each slice. See `Sliced` for the settings."""

    max_slices: int
    cross: bool

    @cached
    def reader(self) -> SlicedReader:
        return SlicedReader(self)

    @cached
    def empty(self) -> SliceStates:
        return SliceStates(self.inner.empty, self.inner.table(sort_slices))

    def slices_of(self, by: Iterable[SliceKey]) -> Iterable[SliceKey]:
        """Return every slice that a row is in, given its `(column, value)` pairs."""
        return with_crossed_slices(by) if self.cross else by

    def constraints(self, state: SliceStates) -> SliceConstraints:
        return SliceConstraints(
            overall=self.inner.constraints(state.overall),
            table=state.slices,
            buffered=LayeredDict(),
            size=len(state.slices.positions),
            event_cache={},
            integer_cache={},
        )

    def validate(self, constraints: SliceConstraints, rows: Rows) -> SliceConstraints:
        by, inner_rows = self._split_off_slice_columns(rows)
        new: list[SliceKey] = []
        slices_left = max(self.max_slices - constraints.size, 0)
        for name, column in by.items():
            new += constraints.new_slices(name, column)
            if len(new) > slices_left:
                _, value = new[slices_left]
                raise self.too_many_slices_error((name, value), rows.position(column.first_row(value))[:1])
        overall = self.inner.validate(constraints.overall, inner_rows)
        if self.inner.validates_each_group:
            inner_rows = inner_rows.with_positions()
            groups = (
                ((name, value), constraints.of_slice((name, value)), slice_rows)
                for name, column in by.items()
                for value, slice_rows in inner_rows.split(column)
            )
            changed = self._validate_groups(groups)
        else:
            changed = dict.fromkeys(new, True)
        # The new constraints may never be committed, so they share the caches only if no slice is new.
        caches = ({}, {}) if new else (constraints.event_cache, constraints.integer_cache)
        buffered = constraints.buffered.updated(changed)
        return SliceConstraints(overall, constraints.table, buffered, constraints.size + len(new), *caches)

    def too_many_slices_error(self, key: SliceKey, position: tuple[int, ...]) -> InputError:
        """Return the error for the slice that would exceed `max_slices`, whose first row is at `position`."""
        limit = Sentence(Advice("limit", "max_slices", "the limit"), f" ({self.max_slices:,})")
        *others, last = component_slices(key)
        crossed_with = "".join(f"which with {show(column)} = {show(value)} is " for column, value in others)
        remedy = _TOO_MANY_SLICES_ADVICE + (" Each pair of values counts as a slice." if self.cross else "")
        return bad_value(Fault("by", position, f"{crossed_with}one slice more than " + limit, remedy, *last))

    def negative_labels(self, constraints: SliceConstraints) -> tuple[Label, ...]:
        return self.inner.negative_labels(constraints.overall)

    def has_units(self, constraints: SliceConstraints) -> bool | None:
        return self.inner.has_units(constraints.overall)

    def buffer_limit_per_group(self, constraints: SliceConstraints) -> int:
        return (1 + constraints.size) * self.inner.buffer_limit_per_group(constraints.overall)

    def update(
        self, state: SliceStates, rows: Rows, constraints: SliceConstraints, *, may_spill: bool
    ) -> SliceStates:
        def constraints_of(key: SliceKey) -> TaskConstraints:
            return constraints.of_slice(key) if self.inner.validates_each_group else None

        by, inner_rows = self._split_off_slice_columns(rows)
        key_columns = [_as_slice_keys(name, column) for name, column in by.items()]
        slices = state.slices.updated(key_columns, inner_rows, constraints_of, may_spill)
        overall = self.inner.update(state.overall, inner_rows, constraints.overall, may_spill=may_spill)
        return SliceStates(overall, slices)

    def merge(self, states: Sequence[SliceStates], *, within_limits: bool) -> SliceStates:
        keys = [state.slices.positions for state in states]
        # A window of several panes may be over the limit already, and can merge if it gains no slice.
        if within_limits and (count := len(set().union(*keys))) > max(self.max_slices, *map(len, keys)):
            problem = f"This merge would make {count:,} slices, and max_slices is {self.max_slices:,}.\n"
            raise MergeError(problem + _TOO_MANY_SLICES_ADVICE)
        overall = self.inner.merge([state.overall for state in states], within_limits=within_limits)
        ours, *others = (state.slices for state in states)
        return SliceStates(overall, ours.merged(others, within_limits=within_limits))

    def dump(self, state: SliceStates) -> State:
        slices = state.slices.dump("slices", map(_dump_key, state.slices.positions))
        return {"overall": self.inner.dump(state.overall), **slices}

    def restore(self, stored: State) -> SliceStates:
        entries, states = split_stored_entries(stored["slices"])
        keys = [
            (tuple(column), tuple(value)) if self.cross and type(column) is list else (column, value)
            for column, value in entries
        ]
        expect(all(map(_is_valid_key, keys)) and len(set(keys)) == len(keys), "a slice is malformed")
        slices = self.empty.slices.restored(keys, states, stored.get("sheets", []))  # `GroupedState`s.
        return SliceStates(self.inner.restore(stored["overall"]), slices)

    def nbytes(self, state: SliceStates) -> int:
        return self.inner.nbytes(state.overall) + state.slices.nbytes

    def _split_off_slice_columns(self, rows: Rows) -> tuple[dict[ColumnName, Categorical], Rows]:
        """Return the slice columns, including any crossed ones, and the rows for the inner task."""
        keys = [key for key in rows.columns if type(key) is _SliceColumn]
        by: dict[ColumnName, Categorical] = {key.name: rows.columns[key] for key in keys}
        if self.cross:
            for first, second in combinations(sorted(key.name for key in keys), 2):
                by[first, second] = _cross_columns(by[first], by[second])
        return by, rows.without(keys)


def _as_slice_keys(name: ColumnName, column: Categorical) -> Categorical:
    """Return a slice column whose values are `(name, value)` keys."""
    if len(column.values) > len(column):  # Most values have no row, so they need no key.
        column = column.without_unused()
    return Categorical(column.codes, [value if value is ABSENT else (name, value) for value in column.values])


def _cross_columns(first: Categorical, second: Categorical) -> Categorical:
    """Return a column with each row's pair of values, or `ABSENT` where either is absent."""
    pair_codes = first.codes.astype(np.int64) * len(second.values) + second.codes
    combined = Categorical.of_integers(pair_codes).without_unused()
    code_pairs = (divmod(pair_code, len(second.values)) for pair_code in combined.values)
    pairs = ((first.values[first_code], second.values[second_code]) for first_code, second_code in code_pairs)
    return Categorical.of([ABSENT if ABSENT in pair else pair for pair in pairs])[combined.codes]


def _dump_key(key: SliceKey) -> list[object]:
    column, value = key
    return [list(column), list(value)] if type(column) is tuple else [column, value]


def _is_valid_key(key: SliceKey) -> bool:
    columns, _ = key
    if type(columns) is tuple and not (len(columns) == 2 and columns[0] < columns[1]):
        return False
    return all(
        type(column) is str and (value is None or type(value) in (str, int, bool))
        for column, value in component_slices(key)
    )
