"""The task and state of `Resampled` and `Compared`: each model's ordinary state, and its rows in groups."""

import operator
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from streameval._cached import cached
from streameval._tuning import TUNING
from streameval._types import Array, Label, State
from streameval.core.row_buffer import concatenate_rows
from streameval.core.table import StateTable, Table
from streameval.core.task import Task
from streameval.errors import InputError, MergeError, expect
from streameval.formulas.ragged import is_run_start
from streameval.inputs.queries import GRADES, QUERY
from streameval.inputs.rows import POSITIONS, PREDICTION, TRUTH, WEIGHTS, Categorical, Rows
from streameval.inputs.units import UNIT, all_or_no_units
from streameval.statistics.comparison import group_assignment
from streameval.statistics.comparison.disagreements import Disagreements
from streameval.statistics.comparison.distinct_rows import DistinctRows, empty_distinct_rows
from streameval.statistics.comparison.reader import JackknifeReader, ModelColumn, SkippedColumn, model_rows

MIN_RELIABLE_UNITS = 50  # With fewer units, an interval may be too narrow. Units are counted only this far.
_NO_ROWS, _NO_UNITS = Rows({}, 0), np.zeros(0, np.uint64)
_NO_CLASSES, _NO_SKIPS = Counter[Label](), Counter[int]()

_InnerState: TypeAlias = Any  # Its type depends on the template.
_PairSummary = TypeVar("_PairSummary", DistinctRows, Disagreements)


class JackknifeSample(NamedTuple):
    """The state of a `Resampled` or a `Compared`.

    Each row that counts is in `totals`, and also either in `kept_rows` or in `groups`. Rows are kept as they
    came while they are few and no two share a unit. Those in `groups` are also in each pair's summaries.
    """

    totals: tuple[_InnerState, ...]  # Each model's ordinary state.
    groups: tuple[Table, ...]  # Each model's state in each jackknife group that has rows.
    kept_rows: Rows = _NO_ROWS
    running_hash: int = 0  # The sum of the grouped rows' hashes, which decides the next row's group.
    has_units: bool | None = None  # None until the first row comes.
    lowest_unit_hashes: Array = _NO_UNITS  # They count the units, up to `MIN_RELIABLE_UNITS`.
    class_counts: Counter[Label] = _NO_CLASSES  # The rows of each class, whatever they weigh.
    skipped_by_model: Counter[int] = _NO_SKIPS  # The rows that each model would have skipped on its own.
    # The summaries of each of the task's `pairs`. One that cannot hold the rows is None.
    distinct_rows: tuple[DistinctRows | None, ...] = ()
    disagreements: tuple[Disagreements | None, ...] = ()

    @property
    def is_grouped(self) -> bool:
        """Whether any rows are in the jackknife groups, and not just in `kept_rows`."""
        return bool(self.groups[0].positions)


class Constraints(NamedTuple):
    """What new rows must agree with: each model's constraints, and whether rows come with units."""

    models: tuple[object, ...]
    has_units: bool | None


@dataclass(frozen=True)
class JackknifeGroups(Task[JackknifeSample]):
    """The task of `Resampled`, which adds each row to the inner state and to one of `groups` groups."""

    inner: Task[_InnerState]
    groups: int

    @property
    def names(self) -> Sequence[str]:
        """The names of the compared models, with the baseline first. A single model has no name."""
        return ()

    @property
    def validates_each_group(self) -> bool:
        return self.inner.validates_each_group

    @cached
    def reader(self) -> JackknifeReader:
        return JackknifeReader(self.inner.reader, self.names)

    @cached
    def empty(self) -> JackknifeSample:
        model_count = len(self.names) or 1
        return JackknifeSample(
            totals=(self.inner.empty,) * model_count,
            groups=(self.inner.coarse().table(sorted),) * model_count,
            distinct_rows=tuple(empty_distinct_rows(self.inner, len(pair)) for pair in self.pairs),
            disagreements=tuple(Disagreements() if len(pair) > 1 else None for pair in self.pairs),
        )

    @cached
    def pairs(self) -> list[list[int]]:
        """The numbers of the baseline and each challenger, sorted by name. A single model gives `[[0]]`."""
        challengers = range(1, len(self.names))
        return [sorted([0, model], key=self.names.__getitem__) for model in challengers] or [[0]]

    def constraints(self, state: JackknifeSample) -> Constraints:
        return Constraints(tuple(map(self.inner.constraints, state.totals)), state.has_units)

    def validate(self, constraints: Constraints, rows: Rows) -> Constraints:
        batch_has_units = UNIT in rows.columns if rows.size else None
        has_units = all_or_no_units([constraints.has_units, batch_has_units], InputError)
        models = []
        for model, model_constraints in enumerate(constraints.models):
            with self.reader.errors_naming_model(model):
                models.append(self.inner.validate(model_constraints, model_rows(model, rows)))
        return Constraints(tuple(models), has_units)

    def negative_labels(self, constraints: Constraints) -> tuple[Label, ...]:
        return self.inner.negative_labels(constraints.models[0])

    def has_units(self, constraints: Constraints) -> bool | None:
        return constraints.has_units

    def buffer_limit(self, state: JackknifeSample, constraints: Constraints) -> int:
        return self.inner.buffer_limit(state.totals[0], constraints.models[0])

    def buffer_limit_per_group(self, constraints: Constraints) -> int:
        return self.inner.buffer_limit_per_group(constraints.models[0])

    def update(
        self, state: JackknifeSample, rows: Rows, constraints: Constraints | None, *, may_spill: bool
    ) -> JackknifeSample:
        totals = tuple(
            self.inner.update(
                total, model_rows(model, rows), constraints and constraints.models[model], may_spill=may_spill
            )
            for model, total in enumerate(state.totals)
        )
        has_units = UNIT in rows.columns if rows.size else state.has_units
        state = state._replace(totals=totals, has_units=has_units)
        if skip_columns := [name for name in rows.columns if type(name) is SkippedColumn]:
            skipped = {name.model: int(np.count_nonzero(rows.columns[name])) for name in skip_columns}
            state = state._replace(skipped_by_model=state.skipped_by_model + Counter(skipped))
            rows = rows.without(skip_columns)
        step = rows.size
        if rows.can_buffer:  # Take half a buffer at a time, since sorting by group doubles the memory.
            step = self.inner.buffer_limit(totals[0], None) // (2 * rows.row_bytes)
        step = max(step, 1)
        for start in range(0, rows.size, step):
            chunk = (rows if step >= rows.size else rows[start : start + step]).with_weight()
            if chunk.size:
                class_counts = self.inner.class_counts(model_rows(0, chunk))
                state = state._replace(class_counts=state.class_counts + class_counts)
                state = self._keep_or_group(state, chunk)
        return state

    def _keep_or_group(self, state: JackknifeSample, rows: Rows) -> JackknifeSample:
        """Add rows to the kept ones if all are still few and independent, and otherwise to the groups."""
        batches = [batch for batch in (state.kept_rows, rows) if batch.size]
        if not state.is_grouped and sum(map(_scores_to_keep, batches)) <= TUNING.max_kept_scores:
            kept = concatenate_rows(batches)
            if UNIT not in kept.columns or is_run_start(np.sort(kept.columns[UNIT])).all():
                return state._replace(kept_rows=kept)
        return self._group_rows(self.group_kept_rows(state), rows)

    def group_kept_rows(self, state: JackknifeSample) -> JackknifeSample:
        """Move any kept rows into the groups for good."""
        return self._group_rows(state, state.kept_rows)._replace(kept_rows=_NO_ROWS)

    def _group_rows(self, state: JackknifeSample, rows: Rows) -> JackknifeSample:
        """Add rows to the groups, by their units if they have any, and otherwise by the running hash."""
        if not rows.size:
            return state
        if UNIT in rows.columns:
            groups = group_assignment.groups_by_hash(rows.columns[UNIT], self.groups)
            state = state._replace(
                lowest_unit_hashes=_lowest_hashes(state.lowest_unit_hashes, rows.columns[UNIT]),
                distinct_rows=(None,) * len(self.pairs),  # Groups of units are already the same in any order.
            )
        else:
            groups, running_hash = group_assignment.groups_by_running_hash(
                self._columns_to_hash(rows), state.running_hash, self.groups
            )
            distinct_rows = tuple(
                table and table.updated([model_rows(model, rows) for model in pair])
                for table, pair in zip(state.distinct_rows, self.pairs, strict=True)
            )
            state = state._replace(running_hash=running_hash, distinct_rows=distinct_rows)
        return self._add_to_groups(state, rows, groups)

    def for_reading(self, state: JackknifeSample) -> JackknifeSample:
        """Return the state with any kept rows also split into even groups. It must not be updated further."""
        if not state.kept_rows.size:
            return state
        rows = state.kept_rows.without([UNIT])  # No two kept rows share a unit, so they are independent.
        groups = group_assignment.even_groups(self._columns_to_hash(rows), self.groups)
        return self._add_to_groups(state, rows, groups)._replace(has_units=False)

    def _columns_to_hash(self, rows: Rows) -> Rows:
        """Return the columns that decide a row's group, renamed so that the models' order does not matter."""
        ranks = [sorted(self.names).index(name) for name in self.names] or [0]
        columns = {
            ModelColumn(ranks[name.model], name.name) if type(name) is ModelColumn else name: column
            for name, column in rows.without([POSITIONS]).columns.items()
        }
        return Rows(columns, rows.size, rows.shape, rows.can_buffer)

    def _add_to_groups(self, state: JackknifeSample, rows: Rows, groups: Array) -> JackknifeSample:
        """Add each row to the given group of every model, and count the models' disagreements on the rows."""
        group_column = Categorical(groups, range(self.groups))
        placed = rows if rows.can_buffer else rows.with_positions()
        tables = tuple(
            table.updated([group_column], model_rows(model, placed), lambda _: None, may_spill=False)
            for model, table in enumerate(state.groups)
        )
        return state._replace(groups=tables, disagreements=self._updated_disagreements(state, rows))

    def _updated_disagreements(self, state: JackknifeSample, rows: Rows) -> tuple[Disagreements | None, ...]:
        """Add these rows to each model's disagreements with the baseline, where those are still kept."""
        baseline = self.inner.row_correctness(model_rows(0, rows)) if any(state.disagreements) else None
        if baseline is None:
            return (None,) * len(self.pairs)
        units = rows.columns.get(UNIT)
        updated: list[Disagreements | None] = []
        for model, so_far in enumerate(state.disagreements, 1):
            challenger = self.inner.row_correctness(model_rows(model, rows))
            if so_far is None or challenger is None:
                updated.append(None)
            else:
                updated.append(so_far.merged(Disagreements.between(baseline, challenger, units)))
        return tuple(updated)

    def merge(self, states: Sequence[JackknifeSample], *, within_limits: bool) -> JackknifeSample:
        has_units = all_or_no_units([state.has_units for state in states], MergeError)
        running_hash = 0
        shards: list[Sequence[Table]] = []
        for state in states:
            running_hash = (running_hash + state.running_hash) % 2**64
            if state.is_grouped and shards and not has_units:  # A unit must stay in its group.
                rotation = group_assignment.merge_rotation(running_hash, self.groups)
                shards.append([self._rotated(table, rotation) for table in state.groups])
            elif state.is_grouped:
                shards.append(state.groups)
        totals_by_model = zip(*(state.totals for state in states), strict=True)
        tables_by_model = zip(*(shards or [self.empty.groups]), strict=True)
        distinct_rows_by_pair = zip(*(state.distinct_rows for state in states), strict=True)
        disagreements_by_pair = zip(*(state.disagreements for state in states), strict=True)
        unit_hashes = np.concatenate([state.lowest_unit_hashes for state in states])
        merged = JackknifeSample(
            totals=tuple(self.inner.merge(totals, within_limits=within_limits) for totals in totals_by_model),
            groups=tuple(first.merged(rest, within_limits=False) for first, *rest in tables_by_model),
            running_hash=running_hash,
            has_units=has_units,
            lowest_unit_hashes=_lowest_hashes(_NO_UNITS, unit_hashes),
            class_counts=sum((state.class_counts for state in states), Counter()),
            skipped_by_model=sum((state.skipped_by_model for state in states), Counter()),
            distinct_rows=tuple(_merge_or_none(tables) for tables in distinct_rows_by_pair),
            disagreements=tuple(_merge_or_none(counts) for counts in disagreements_by_pair),
        )
        return self._keep_or_group(merged, concatenate_rows([state.kept_rows for state in states]))

    def _rotated(self, table: Table, rotation: int) -> Table:
        """Return the table with each group's number moved up by `rotation`, wrapping round at the end."""
        return table.regrouped(lambda group: (group + rotation) % self.groups) if rotation else table

    def compacted(self, state: JackknifeSample) -> JackknifeSample:
        totals = tuple(map(self.inner.compacted, state.totals))
        return state if all(map(operator.is_, totals, state.totals)) else state._replace(totals=totals)

    def dump(self, state: JackknifeSample) -> State:
        stored = {
            "totals": [*map(self.inner.dump, state.totals)],
            "groups": [table.dump("cells", ([group] for group in table.positions)) for table in state.groups],
            "kept": _dump_kept_rows(state.kept_rows),
            "chain": state.running_hash,
            "has_units": state.has_units,
            "units": state.lowest_unit_hashes,
            "classes": [*map(list, state.class_counts.items())],
            "skipped_by_model": [*map(list, sorted(state.skipped_by_model.items()))],
        }
        if state.is_grouped:
            stored["distinct"] = [table and table.dump() for table in state.distinct_rows]
            stored["disagreements"] = [counts and counts.dump() for counts in state.disagreements]
        return stored

    def restore(self, stored: State) -> JackknifeSample:
        running_hash, has_units, units = stored["chain"], stored["has_units"], stored["units"]
        class_counts, skipped = Counter(dict(stored["classes"])), Counter(dict(stored["skipped_by_model"]))
        expect(
            type(running_hash) is int
            and 0 <= running_hash < 2**64
            and has_units in (None, True, False)
            and all(type(count) is int and count > 0 for count in (*class_counts.values(), *skipped.values()))
            and units.dtype == np.uint64
            and units.ndim == 1,
            "its tallies are malformed",
        )
        totals = tuple(map(self.inner.restore, stored["totals"]))
        groups = tuple(map(self._restore_groups, stored["groups"]))
        expect(len(totals) == len(groups) == len(self.empty.totals), "its models are miscounted")
        expect(len({tuple(table.positions) for table in groups}) == 1, "its models' groups differ")
        kept = _restore_kept_rows(stored["kept"], model_count=len(totals))
        expect(not kept.size or not groups[0].positions, "its rows are both kept and grouped")
        expect(not kept.size or (UNIT in kept.columns) == has_units, "its rows are malformed")
        state = self.empty._replace(
            totals=totals,
            groups=groups,
            kept_rows=kept,
            running_hash=running_hash,
            has_units=has_units,
            lowest_unit_hashes=units,
            class_counts=class_counts,
            skipped_by_model=skipped,
        )
        if not state.is_grouped:
            return state
        return state._replace(
            distinct_rows=_restore_each_pair(state.distinct_rows, stored["distinct"]),
            disagreements=_restore_each_pair(state.disagreements, stored["disagreements"]),
        )

    def _restore_groups(self, stored: State) -> Table:
        """Restore one model's table. Each entry of "cells" is a group's number, and any state of its own."""
        groups = [entry[0] for entry in stored["cells"]]
        states = [state for entry in stored["cells"] for state in entry[1:]]
        valid_groups = {group for group in groups if type(group) is int and 0 <= group < self.groups}
        expect(len(valid_groups) == len(groups), "a group is malformed")
        return self.empty.groups[0].restored(groups, states, stored.get("sheets", []))

    def nbytes(self, state: JackknifeSample) -> int:
        tables = sum(table.nbytes for table in (*state.groups, *state.distinct_rows) if table is not None)
        kept = state.kept_rows.size * state.kept_rows.row_bytes
        return sum(map(self.inner.nbytes, state.totals)) + tables + kept


@dataclass(frozen=True)
class NamedJackknifeGroups(JackknifeGroups):
    """The task of `Compared`, which has the models' names among its settings."""

    models: list[str]

    @property
    def names(self) -> Sequence[str]:
        return self.models


def without_jackknife_groups(table: Table) -> Table:
    """Return a table of the first model's ordinary states. One without jackknife groups stays as it is."""
    if not isinstance(table.task, JackknifeGroups):
        return table
    totals = {key: state.totals[0] for key, state in table.items()}
    return StateTable.of(table.task.inner, table.sort_keys, totals)


def _scores_to_keep(rows: Rows) -> float:
    """Return how many scores one model has in these rows, or infinity if such rows cannot be kept."""
    if not rows.can_buffer or (scores := rows.columns.get(ModelColumn(0, PREDICTION))) is None:
        return np.inf
    return len(scores) if type(scores) is Categorical else int(scores.size)


def _lowest_hashes(lowest: Array, new: Array) -> Array:
    """Return the lowest `MIN_RELIABLE_UNITS` distinct hashes of an earlier result and a new array."""
    if len(lowest) == MIN_RELIABLE_UNITS:
        new = new[new < lowest[-1]]
    return np.union1d(lowest, new)[:MIN_RELIABLE_UNITS].copy()


def _merge_or_none(summaries: Sequence[_PairSummary | None]) -> _PairSummary | None:
    """Merge the shards' summaries of one pair of models, or return None if any is None or they do not fit."""
    return reduce(lambda total, summary: total and summary and total.merged(summary), summaries)


def _restore_each_pair(empty: Sequence[Any], stored: Sequence[State | None]) -> tuple[Any, ...]:
    """Restore the distinct rows or the disagreements of each pair of models, given the empty ones."""
    return tuple(saved and summary.restored(saved) for summary, saved in zip(empty, stored, strict=True))


def _dump_kept_rows(rows: Rows) -> list[list[Any]]:
    """Return `[model, name, values]` for each column. A column that the models share has the model None."""
    stored = []
    for name, column in rows.columns.items():
        values = column
        if type(column) is Categorical:
            dense = Categorical.of([column.values[code] for code in column.codes.tolist()])
            values = {"codes": dense.codes, "values": dense.values}
        stored.append([*name, values] if type(name) is ModelColumn else [None, name, values])
    return stored


def _restore_kept_rows(stored: list[list[Any]], model_count: int) -> Rows:
    """Rebuild a sample's `kept_rows` from their stored columns, and refuse malformed ones."""
    columns = {}
    for model, name, values in stored:
        column = Categorical(**values) if isinstance(values, dict) else values
        columns[name if model is None else ModelColumn(model, name)] = column
    if not columns:
        return _NO_ROWS
    labels = {GRADES, QUERY} if QUERY in columns else {TRUTH}
    required = {*labels, *(ModelColumn(model, PREDICTION) for model in range(model_count))}
    lengths = {len(column) for column in columns.values()}
    expect(columns.keys() - {WEIGHTS, UNIT} == required and len(lengths) == 1, "its rows are malformed")
    for column in columns.values():
        if isinstance(column, Categorical):
            is_valid = 0 <= column.codes.min() <= column.codes.max() < len(column.values)
        else:
            is_valid = column.dtype.kind in "biuf"
        expect(is_valid, "its rows are malformed")
    return Rows(columns, lengths.pop())
