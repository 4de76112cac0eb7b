"""Imports a file whose rows have labels and no ids.

It is compared with earlier files before any row is committed. It is read once, into a temporary file, so that
rotating it meanwhile changes nothing.
"""

import pickle
import re
import tempfile
from collections.abc import Callable
from dataclasses import replace
from typing import IO

import numpy as np
import sqlalchemy as sa

from streameval._sentences import Sentence, Setting
from streameval._text import join_with_and, pluralize
from streameval._types import Array
from streameval.errors import ConflictError
from streameval.files.duplicates import batch_length, slice_batch
from streameval.files.source import display_name
from streameval.monitoring.ingest import overlaps
from streameval.monitoring.ingest.file_import import OPENING_ROWS, PIPE, FileImport
from streameval.monitoring.ingest.overlaps import File, Plan
from streameval.monitoring.store import batches, constraints, removal, row_hashes, versions, writing
from streameval.monitoring.store.batches import Batch
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.panes import Growth, grow_panes
from streameval.monitoring.store.row_hashes import NOT_STORED, RowHashes
from streameval.monitoring.store.schema import predictions
from streameval.monitoring.store.sources import UNHASHED, FilePrefix

_APPEND = Sentence("If they are all new rows, pass ", Setting("append", True), ".")


def import_rows(file: FileImport, on_progress: Callable[[int, int], None]) -> bool:
    """Commit a file's new rows. Return whether no other log could have all its rows by chance."""
    with tempfile.TemporaryFile() as spool:
        prefixes, parts = _validate_into(spool, file, on_progress)
        file.require_not_rewritten()
        if not parts:
            return True
        rows = RowHashes.concatenate(parts)
        del parts
        matches = [prefix for prefix in file.matching_prefixes() if _is_continued(prefix, file, rows)]
        file.resume_after(matches, len(rows))
        if not matches and not file.settings.append:
            _refuse_a_version_of_an_unhashed_file(file)
        if not file.stays_deleted and file.committed_rows < len(rows):
            spool.seek(0)
            _commit_all(file, rows, prefixes, spool)
    return overlaps.is_beyond_chance(rows, 0, len(rows))


def refuse_rows_stored_without_ids(session: Session, file: FileImport, batch: Batch, model: int) -> None:
    """Raise if a file without ids has brought these predictions, since their ids would match nothing."""
    if file.settings.append or not len(batch):
        return
    ticks = batch.columns["time"]
    for source, name, old_rows in row_hashes.files_during(session, model, int(ticks.min()), int(ticks.max())):
        columns = batch.take(np.argsort(batch.positions)).columns | {"label": np.full(len(batch), None)}
        if overlaps.has_predictions_of(RowHashes.of(columns), old_rows):
            raise ConflictError(
                f"These rows match those of {_shown_name(source, name)!r}, which was ingested without ids, "
                "so they would count twice.\nDelete that source from the monitor first. " + _APPEND
            )


def _shown_name(source: int, name: str) -> str:
    return f"a pipe (#{source})" if name == PIPE else name


def _validate_into(
    spool: IO[bytes], file: FileImport, on_progress: Callable[[int, int], None]
) -> tuple[list[FilePrefix], list[RowHashes]]:
    """Pickle the file's rows in batches. Return for each the prefix that it completes, and its hashes."""
    layout, size = file.settings.layout, file.settings.rows_per_commit
    windowed, prefixes, hashes = layout.template(naive="UTC"), [], []
    for chunk in file.chunks():
        for start in range(0, batch_length(chunk.batch), size):
            arguments = slice_batch(chunk.batch, start, start + size)
            with file.feed.locating_errors(chunk, start):
                if layout.takes_ids:
                    batch = batches.read_scored_rows(layout, arguments)
                else:
                    batch = batches.read_other_rows(layout, arguments, windowed)
            file.fingerprint.take(arguments)
            pickle.dump(batch, spool)
            prefixes.append(file.prefix())
            hashes.append(RowHashes.of(batch.columns))
        on_progress(chunk.size, batch_length(chunk.batch))
    return prefixes, hashes


def _is_continued(prefix: FilePrefix, file: FileImport, rows: RowHashes) -> bool:
    """Return whether a file that begins with the rows of an earlier one is that file, and not another log."""
    if prefix.kind == UNHASHED or overlaps.are_one_log(prefix.name, file.name):
        return True
    old, new = (re.sub(r"\.[A-Za-z]+$", "", name) for name in (prefix.name, file.name))
    is_converted = old == new  # As a.csv is to a.parquet.
    return is_converted or overlaps.is_beyond_chance(rows, 0, prefix.row_count)


def _refuse_a_version_of_an_unhashed_file(file: FileImport) -> None:
    """Raise if the file begins as one does whose rows were not kept, so that the two cannot be compared."""
    opening_digest = file.fingerprint.marks.get(OPENING_ROWS)
    for prefix in file.known_prefixes:
        if prefix.kind == UNHASHED and opening_digest is not None and prefix.opening_digest == opening_digest:
            difference = "is shorter" if file.fingerprint.rows < prefix.row_count else "goes on differently"
            raise ConflictError(
                f"{display_name(file.part.path)} begins with the same rows as {prefix.name}, which an "
                f"earlier release ingested, but {difference}. Without ids, its rows could count twice.\n"
                "Leave it out, or pass a file of the new rows alone. " + _APPEND
            )


def _commit_all(file: FileImport, rows: RowHashes, prefixes: list[FilePrefix], spool: IO[bytes]) -> None:
    """Commit each batch in the spool that is not committed yet."""
    with file.settings.store.database.reading() as session:
        plan, revision = _plan(session, file, rows), session.facts.get("hashes_revision")
    for prefix in prefixes:
        batch: Batch = pickle.load(spool)
        if (count := prefix.row_count - file.committed_rows) <= 0:
            continue
        span = slice(file.committed_rows, prefix.row_count)
        with file.committing(prefix) as (session, model, source):
            assert model is not None
            if session.facts.get("hashes_revision") != revision:  # Another file has come or gone meanwhile.
                plan = _plan(session, file, rows)
            arrived, counts = _write(
                session, file, batch.take(slice(-count, None)), plan, span, model, source
            )
            row_hashes.append(session, source, model, span.start, replace(rows[span], arrived=arrived))
            revision = session.facts["hashes_revision"]
        file.counts.update(counts)


def _plan(session: Session, file: FileImport, rows: RowHashes) -> Plan:
    """Compare the file with the earlier ones, and raise if the user must say which rows count."""
    model = versions.version_numbers(session).get(file.settings.model_version)
    # A deleted file that is read again is not new as a whole, since it may overlap others.
    if model is None or (file.settings.append and not file.was_deleted):
        return Plan.for_new_rows(len(rows))
    ticks, earlier, of_same_source = rows.time[file.committed_rows :], [], np.zeros(0, np.int64)
    for source, name, old_rows in row_hashes.files_during(session, model, int(ticks.min()), int(ticks.max())):
        if source == file.source:
            of_same_source = old_rows.arrived
        else:
            earlier.append(File(_shown_name(source, name), old_rows))
    plan = overlaps.make_plan(
        File(file.name, rows),
        file.committed_rows,
        earlier,
        of_same_source,
        only_overlaps=file.settings.append,
    )
    if (found := plan.resemblance) is not None and file.settings.on_conflict == "raise":
        raise ConflictError(
            f"{display_name(file.part.path)} has {pluralize(found.matching_rows, 'row')} of "
            f"{join_with_and([*map(repr, found.names)], 3)}, {found.how}. That is far beyond chance, "
            "and without ids they could count twice.\n"
            + Sentence(
                "If the rows have ids, delete the earlier files from the monitor, and ingest them all "
            )
            + Sentence("with ", Setting("id", ...), ". ")
            + Sentence("To count them in place of the earlier ones, pass ", writing.REPLACE, ". ")
            + _APPEND
        )
    return plan


def _write(
    session: Session, file: FileImport, batch: Batch, plan: Plan, span: slice, model: int, source: int
) -> tuple[Array, dict[str, int]]:
    """Store a span of the file. Return the arrival of the stored row for each row, and the `write_counts`."""
    layout, on_conflict = file.settings.layout, file.settings.on_conflict
    constraints.register(session, layout, batch.constraints)
    arrived, rivals, panes = plan.repeats[span].copy(), plan.rivals[span], batch.columns["pane"]
    is_repeat = arrived != NOT_STORED
    is_late = ~is_repeat & writing.are_late(session, model, batch)
    has_rival = ~is_late & (rivals != NOT_STORED)
    is_conflict = has_rival & (on_conflict == "keep")
    if on_conflict == "replace" and has_rival.any():
        in_their_panes = session.is_in(predictions.c.pane, np.unique(panes[has_rival]).tolist())
        arrivals = sa.select(sa.cast(session.table_of(rivals[has_rival].tolist()).c.value, sa.BigInteger))
        # IS TRUE makes PostgreSQL hash the list once, since no index has this column.
        are_rivals = predictions.c.arrived.in_(arrivals).is_(sa.true())
        removal.delete_predictions(session, layout, in_their_panes & are_rivals & predictions.c.id.is_(None))
    writing.write_apart(session, layout, batch.take(is_late), model, "late", source)
    writing.write_apart(session, layout, batch.take(is_conflict), model, "conflict", source)
    is_new = ~(is_repeat | is_late | is_conflict)
    arrived[is_new] = writing.insert_predictions(session, predictions, batch.take(is_new), model, source)
    growth = {pane: Growth(whole_rows=count) for pane, count in writing.rows_by_pane(panes[is_new]).items()}
    grow_panes(session, layout, model, growth)
    masks = {"added": is_new & ~has_rival, "duplicates": is_repeat, "late": is_late}
    counts = {
        name: int(mask.sum())
        for name, mask in (masks | {"conflicts": is_conflict, "replaced": has_rival & ~is_conflict}).items()
    }
    session.increment(duplicates=counts["duplicates"])
    return arrived, writing.write_counts(on_conflict, **counts)
