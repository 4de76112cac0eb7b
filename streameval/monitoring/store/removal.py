"""The ways in which rows leave a monitor, all by the user's choice: deletion, compaction and eviction."""

import json
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

import sqlalchemy as sa

from streameval.errors import InputError
from streameval.inputs import times
from streameval.monitoring.store import join, row_hashes
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.join import Expression
from streameval.monitoring.store.layout import Layout, latest_plausible_tick
from streameval.monitoring.store.panes import (
    HAS_ITS_ROWS,
    Growth,
    Pane,
    grow_panes,
    in_panes,
    in_runs,
    period_of,
    select_panes,
)
from streameval.monitoring.store.reading import read_panes
from streameval.monitoring.store.schema import (
    END_OF_TIME,
    IS_STATE_IN_CONFLICT,
    joined_rows,
    labels,
    panes,
    pins,
    predictions,
    set_apart,
    sources,
    states,
    unmatched_ids,
)
from streameval.monitoring.store.states import (
    IS_RECORD,
    STATES_PER_MERGE,
    insert_state,
    merge_contents,
    serialize,
)
from streameval.monitoring.store.store import Store
from streameval.monitoring.store.tallies import outdated_tallies, store_tallies
from streameval.monitoring.store.writing import rejoin

_ROWS_PER_STEP = 200_000
_IS_PINNED = sa.exists().where(
    pins.c.model == panes.c.model, pins.c.start <= panes.c.pane, panes.c.pane < pins.c.stop
)


def delete_predictions(session: Session, layout: Layout, condition: Expression) -> int:
    """Delete the predictions that meet a condition, and return their number. Their labels stay."""
    count = 0
    numbers = session.rows(sa.select(*predictions.c["model", "pane"]).where(condition).distinct())
    for run in in_runs(_panes_of(session, numbers), _ROWS_PER_STEP):
        is_doomed = in_panes(session, predictions, run) & condition
        rows = session.rows(sa.select(*predictions.c["id", "pane", "time", "arrived"]).where(is_doomed))
        session.execute(predictions.delete().where(is_doomed))
        with_ids = Counter(row.pane for row in rows if row.id is not None)
        whole = Counter(row.pane for row in rows if row.id is None)
        growth = {pane.number: Growth(-with_ids[pane.number], -whole[pane.number]) for pane in run}
        _shrink_panes(session, layout, run[0].model, growth)
        if with_ids:
            rejoin(session, [row.id for row in rows if row.id is not None])
        if whole:
            row_hashes.forget(session, [(row.time, row.arrived) for row in rows if row.id is None])
        count += len(rows)
    return count


def delete_labels(session: Session, condition: Expression, *, are_unmatched: bool = False) -> int:
    """Delete the labels that meet a condition, and return their number."""
    count, last_id = 0, ""
    of_next_ids = sa.select(labels.c.id).where(condition).order_by(labels.c.id).limit(_ROWS_PER_STEP)
    while ids := list(session.column(of_next_ids.where(labels.c.id > last_id))):
        count += session.execute(labels.delete().where(session.is_in(labels.c.id, ids), condition)).rowcount
        session.execute(unmatched_ids.delete().where(session.is_in(unmatched_ids.c.id, ids)))
        rejoin(session, ids)
        last_id = ids[-1]
        session.record_deletion(is_correction=not are_unmatched)
    return count


def delete_added_states(session: Session, layout: Layout, condition: Expression) -> int:
    """Delete the states from `Monitor.add` that meet a condition, and return the number of their rows."""
    totals = sa.func.sum(states.c.row_count), sa.func.count()
    query = sa.select(*states.c["model", "pane"], *totals).where(condition, states.c.role == "added")
    deleted = session.rows(query.group_by(*states.c["model", "pane"]))
    session.execute(states.delete().where(condition, states.c.role.in_(["added", "conflict"])))
    for model in {row.model for row in deleted}:
        growth = {
            pane: Growth(0, -int(rows), -count)
            for of_model, pane, rows, count in deleted
            if of_model == model
        }
        _shrink_panes(session, layout, model, growth)
    return sum(int(rows) for _, _, rows, _ in deleted)


def delete_span(session: Session, layout: Layout, first: int, stop: int, model: int | None) -> int:
    """Delete all that the panes from `first` up to `stop` hold but labels, and return the number of rows.

    A `model` of None stands for every version.
    """

    def is_within(table: sa.Table) -> Expression:
        of_model = sa.true() if model is None else table.c.model == model
        return (table.c.pane >= first) & (table.c.pane < stop) & of_model

    count = delete_predictions(session, layout, is_within(predictions))
    count += int(
        session.scalar(sa.select(sa.func.sum(states.c.row_count)).where(is_within(states), IS_RECORD)) or 0
    )
    for table in (states, joined_rows, set_apart, panes):
        session.execute(table.delete().where(is_within(table)))
    row_hashes.forget_between(session, layout, first, stop, model)
    _release_sources(session, model)
    session.record_deletion()
    return count


def compact(store: Store, layout: Layout, before: int, wait: int) -> dict[str, int]:
    """Fold the rows of the panes that end by the tick `before` into states. Return the numbers of both.

    It refuses provisional panes that ended less than `wait` ticks ago. A pinned reference keeps its rows with
    ids, since provisional windows can only be tested against labels whose ages are known.
    """
    is_spared = _IS_PINNED & HAS_ITS_ROWS & (panes.c.id_rows > 0)
    needs_folding = (HAS_ITS_ROWS | (panes.c.state_count > 1)) & ~is_spared
    with store.database.reading() as session:
        due = select_panes(session, panes.c.stop <= before, needs_folding)
        spared = session.count(panes, panes.c.stop <= before, is_spared)
        is_young = join.IS_PROVISIONAL & (panes.c.stop > times.ticks_ago(0) - wait) & ~is_spared
        if young := session.column(sa.select(panes.c.pane).where(panes.c.stop <= before, is_young)):
            raise InputError(
                f"Labels may still come for the rows {period_of(layout, young)}, and would not count once "
                "those are compacted.\nPass an earlier time, or settle those rows first."
            )
    counts = {"panes": 0, "rows": 0}
    for run in in_runs(due, _ROWS_PER_STEP, STATES_PER_MERGE):
        with store.writing(layout) as session:
            if not (run := select_panes(session, in_panes(session, panes, run), needs_folding)):
                continue
            folded = [
                serialize(layout, merge_contents(layout, read_panes(session, layout, [pane]))) for pane in run
            ]
            _mark_sources_compacted(session, run)
            counts["rows"] += _forget_rows(session, layout, run)
            counts["panes"] += len(run)
            for pane, contents in zip(run, folded, strict=True):
                insert_state(session, pane.model, pane.number, "compacted", contents)
            _close_panes(session, run, stage="compacted", state_count=1)
    with store.writing(layout) as session:
        row_hashes.drop_before(session, layout, before)
    store.database.vacuum()
    return counts | {"reference_panes": spared} if spared else counts


def evict(session: Session, layout: Layout, watermark: int) -> bool:
    """Delete some panes that are older than `keep`, unless provisional or pinned. Say whether any were."""
    assert layout.keep is not None
    # The very newest pane may hold nothing but one row with a wrong time.
    is_final = ~join.IS_PROVISIONAL & (panes.c.stage != "evicted")
    stops = sa.select(panes.c.stop).where(
        is_final, panes.c.pane <= layout.grid.index(latest_plausible_tick())
    )
    second_newest = session.scalar(stops.distinct().order_by(panes.c.stop.desc()).limit(1).offset(1))
    if (newest := watermark if second_newest is None else max(watermark, second_newest)) == -END_OF_TIME:
        return False
    horizon = newest - times.ticks_or_months(layout.keep)
    due = select_panes(session, is_final, panes.c.stop <= horizon, ~_IS_PINNED)
    _evict_uncounted_rows(session, horizon, arrived_before=times.ticks_ago(layout.keep))
    if (run := next(iter(in_runs(due, _ROWS_PER_STEP)), None)) is None:
        return False
    if compacted := [pane for pane in run if pane.stage == "compacted"]:
        counts = sa.select(states.c.row_count).where(in_panes(session, states, compacted), IS_RECORD)
        session.increment(dropped=sum(session.column(counts)))
    _forget_rows(session, layout, run)
    with_labels = panes.c.labelled if layout.default_label is None else panes.c.predictions
    counts = sa.select(panes.c.whole_rows + with_labels).where(in_panes(session, panes, run), HAS_ITS_ROWS)
    session.increment(dropped=sum(session.column(counts)))
    _close_panes(session, run, stage="evicted", state_count=0)
    if len(run) == len(due):
        row_hashes.drop_before(session, layout, horizon)
    return True


def _evict_uncounted_rows(session: Session, horizon: int, arrived_before: int) -> None:
    """Delete the rows that were set apart, and the labels without a prediction, from before `horizon`.

    A label that arrived lately stays, since a backfill may yet bring its prediction.
    """
    is_recent = (labels.c.arrived >= arrived_before) | (labels.c.time >= horizon)
    has_recent_label = sa.exists().where(labels.c.id == unmatched_ids.c.id, is_recent)
    is_old = unmatched_ids.c.time < min(horizon, session.facts.get("unmatched_before", horizon))
    if ids := session.column(
        sa.select(unmatched_ids.c.id).where(is_old, ~has_recent_label).limit(_ROWS_PER_STEP)
    ):
        session.increment(
            unmatched=delete_labels(session, session.is_in(labels.c.id, ids), are_unmatched=True)
        )
    for reason, counter in (("late", "late"), ("conflict", "conflicts")):
        is_expired = set_apart.c.reason == reason, set_apart.c.time < horizon
        session.increment(**{counter: session.execute(set_apart.delete().where(*is_expired)).rowcount})


def _panes_of(session: Session, keys: Collection[tuple[int, int]]) -> list[Pane]:
    """Return the panes with these models and numbers."""
    wanted = {*map(tuple, keys)}
    models, numbers = ([*{key[index] for key in wanted}] for index in (0, 1))
    found = select_panes(session, session.is_in(panes.c.model, models), session.is_in(panes.c.pane, numbers))
    return [pane for pane in found if pane[:2] in wanted]


def _shrink_panes(session: Session, layout: Layout, model: int, growth: dict[int, Growth]) -> None:
    """Lower the counts of some panes, and forget those that have become empty."""
    grow_panes(session, layout, model, growth)
    are_these = (panes.c.model == model) & session.is_in(panes.c.pane, list(growth))
    in_these = joined_rows.c.model == model, session.is_in(joined_rows.c.pane, list(growth))
    session.execute(joined_rows.delete().where(*in_these))
    without_ids = panes.update().where(are_these, HAS_ITS_ROWS, panes.c.id_rows == 0)
    no_tally = {
        "predictions": 0,
        "labelled": 0,
        "overdue": 0,
        "newest_prediction": None,
        "newest_label": None,
    }
    session.execute(without_ids.values(stage="open", **no_tally))
    is_empty = panes.c.id_rows + panes.c.whole_rows + panes.c.state_count == 0
    if empty := select_panes(session, are_these, HAS_ITS_ROWS, is_empty):
        session.execute(states.delete().where(in_panes(session, states, empty), states.c.role == "cache"))
        session.execute(panes.delete().where(in_panes(session, panes, empty)))
    session.record_deletion()


def _mark_sources_compacted(session: Session, run: Sequence[Pane]) -> None:
    """Record which sources have rows in these panes, since they can no longer be deleted whole.

    Each one's `contents` get the first and the last such pane, as "compacted".
    """
    with_labels = predictions.join(labels, labels.c.id == predictions.c.id)
    of_predictions = in_panes(session, predictions, run)
    used = sa.union(
        sa.select(*predictions.c["source", "pane"]).where(of_predictions),
        sa.select(*states.c["source", "pane"]).where(in_panes(session, states, run), IS_RECORD),
        sa.select(labels.c.source, predictions.c.pane).select_from(with_labels).where(of_predictions),
    )
    panes_of = defaultdict(list)
    for number, pane in session.rows(used):
        if number is not None:
            panes_of[number].append(pane)
    for source in session.rows(sa.select(sources).where(session.is_in(sources.c.source, [*panes_of]))):
        contents = json.loads(source.contents or "{}")
        if source.is_compacted and "compacted" not in contents:
            continue  # Version 1 of the database did not record where its other rows are.
        numbers = [*contents.get("compacted", ()), *panes_of[source.source]]
        _update_source(
            session, source.source, contents | {"compacted": [min(numbers), max(numbers)]}, is_compacted=True
        )


def _release_sources(session: Session, model: int | None) -> None:
    """After dates were deleted, record which panes each named state has lost, and free its name if all.

    Any other source can be deleted whole again once its compacted panes are gone.
    """
    left = select_panes(session)
    keys = {(pane.model, pane.number) for pane in left}
    compacted = sorted(pane.number for pane in left if pane.stage == "compacted")
    for source in session.rows(sa.select(sources).where(sources.c.contents.is_not(None))):
        contents = json.loads(source.contents)
        if (span := contents.get("compacted")) and bisect_left(compacted, span[0]) == bisect_right(
            compacted, span[1]
        ):
            del contents["compacted"]
        if source.kind == "state" and model in (None, source.model):
            numbers = {pane for pane, _ in contents["row_counts"]}
            deleted = {
                *contents.get("deleted", ()),
                *(pane for pane in numbers if (source.model, pane) not in keys),
            }
            contents["deleted"] = sorted(deleted)
            if deleted == numbers:
                session.execute(sources.delete().where(sources.c.source == source.source))
                session.execute(states.delete().where(states.c.source == source.source, IS_STATE_IN_CONFLICT))
        if contents != json.loads(source.contents):
            # A source from version 1 of the database is compacted, with no record of where.
            is_compacted = "compacted" in contents if span else source.is_compacted
            _update_source(session, source.source, contents, is_compacted=is_compacted)


def _update_source(session: Session, source: int, contents: dict[str, object], *, is_compacted: bool) -> None:
    values = {"contents": json.dumps(contents), "is_compacted": is_compacted}
    session.execute(sources.update().where(sources.c.source == source).values(values))


def _forget_rows(session: Session, layout: Layout, run: Sequence[Pane]) -> int:
    """Delete the rows and states of some panes, after a last tally. Return how many rows counted."""
    model = run[0].model
    store_tallies(session, outdated_tallies(session, layout, in_panes(session, panes, run)))
    counting = (
        sa.select(predictions.c.id).select_from(join.ROWS).where(in_panes(session, panes, run), join.COUNTS)
    )
    all_ids = session.column(counting)
    ids = sorted(filter(None, all_ids))
    # A later repeat of one of these ids would begin to count, so it goes too.
    is_repeat = session.is_in(predictions.c.id, ids) & (predictions.c.model == model)
    session.execute(predictions.delete().where(in_panes(session, predictions, run)))
    repeats = Counter(session.column(sa.select(predictions.c.pane).where(is_repeat)))
    if repeats:
        session.execute(predictions.delete().where(is_repeat))
        _shrink_panes(
            session, layout, model, {pane: Growth(id_rows=-count) for pane, count in repeats.items()}
        )
    is_still_needed = sa.exists().where(predictions.c.id == labels.c.id)  # By another version of the model.
    session.execute(labels.delete().where(session.is_in(labels.c.id, ids), ~is_still_needed))
    session.execute(states.delete().where(in_panes(session, states, run), states.c.role != "conflict"))
    session.execute(joined_rows.delete().where(in_panes(session, joined_rows, run)))
    return len(all_ids)


def _close_panes(session: Session, run: Sequence[Pane], **values: object) -> None:
    session.record_deletion(is_correction=False)
    revision = session.take_ticks()
    session.execute(panes.update().where(in_panes(session, panes, run)).values(revision=revision, **values))
