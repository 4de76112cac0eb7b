"""Stores predictions and labels. The two are joined only when read, so their order cannot matter."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal

import numpy as np
import sqlalchemy as sa

from streameval._sentences import Sentence, Setting
from streameval._text import printable, show
from streameval._types import Array
from streameval.errors import ConflictError, Fault, InputError, bad_value
from streameval.inputs import settings, times
from streameval.monitoring.store import schema
from streameval.monitoring.store.batches import Batch
from streameval.monitoring.store.constraints import register
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.deliveries import record_labels, undated_label_time
from streameval.monitoring.store.layout import Layout, latest_plausible_tick
from streameval.monitoring.store.panes import HAS_ITS_ROWS, Growth, grow_panes, outdate_panes
from streameval.monitoring.store.schema import UNDATED, labels, predictions, set_apart, unmatched_ids

OnConflict = Literal["raise", "replace", "keep"]
REPLACE = Setting("on_conflict", "replace")
_Row = Mapping[str, Any]  # A prediction's values, by the names of their columns.
_VALUE_COLUMNS = "score", "scores", "weight", "unit", "slices"
# Numbers this close are one number that two formats have rounded differently.
_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 2e-7, 1e-10


def checked_on_conflict(value: object) -> OnConflict:
    choices: tuple[OnConflict, ...] = "raise", "replace", "keep"
    return settings.choice("on_conflict", value, *choices)


def write_counts(on_conflict: OnConflict, **counts: int) -> dict[str, int]:
    """Return what became of a batch's rows, in the form that every write reports."""
    of_conflicts = {"raise": [], "replace": ["replaced"], "keep": ["conflicts"]}[on_conflict]
    if counts.get("replaced"):  # An earlier time replaces a prediction whatever `on_conflict` is.
        of_conflicts.append("replaced")
    return {name: counts.get(name, 0) for name in ("added", "duplicates", "late", "skipped", *of_conflicts)}


def write_predictions(
    session: Session,
    layout: Layout,
    batch: Batch,
    model: int,
    on_conflict: OnConflict,
    source: int | None = None,
) -> dict[str, int]:
    """Store predictions that have ids, and return the `write_counts`."""
    counts = Counter(skipped=batch.skipped)
    if len(batch):
        register(session, layout, batch.constraints)
        is_late = are_late(session, model, batch)
        counts["late"] = int(is_late.sum())
        if is_late.any():
            write_apart(session, layout, batch.take(is_late), model, "late", source)
            batch = batch.take(~is_late)
        _write_timely_predictions(session, layout, batch, model, on_conflict, source, counts)
    session.increment(duplicates=counts["duplicates"], skipped=batch.skipped)
    return write_counts(on_conflict, **counts)


def _write_timely_predictions(
    session: Session,
    layout: Layout,
    batch: Batch,
    model: int,
    on_conflict: OnConflict,
    source: int | None,
    counts: Counter[str],
) -> None:
    """Store the predictions that are new, deal with those that are not, and add both to `counts`."""
    stored = _stored_rows(session, predictions, model, batch)
    is_new, is_conflict = np.ones(len(batch), bool), np.zeros(len(batch), bool)
    # The row that each id has at each time, and its index if it is in this batch.
    known: dict[tuple[str, int], tuple[_Row, int | None]] = {
        (row["id"], row["time"]): (row, None) for row in stored
    }
    # The time of each id's earliest prediction, which is the one that counts.
    earliest = {row["id"]: row["time"] for row in sorted(stored, key=lambda row: -row["time"])}
    replaced, shared = [], _rows_with_shared_ids(batch, earliest.keys())
    counts["added"] += len(batch) - len(shared)
    for index, row in shared.items():
        earlier, earlier_index = known.get(key := (row["id"], row["time"]), (None, None))
        if row["id"] not in earliest:
            counts["added"] += 1
        elif earlier is None:
            counts["replaced" if row["time"] < earliest[row["id"]] else "duplicates"] += 1
        elif _are_alike(layout, earlier, row, with_all_slices=on_conflict == "replace"):
            counts["duplicates"] += 1
            is_new[index] = False
        elif on_conflict == "replace":
            counts["replaced"] += 1
            if earlier_index is None:
                replaced.append(earlier)
            else:
                is_new[earlier_index] = False
        elif on_conflict == "keep":
            counts["conflicts"] += 1
            is_new[index], is_conflict[index] = False, True
        else:
            raise _conflict_error(layout, earlier, row, int(batch.positions[index]), earlier_index is None)
        if is_new[index]:
            known[key] = row, index
            earliest[row["id"]] = min(row["time"], earliest.get(row["id"], schema.END_OF_TIME))

    if replaced:
        is_replaced = [predictions.c[name] == sa.bindparam(f"old_{name}") for name in ("id", "time")]
        keys = [{"old_id": row["id"], "old_time": row["time"]} for row in replaced]
        session.execute(predictions.delete().where(predictions.c.model == model, *is_replaced), keys)
    if counts["replaced"]:  # A row that an earlier one has displaced stays stored, and no longer counts.
        session.record_deletion()
    write_apart(session, layout, batch.take(is_conflict), model, "conflict", source)
    if not is_new.any():
        return
    new = batch if is_new.all() else batch.take(is_new)
    insert_predictions(session, predictions, new, model, source)
    growth = rows_by_pane(new.columns["pane"])
    growth.subtract(row["pane"] for row in replaced)
    grow_panes(session, layout, model, {pane: Growth(id_rows=count) for pane, count in growth.items()})
    # An earlier prediction takes the place of one that may be in any later pane.
    new_ids = set(new.columns["id"].tolist()) if stored else set()
    outdate_panes(session, {(model, row["pane"]) for row in stored if row["id"] in new_ids})
    if session.scalar(sa.select(unmatched_ids.c.id).limit(1)) is not None:
        session.execute(unmatched_ids.delete().where(session.is_in(unmatched_ids.c.id, batch.distinct_ids)))
    ticks = new.columns["time"]
    if len(plausible := ticks[ticks <= latest_plausible_tick()]):
        session.facts["newest_time"] = max(int(plausible.max()), session.facts.get("newest_time", UNDATED))


def are_late(session: Session, model: int, batch: Batch) -> Array:
    """Return whether each row's pane has been compacted or evicted.

    For rows with ids, that of any version counts, since the labels that they share went with it.
    """
    table, numbers = schema.panes, batch.columns["pane"]
    is_wanted = table.c.model == model
    if "id" in batch.columns:
        is_wanted = table.c.model.in_(sa.select(schema.models.c.model)) & (is_wanted | (table.c.id_rows > 0))
    query = sa.select(table.c.pane).where(is_wanted, session.is_in(table.c.pane, np.unique(numbers).tolist()))
    return np.isin(numbers, session.column(query.where(~HAS_ITS_ROWS)))


def rows_by_pane(pane_numbers: Array) -> Counter[int]:
    numbers, counts = np.unique(pane_numbers, return_counts=True)
    return Counter(dict(zip(numbers.tolist(), counts.tolist(), strict=True)))


def insert_predictions(
    session: Session, table: sa.Table, batch: Batch, model: int, source: int | None, **more: Array
) -> Array:
    """Insert a batch into `predictions` or `set_apart`, and return the tick of each row's arrival."""
    arrived = _arrival_ticks(session, batch)
    of_source = {} if source is None else {"source": source}
    session.insert_columns(table, {**batch.columns, "model": model, "arrived": arrived, **of_source, **more})
    return arrived


def write_apart(
    session: Session, layout: Layout, batch: Batch, model: int, reason: str, source: int | None
) -> None:
    """Store predictions where they do not count, unless they are there already."""
    if len(batch) and "id" in batch.columns:
        known = defaultdict(list)
        for row in _stored_rows(session, set_apart, model, batch):
            known[row["id"], row["time"]].append(row)
        is_new = np.zeros(len(batch), bool)
        for index, row in enumerate(_as_rows(batch)):
            if not any(_are_alike(layout, other, row) for other in known[row["id"], row["time"]]):
                known[row["id"], row["time"]].append(row)
                is_new[index] = True
        batch = batch.take(is_new)
    if len(batch):
        insert_predictions(
            session, set_apart, batch, model, source, reason=np.full(len(batch), reason, object)
        )


def write_labels(
    session: Session, layout: Layout, batch: Batch, on_conflict: OnConflict, source: int | None = None
) -> dict[str, int]:
    """Store labels, whether or not their predictions have come, and return the `write_counts`.

    Labels do not conflict, since the join picks one. "replace" deletes an id's others of the same time.
    """
    register(session, layout, batch.constraints)
    given = session.table_of(batch.distinct_ids)
    query = sa.select(*labels.c["id", "time", "label"]).join_from(given, labels, labels.c.id == given.c.value)
    stored = session.rows(query)
    new, replaced = batch, []
    if stored or len(batch.distinct_ids) < len(batch):
        keys = zip(*(batch.columns[name].tolist() for name in ("id", "time", "label")), strict=True)
        first_rows: dict[tuple[Any, ...], int] = {}
        if on_conflict == "replace":
            last_rows = {key[:2]: (key, index) for index, key in enumerate(keys)}
            first_rows = dict(last_rows.values())
            replaced = [row for row in stored if row[:2] in last_rows and tuple(row) not in first_rows]
        else:
            for index, key in enumerate(keys):
                first_rows.setdefault(key, index)
        for row in stored:
            first_rows.pop(tuple(row), None)
        new = batch.take(np.array(sorted(first_rows.values()), np.intp))
    if replaced:
        names = "id", "time", "label"
        is_replaced = [labels.c[name] == sa.bindparam(f"old_{name}") for name in names]
        keys_to_delete = [{f"old_{name}": getattr(row, name) for name in names} for row in replaced]
        session.execute(labels.delete().where(*is_replaced), keys_to_delete)
        session.record_deletion()
    if len(new):
        of_source = {} if source is None else {"source": source}
        session.insert_columns(labels, {**new.columns, "arrived": _arrival_ticks(session, new), **of_source})
        record_labels(session, layout, new.columns["time"])
    if changed_ids := [*new.distinct_ids, *(row.id for row in replaced)]:
        rejoin(session, changed_ids)
    duplicates = len(batch) - len(new)
    session.increment(duplicates=duplicates, skipped=batch.skipped)
    counts = {"added": len(new), "duplicates": duplicates, "replaced": len(replaced)}
    return write_counts(on_conflict, skipped=batch.skipped, **counts)


def rejoin(session: Session, ids: list[str]) -> None:
    """Outdate the panes of ids whose rows have changed, and list the ids that now have only labels."""
    given = session.table_of(ids)
    joined = given.outerjoin(predictions, predictions.c.id == given.c.value)
    found = session.rows(sa.select(*predictions.c["model", "pane"]).select_from(joined).distinct())
    outdate_panes(session, [row for row in found if row.model is not None])
    if all(row.model is not None for row in found):
        return
    is_predicted = sa.exists().where(predictions.c.id == labels.c.id)
    is_listed = sa.exists().where(unmatched_ids.c.id == labels.c.id)
    newest = sa.literal(undated_label_time(session), sa.BigInteger)
    unmatched = (
        sa.select(labels.c.id, sa.func.coalesce(sa.func.nullif(sa.func.max(labels.c.time), UNDATED), newest))
        .where(session.is_in(labels.c.id, ids), ~is_predicted, ~is_listed)
        .group_by(labels.c.id)
    )
    session.execute(unmatched_ids.insert().from_select(["id", "time"], unmatched))


def _arrival_ticks(session: Session, batch: Batch) -> Array:
    """Return a new tick for each row, which ascend in the order of the caller's batch."""
    return session.take_ticks(int(batch.positions.max(initial=0)) + 1) + batch.positions


def _stored_rows(session: Session, table: sa.Table, model: int, batch: Batch) -> list[_Row]:
    """Return the rows of a table that have the ids of a batch."""
    names = "id", "time", "pane", *_VALUE_COLUMNS
    given = session.table_of(batch.distinct_ids)
    query = (
        sa.select(*table.c[names])
        .join_from(given, table, table.c.id == given.c.value)
        .where(table.c.model == model)
    )
    return [dict(zip(names, row, strict=True)) for row in session.rows(query)]


def _as_rows(batch: Batch) -> Iterable[_Row]:
    columns = (values.tolist() for values in batch.columns.values())
    return (dict(zip(batch.columns, row, strict=True)) for row in zip(*columns, strict=True))


def _rows_with_shared_ids(batch: Batch, stored_ids: Collection[str]) -> dict[int, _Row]:
    """Return by index the rows whose id is stored already, or is also that of another row of the batch."""
    ids = batch.columns["id"]
    is_shared = np.zeros(len(ids), bool)
    if stored_ids:
        is_shared = np.fromiter(map(stored_ids.__contains__, ids), bool, len(ids))
    if len(batch.distinct_ids) < len(ids):
        equals_next = ids[:-1] == ids[1:]  # The batch is sorted by id.
        is_shared[:-1] |= equals_next
        is_shared[1:] |= equals_next
    return dict(zip(np.flatnonzero(is_shared).tolist(), _as_rows(batch.take(is_shared)), strict=True))


def _are_alike(layout: Layout, earlier: _Row, row: _Row, *, with_all_slices: bool = False) -> bool:
    """Return whether two predictions have the same values. Slice columns that one lacks may be ignored."""
    if earlier.get("unit") != row.get("unit"):
        return False
    if earlier["slices"] != row["slices"]:
        old, new = json.loads(earlier["slices"]), json.loads(row["slices"])
        if any(old.get(name) != new[name] for name in new if with_all_slices or name in old):
            return False
    old_numbers, new_numbers = _numbers(earlier), _numbers(row)
    if layout.is_regression:  # The seventh digit of a prediction such as a time or a price is no rounding.
        return old_numbers == new_numbers
    return old_numbers == new_numbers or all(
        math.isclose(old, new, rel_tol=_RELATIVE_TOLERANCE, abs_tol=_ABSOLUTE_TOLERANCE)
        for old, new in zip(old_numbers, new_numbers, strict=True)
    )


def _numbers(row: _Row) -> list[float]:
    scores = json.loads(row["scores"]) if row.get("scores") else [row["score"]]
    return [row.get("weight", 1.0), *scores]


def _conflict_error(layout: Layout, earlier: _Row, row: _Row, position: int, is_stored: bool) -> InputError:
    when = times.moment_text(layout.grid.to_datetime(row["time"]))
    other = "a stored prediction" if is_stored else "an earlier row of this batch"
    ours, theirs = _values_text(row), _values_text(earlier)
    problem = f"which at {when} has {ours}, where {other} with that id and time has {theirs}"
    keep = Setting("on_conflict", "keep")
    remedy = Sentence("Pass ", REPLACE, " to count the new row instead, or ", keep, " to set it apart.")
    remedy += Sentence(
        " If another version of the model scored it, pass ", Setting("model_version", ...), "."
    )
    return bad_value(Fault("ids", (position,), problem, remedy, value=row["id"]), ConflictError)


def _values_text(row: _Row) -> str:
    weight, *scores = _numbers(row)
    parts = [f"the score {scores[0]!r}" if len(scores) == 1 else f"the scores {show(scores)}"]
    parts += [f"{printable(name)} = {show(value)}" for name, value in json.loads(row["slices"]).items()]
    if weight != 1:
        parts.append(f"the weight {weight!r}")
    if row.get("unit") is not None:
        parts.append(f"the unit {show(row['unit'])}")
    return ", ".join(parts)
