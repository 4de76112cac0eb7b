"""`JackknifeGroups`: the task of each model's ordinary state, and beside it the same rows in groups."""

import operator
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from streameval._cached import cached
from streameval._tuning import TUNING
from streameval._types import Array, Label, State
from streameval.core.row_buffer import concatenated
from streameval.core.table import StateTable, Table
from streameval.core.task import Task
from streameval.errors import InputError, MergeError, expect
from streameval.formulas.ragged import is_first
from streameval.inputs.rows import MARKS, PLACES, PREDICTION, TRUTH, WEIGHTS, Categorical, Rows
from streameval.inputs.schema import Role
from streameval.inputs.units import UNIT, all_or_no_units
from streameval.statistics.comparison import assignment
from streameval.statistics.comparison.disagreements import Disagreements
from streameval.statistics.comparison.distinct import DistinctRows, distinct_rows_for
from streameval.statistics.comparison.reader import Of, SampleReader, Skipped, rows_of

ENOUGH_UNITS = 50
_NO_ROWS, _NO_UNITS = Rows({}, 0), np.zeros(0, np.uint64)
_NO_CLASSES, _NO_SKIPS = Counter[Label](), Counter[int]()
_OF_PAIRS = "distinct", "disagreements"


class JackknifeSample(NamedTuple):
    """Each row that counts is in `totals`, and also either in `kept` or in `groups`.

    Rows are kept while they are few and no two share a unit. Those in `groups` are also in `distinct` and
    `disagreements`, which have an entry for each of the task's `pairs`, or None where that cannot hold them.
    """

    totals: tuple[Any, ...]
    groups: tuple[Table, ...]
    kept: Rows = _NO_ROWS
    chain: int = 0
    has_units: bool | None = None
    units: Array = _NO_UNITS  # The lowest few of their hashes.
    classes: Counter[Label] = _NO_CLASSES  # The rows of each, whatever they weigh.
    skipped: Counter[int] = _NO_SKIPS  # By model number, the rows that it would have skipped on its own.
    distinct: tuple[DistinctRows | None, ...] = ()
    disagreements: tuple[Disagreements | None, ...] = ()


class Constraints(NamedTuple):
    models: tuple[Any, ...]
    has_units: bool | None


@dataclass(frozen=True)
class JackknifeGroups(Task[JackknifeSample]):
    inner: Task[Any]
    groups: int

    @property
    def names(self) -> Sequence[str]:
        """Those of the models, if they have any."""
        return ()

    @property
    def refuses_parts(self) -> bool:
        return self.inner.refuses_parts

    @cached
    def reader(self) -> SampleReader:
        return SampleReader(self.inner.reader, self.names)

    @cached
    def empty(self) -> JackknifeSample:
        count = len(self.names) or 1
        return JackknifeSample(
            (self.inner.empty,) * count,
            (self.inner.coarse().table(sorted),) * count,
            distinct=tuple(distinct_rows_for(self.inner, len(pair)) for pair in self.pairs),
            disagreements=tuple(Disagreements() if len(pair) > 1 else None for pair in self.pairs),
        )

    @cached
    def pairs(self) -> list[list[int]]:
        """The baseline with each challenger, in the order of their names. One model stands by itself."""
        challengers = range(1, len(self.names))
        return [sorted([0, model], key=self.names.__getitem__) for model in challengers] or [[0]]

    def constraints(self, state: JackknifeSample) -> Constraints:
        return Constraints(tuple(map(self.inner.constraints, state.totals)), state.has_units)

    def validate(self, constraints: Constraints, rows: Rows) -> Constraints:
        has_units = all_or_no_units(
            [constraints.has_units, UNIT in rows.columns if rows.size else None], InputError
        )
        models = []
        for model, own in enumerate(constraints.models):
            with self.reader.blaming(model):
                models.append(self.inner.validate(own, rows_of(model, rows)))
        return Constraints(tuple(models), has_units)

    def negatives(self, constraints: Constraints) -> tuple[Label, ...]:
        return self.inner.negatives(constraints.models[0])

    def has_units(self, constraints: Constraints) -> bool | None:
        return constraints.has_units

    def buffer_bytes(self, state: JackknifeSample, constraints: Constraints) -> int:
        return self.inner.buffer_bytes(state.totals[0], constraints.models[0])

    def buffer_bytes_per_group(self, constraints: Constraints) -> int:
        return self.inner.buffer_bytes_per_group(constraints.models[0])

    def update(
        self, state: JackknifeSample, rows: Rows, constraints: Constraints | None, *, may_spill: bool
    ) -> JackknifeSample:
        totals = tuple(
            self.inner.update(
                own, rows_of(model, rows), constraints and constraints.models[model], may_spill=may_spill
            )
            for model, own in enumerate(state.totals)
        )
        state = state._replace(
            totals=totals, has_units=UNIT in rows.columns if rows.size else state.has_units
        )
        if marks := {name: own for name, own in rows.columns.items() if type(name) is Skipped}:
            skipped = Counter({name.model: int(np.count_nonzero(own)) for name, own in marks.items()})
            state, rows = state._replace(skipped=state.skipped + skipped), rows.without(marks)
        # Half the room at a time, since sorting by group takes twice the memory of a plain fold.
        step = (
            max(self.inner.buffer_bytes(totals[0], None) // (2 * rows.row_bytes), 1)
            if rows.can_wait
            else rows.size
        )
        for start in range(0, rows.size, step or 1):
            if (drawn := _draws(rows if step >= rows.size else rows[start : start + step])).size:
                state = self._with_draws(
                    state._replace(classes=state.classes + self._classes(drawn)), [drawn]
                )
        return state

    def _classes(self, rows: Rows) -> Counter[Label]:
        if (truth := rows.columns.get(TRUTH)) is None or not self.schema.takes("y_true"):
            return Counter()
        if self.schema.role("y_true") is not Role.LABEL:  # A numeric target has no classes.
            return Counter()
        if type(truth) is Categorical:
            return +Counter(dict(zip(truth.values, np.bincount(truth.codes).tolist(), strict=False)))
        if truth.dtype == bool and truth.ndim == 1:
            counts = [len(truth) - (positives := int(np.count_nonzero(truth))), positives]
        else:
            counts = (np.bincount(truth) if truth.ndim == 1 else (truth == 1).sum(axis=0)).tolist()
        return +Counter[Label](dict(enumerate(counts)))

    def _with_draws(self, state: JackknifeSample, batches: Sequence[Rows]) -> JackknifeSample:
        every = [rows for rows in (state.kept, *batches) if rows.size]
        if not state.groups[0].numbers and sum(map(_scores_to_keep, every)) <= TUNING.max_kept_scores:
            kept = concatenated(every)
            if UNIT not in kept.columns or is_first(np.sort(kept.columns[UNIT])).all():
                return state._replace(kept=kept)
        return self.without_kept(state, batches)

    def without_kept(self, state: JackknifeSample, batches: Sequence[Rows] = ()) -> JackknifeSample:
        """Move any kept rows into the groups for good, and these batches too."""
        for rows in (rows for rows in (state.kept, *batches) if rows.size):
            if UNIT in rows.columns:
                group = assignment.by_unit(rows.columns[UNIT], self.groups)
                state = state._replace(units=_fewest(state.units, rows.columns[UNIT]))
            else:
                group, chain = assignment.chained(self._content(rows), state.chain, self.groups)
                state = state._replace(chain=chain)
            state = state._replace(
                groups=self._grouped(state.groups, rows, group),
                distinct=self._with_distinct(state.distinct, rows),
                disagreements=self._with_disagreements(state.disagreements, rows),
            )
        return state._replace(kept=_NO_ROWS)

    def totals_table(self, table: Table) -> Table:
        """Return a table of this task's states as a table of the first model's ordinary states."""
        totals = {key: state.totals[0] for key, state in zip(table.numbers, table.states(), strict=True)}
        return StateTable.of(self.inner, table.in_order, totals)

    def for_reading(self, state: JackknifeSample) -> JackknifeSample:
        """Deal any kept rows among the groups. They are independent, whether or not they came with units."""
        if not state.kept.size:
            return state
        rows = state.kept.without([UNIT])
        return state._replace(
            groups=self._grouped(state.groups, rows, assignment.dealt(self._content(rows), self.groups)),
            disagreements=self._with_disagreements(state.disagreements, rows),
            has_units=False,
        )

    def _content(self, rows: Rows) -> Rows:
        """Return the columns that decide a row's group, named so that the order of the models does not."""
        places = [sorted(self.names).index(name) for name in self.names] or [0]
        columns = {
            Of(places[name.model], name.name) if type(name) is Of else name: column
            for name, column in rows.without([PLACES]).columns.items()
        }
        return Rows(columns, rows.size, rows.shape, rows.can_wait)

    def _with_distinct(
        self, tables: Sequence[DistinctRows | None], rows: Rows
    ) -> tuple[DistinctRows | None, ...]:
        if UNIT in rows.columns:  # Groups of units are the same in any order as they are.
            return (None,) * len(tables)
        return tuple(
            table and table.updated([rows_of(model, rows) for model in pair])
            for table, pair in zip(tables, self.pairs, strict=True)
        )

    def _with_disagreements(
        self, tallies: Sequence[Disagreements | None], rows: Rows
    ) -> tuple[Disagreements | None, ...]:
        if not any(tallies) or (baseline := self.inner.judged(rows_of(0, rows))) is None:
            return (None,) * len(tallies)
        found = []
        for model, tally in enumerate(tallies, 1):
            challenger = self.inner.judged(rows_of(model, rows))
            assert challenger is not None
            found.append(
                tally and tally.merged(Disagreements.of(baseline, challenger, rows.columns.get(UNIT)))
            )
        return tuple(found)

    def _grouped(self, tables: Sequence[Table], rows: Rows, group: Array) -> tuple[Table, ...]:
        column, rows = Categorical(group, range(self.groups)), rows if rows.can_wait else rows.placed()
        return tuple(
            table.updated([column], rows_of(model, rows), lambda key: None, False)
            for model, table in enumerate(tables)
        )

    def merge(self, states: Sequence[JackknifeSample], *, within_limits: bool) -> JackknifeSample:
        has_units = all_or_no_units([state.has_units for state in states], MergeError)
        totals = zip(*(state.totals for state in states), strict=True)
        chain = 0
        tables: list[Sequence[Table]] = []
        for state in states:
            chain = (chain + state.chain) % 2**64
            if state.groups[0].numbers:
                turn = assignment.turn_of(chain, self.groups) if tables and not has_units else 0
                tables.append([self._turned(table, turn) for table in state.groups])
        merged = JackknifeSample(
            tuple(self.inner.merge(own, within_limits=within_limits) for own in totals),
            tuple(
                first.merged(rest, within_limits=False)
                for first, *rest in zip(*tables or [self.empty.groups], strict=True)
            ),
            _NO_ROWS,
            chain,
            has_units,
            _fewest(_NO_UNITS, np.concatenate([state.units for state in states])),
            sum((state.classes for state in states), Counter()),
            sum((state.skipped for state in states), Counter()),
            tuple(map(_merged, zip(*(state.distinct for state in states), strict=True))),
            tuple(map(_merged, zip(*(state.disagreements for state in states), strict=True))),
        )
        return self._with_draws(merged, [concatenated([state.kept for state in states])])

    def _turned(self, table: Table, turn: int) -> Table:
        return table.regrouped(lambda group: (group + turn) % self.groups) if turn else table

    def compacted(self, state: JackknifeSample) -> JackknifeSample:
        totals = tuple([self.inner.compacted(own) for own in state.totals])
        return state if all(map(operator.is_, totals, state.totals)) else state._replace(totals=totals)

    def dump(self, state: JackknifeSample) -> State:
        def column(values: Any) -> Any:
            if type(values) is not Categorical:
                return values
            dense = Categorical.of([values.values[code] for code in values.codes.tolist()])
            return {"codes": dense.codes, "values": dense.values}

        kept = [
            [*name, column(own)] if type(name) is Of else [None, name, column(own)]
            for name, own in state.kept.columns.items()
        ]
        return {
            "totals": [*map(self.inner.dump, state.totals)],
            "groups": [table.dump("cells", ([group] for group in table.numbers)) for table in state.groups],
            "kept": kept,
            "chain": state.chain,
            "has_units": state.has_units,
            "units": state.units,
            "classes": [*map(list, state.classes.items())],
            "skipped_by_model": [*map(list, sorted(state.skipped.items()))],
        } | {
            name: [part and part.dump() for part in getattr(state, name)]
            for name in _OF_PAIRS
            if state.groups[0].numbers
        }

    def restore(self, stored: State) -> JackknifeSample:
        chain, has_units, units, classes = (
            stored["chain"],
            stored["has_units"],
            stored["units"],
            dict(stored["classes"]),
        )
        fits = type(chain) is int and 0 <= chain < 2**64 and has_units in (None, True, False)
        fits = fits and all(type(own) is int and own > 0 for own in classes.values())
        expect(fits and units.dtype == np.uint64 and units.ndim == 1, "its tallies are malformed")
        totals, groups = (
            tuple(map(self.inner.restore, stored["totals"])),
            tuple(map(self._restored_table, stored["groups"])),
        )
        expect(len(totals) == len(groups) == len(self.empty.totals), "its models are miscounted")
        expect(
            all(list(own.numbers) == list(groups[0].numbers) for own in groups), "its models' groups differ"
        )
        kept = self._restored_rows(stored["kept"])
        expect(not kept.size or not groups[0].numbers, "its rows are both kept and grouped")
        skipped = Counter(dict(stored["skipped_by_model"]))
        expect(all(type(own) is int and own > 0 for own in skipped.values()), "its tallies are malformed")
        expect(not kept.size or (UNIT in kept.columns) == has_units, "its rows are malformed")
        of_pairs = (
            self._restored_parts(stored, name, is_grouped=bool(groups[0].numbers)) for name in _OF_PAIRS
        )
        return JackknifeSample(
            totals, groups, kept, chain, has_units, units, Counter(classes), skipped, *of_pairs
        )

    def _restored_parts(self, stored: State, name: str, *, is_grouped: bool) -> tuple[Any, ...]:
        empty: tuple[Any, ...] = getattr(self.empty, name)
        if not is_grouped:
            return empty
        return tuple(part and blank.restored(part) for blank, part in zip(empty, stored[name], strict=True))

    def _restored_table(self, stored: State) -> Table:
        keys, states = (
            [own[0] for own in stored["cells"]],
            [state for _, *rest in stored["cells"] for state in rest],
        )
        expect(
            len({key for key in keys if type(key) is int and 0 <= key < self.groups}) == len(keys),
            "a group is malformed",
        )
        return self.empty.groups[0].restored(keys, states, stored.get("sheets", []))

    def _restored_rows(self, stored: list[Any]) -> Rows:
        columns = {
            name if model is None else Of(model, name): Categorical(**own) if isinstance(own, dict) else own
            for model, name, own in stored
        }
        if not columns:
            return _NO_ROWS
        needed = {TRUTH, *(Of(model, PREDICTION) for model in range(len(self.empty.totals)))}
        expect(
            columns.keys() - {WEIGHTS, UNIT} == needed and len({*map(len, columns.values())}) == 1,
            "its rows are malformed",
        )
        for own in columns.values():
            fits = (
                0 <= own.codes.min() <= own.codes.max() < len(own.values)
                if isinstance(own, Categorical)
                else own.dtype.kind in "biuf"
            )
            expect(fits, "its rows are malformed")
        return Rows(columns, len(columns[TRUTH]))

    def nbytes(self, state: JackknifeSample) -> int:
        groups = sum(table.nbytes for table in (*state.groups, *state.distinct) if table is not None)
        return sum(map(self.inner.nbytes, state.totals)) + groups + state.kept.size * state.kept.row_bytes


@dataclass(frozen=True)
class NamedJackknifeGroups(JackknifeGroups):
    models: list[str]

    @property
    def names(self) -> Sequence[str]:
        return self.models


def _draws(rows: Rows) -> Rows:
    """Those that count and weigh something. Whole queries, and a user's rows, are the template's to judge."""
    if not rows.can_wait:
        return rows
    counted, weights = rows.counted(), rows.columns.get(WEIGHTS)
    if weights is not None:
        counted = weights > 0 if counted is None else counted & (weights > 0)
    rows = rows.without([MARKS, PLACES])
    return rows if counted is None or counted.all() else rows[counted.nonzero()[0]]


def _scores_to_keep(rows: Rows) -> float:
    if not rows.can_wait:
        return np.inf
    scores = rows.columns[Of(0, PREDICTION)]
    return len(scores) if type(scores) is Categorical else int(scores.size)


def _merged(parts: Sequence[Any]) -> Any:
    """Merge the parts of one pair, or return None if any of them is None."""
    return reduce(lambda total, part: total and part and total.merged(part), parts)


def _fewest(lowest: Array, hashes: Array) -> Array:
    if len(lowest) == ENOUGH_UNITS:
        hashes = hashes[hashes < lowest[-1]]
    return np.union1d(lowest, hashes)[:ENOUGH_UNITS].copy()
