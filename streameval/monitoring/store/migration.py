"""Upgrades a SQLite file from version 1, in the caller's one transaction. No other code knows the old form.

Version 1 deleted a pane's rows when it settled, so those panes become compacted ones.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import sqlalchemy as sa

from streameval.inputs import times
from streameval.monitoring.store import schema
from streameval.monitoring.store.batches import slices_as_json
from streameval.monitoring.store.database import Session, create_tables, write_facts
from streameval.monitoring.store.layout import Layout, read_layout
from streameval.monitoring.store.validation import slice_digest
from streameval.monitoring.store.versions import DEFAULT_VERSION

_OLD_TABLES = "facts panes states predictions labels slices pins sources streams files ingests"
_COUNTERS = "joined defaulted expired whole duplicates late overdue unmatched skipped dropped"
_STATEMENTS = """
    INSERT INTO model_versions SELECT 0, :default_version WHERE EXISTS (SELECT 1 FROM old_panes);

    INSERT INTO predictions (id, model, pane, time, score, scores, weight, unit, slices, arrived)
    SELECT id, 0, pane, time, iif(typeof(score) = 'blob', NULL, score), scores_as_json(score), weight,
        nullif(unit, ''), slices_as_json(slices), CAST(touched AS INTEGER) * 1000000 + old_predictions.rowid
    FROM old_predictions JOIN old_panes USING (pane);

    -- Between an id's undated labels the greater one won, so it must seem to have arrived later.
    INSERT INTO labels (id, time, label, number, arrived)
    SELECT id, time, CAST(label AS TEXT), iif(typeof(label) = 'integer', label, NULL),
        max(arrived) OVER (PARTITION BY id, time) * 1000000
        + row_number() OVER (PARTITION BY id, time ORDER BY label)
    FROM old_labels;

    INSERT INTO unmatched_ids
    SELECT id, max(iif(time = :undated, beside, time)) FROM old_labels
    WHERE id NOT IN (SELECT id FROM old_predictions) GROUP BY id;

    INSERT INTO label_counts
    SELECT pane_at(known), count(*), max(known), :revision
    FROM (SELECT min(iif(time = :undated, beside, time), :revision) AS known FROM old_labels)
    WHERE known IS NOT NULL GROUP BY 1;

    -- A pane's first state carries the row count of them all.
    INSERT INTO states (model, pane, role, row_count, labelled, unlabelled)
    SELECT 0, pane, iif(stage = 'open', 'added', 'compacted'),
        iif(old_states.rowid = (SELECT min(rowid) FROM old_states WHERE pane = old_panes.pane), rows, 0),
        iif(labelled, state, NULL), iif(labelled, NULL, state)
    FROM old_states JOIN old_panes USING (pane);

    INSERT INTO panes (model, pane, stop, stage, revision, tallied_revision, id_rows, whole_rows, state_count)
    SELECT 0, pane, pane_stop(pane), iif(stage = 'settled', 'compacted', stage), :revision,
        iif(stage = 'open', 0, :revision),
        iif(stage = 'settled', max(rows, 1), (SELECT count(*) FROM predictions WHERE pane = old_panes.pane)),
        iif(stage = 'open', rows, 0), (SELECT count(*) FROM states WHERE pane = old_panes.pane)
    FROM old_panes;
    DELETE FROM panes WHERE stage = 'open' AND id_rows + state_count = 0;

    INSERT INTO sources (source, name, kind, model, arrived, is_compacted, contents)
    SELECT rowid, name, 'state', 0, :revision, true, json_object('row_counts', json(rows)) FROM old_sources;

    INSERT INTO sources (
        source, name, kind, arrived, is_compacted, row_count, first_row_digest, opening_digest, digest
    )
    SELECT rowid + (SELECT coalesce(max(rowid), 0) FROM old_sources), name, 'unhashed', :revision, true,
        rows, head, start, digest
    FROM old_streams;

    INSERT INTO finished_files SELECT digest, '', NULL FROM old_files;
    INSERT INTO slices SELECT slice_digest(slice) FROM old_slices;
    INSERT INTO pins SELECT 0, name, start, stop FROM old_pins;
    INSERT INTO spellings SELECT value FROM old_facts WHERE name = 'spellings'
"""


def migrate_from_version_1(session: Session) -> None:
    """Move every row of version 1's tables into the current ones."""
    run = session.connection.exec_driver_sql
    for statement in ("DROP INDEX states_by_pane", "DROP INDEX predictions_by_pane"):
        run(statement)
    for table in _OLD_TABLES.split():
        run(f"ALTER TABLE {table} RENAME TO old_{table}")
    run("CREATE INDEX old_states_by_pane ON old_states (pane)")
    create_tables(session)

    old: dict[str, Any] = {name: value for name, value in run("SELECT name, value FROM old_facts")}  # noqa: C416
    layout = read_layout(session, old.get("template"), old.get("settings"))
    if _depends_on_weeks_from_thursday(layout, run("SELECT start, stop FROM old_pins")):
        layout = replace(layout, week_start="thursday")
    layout.write(session)
    _define_functions(session, layout)
    parameters = {
        "default_version": DEFAULT_VERSION,
        "undated": schema.UNDATED,
        "revision": session.take_ticks(),
    }
    for statement in _STATEMENTS.split(";"):
        run(statement, parameters)

    # The counts of panes that kept no rows stay as facts, to which the status adds those of the other panes.
    session.facts |= {name: old.get(name, 0) for name in _COUNTERS.split()}
    session.facts["whole"] -= sum(session.column(sa.select(schema.panes.c.whole_rows)))
    session.facts |= {name: old[name] for name in ("negative", "has_units") if name in old}
    session.facts["clock"] += 2_000_000  # The old times of arrival were rounded to whole seconds.
    if "newest_prediction" in old:
        session.facts["newest_time"] = old["newest_prediction"]
    newest = {name: old.get(name) for name in ("newest_prediction", "newest_label")}
    session.execute(schema.panes.update().where(schema.panes.c.stage != "open").values(newest))
    write_facts(session)
    for table in _OLD_TABLES.split():
        run(f"DROP TABLE old_{table}")


def _depends_on_weeks_from_thursday(layout: Layout, pins: Iterable[Sequence[int]]) -> bool:
    """Return whether the panes or a pinned reference are weeks, which without a zone began on Thursday."""
    if layout.timezone is not None or isinstance(layout.step, str):
        return False
    step, week = times.ticks_or_months(layout.step), 7 * times.DAY
    return step % week == 0 or any(all(pane * step % week == 0 for pane in pin) for pin in pins)


def _define_functions(session: Session, layout: Layout) -> None:
    """Give SQLite the functions that the statements call."""

    def scores_as_json(score: object) -> str | None:
        return json.dumps(np.frombuffer(score, "<f8").tolist()) if isinstance(score, bytes) else None

    functions = {
        "scores_as_json": scores_as_json,
        "slices_as_json": lru_cache(1 << 16)(lambda values: slices_as_json(layout, json.loads(values))),
        "slice_digest": lambda key: slice_digest(json.loads(key)),
        "pane_at": layout.grid.index,
        "pane_stop": lambda pane: layout.grid.start(pane + 1),
    }
    driver: Any = session.connection.connection.driver_connection
    for name, function in functions.items():
        driver.create_function(name, 1, function)
