"""The run behind `monitor ingest`, which fills a monitor from files."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from streameval._text import pluralize
from streameval.core.columns import ColumnMapping
from streameval.core.user_adapter import schema_of
from streameval.evaluation import loading
from streameval.evaluation.loading import Progress, one_or_list
from streameval.evaluation.model import only_one
from streameval.evaluation.monitor_settings import given_columns
from streameval.evaluation.options import Options, misuse
from streameval.files.confidence import has_threshold
from streameval.files.feed import Feed
from streameval.files.options import ReadOptions
from streameval.files.parts import list_parts
from streameval.inputs import times
from streameval.inputs.schema import Argument, Role
from streameval.monitoring.ingest.file_import import IngestSettings, RowKind
from streameval.monitoring.ingest.files import Ingest
from streameval.monitoring.monitor import late_notes
from streameval.monitoring.store import schema as tables
from streameval.monitoring.store import settling, versions, writing
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.status import read_status
from streameval.monitoring.store.store import Store

ROWS_PER_COMMIT = 1 << 17
_READ_OPTIONS = "na", "encoding", "escape_char", "sheet", "header", "quotes", "ignore_case"
_MAX_SPELLINGS = 10_000
_NO_LABELS_READ = "No labels were read. If the file has them too, pass it without --predictions."


def ingest_files(
    store: Store, files: Sequence[Path], options: Options, progress: Progress
) -> tuple[str, list[str]]:
    """Add the rows that the monitor has not read before, and then settle. Return a summary and any notes."""
    if not (files or options.predictions or options.labels) and options.settle_after is None:
        raise misuse("Pass a FILE, --predictions or --labels.")
    if options.no_settle and options.settle_after is not None:
        raise misuse("--settle-after does not apply with --no-settle.")
    with store.database.reading() as session:
        layout = store.layout_in(session)
        spellings = json.loads(session.scalar(sa.select(tables.spellings)) or "[]")
    feeds = _feeds(layout, files, options, spellings)
    parts = [part for _, _, feed in feeds for part in feed.parts]
    if sum(part.size is None for part in parts) > 1:
        raise misuse("A pipe can be read only once. Pass it as --predictions or as --labels.")

    version, on_conflict = (
        versions.version_name(options.model_version),
        writing.checked_on_conflict(options.on_conflict),
    )
    ingest = Ingest(
        IngestSettings(store, layout, version, on_conflict, options.append, options.complete, ROWS_PER_COMMIT)
    )
    with progress(loading.total_bytes(parts)) as advance:
        for kind, columns, feed in feeds:
            ingest.run(kind, columns, feed, advance)
    # The monitor remembers how labels were spelled, so that Spam today and spam tomorrow are one label.
    all_spellings = {*spellings, *(label for _, _, feed in feeds for label in feed.spellings)}
    if len(spellings) < len(all_spellings) <= _MAX_SPELLINGS:
        with store.database.writing() as session:
            session.execute(tables.spellings.delete())
            session.execute(tables.spellings.insert().values(labels=json.dumps(sorted(all_spellings))))

    summary, notes = list(_summary(ingest)), late_notes(sum(ingest.counts.values(), Counter[str]()))
    notes += [*ingest.notes, *(note for _, _, feed in feeds for note in feed.notes.values())]
    if options.label and not options.labels and [kind for kind, _, _ in feeds] == ["predictions"]:
        notes.append(_NO_LABELS_READ)
    if not options.no_settle:
        settled = settling.settle(
            store, None if options.settle_after is None else times.ticks_ago(options.settle_after)
        )
        with store.database.reading() as session:
            numbers = versions.version_numbers(session)
            status = read_status(
                store.history(session, numbers.get(version, min(numbers.values(), default=0)))
            )
        summary.append(
            f"Settled {pluralize(settled['rows'], 'row')} in {pluralize(settled['panes'], 'pane')}."
        )
        summary.append(f"{pluralize(status['open'], 'row')} {'is' if status['open'] == 1 else 'are'} open.")
        notes += status.notes
    return " ".join(summary), [*dict.fromkeys(notes)]


def _feeds(
    layout: Layout, files: Sequence[Path], options: Options, spellings: list[str]
) -> list[tuple[RowKind, ColumnMapping, Feed]]:
    """Return a feed for the predictions and one for the labels, or without ids one for labelled rows."""
    stored = dict(layout.reading)
    columns = stored.pop("columns", {}) | given_columns(options)
    given = {name: getattr(options, name) for name in _READ_OPTIONS if options.is_given(name)}
    read_options = ReadOptions(**stored | given)
    aliases = {label: label for label in spellings} | dict(read_options.aliases)
    read_options = replace(read_options, confidence_in=_pair_confidence(columns, options), aliases=aliases)
    if read_options.confidence_in:
        read_options = replace(read_options, has_threshold=has_threshold(layout.inner))
    if not schema_of(layout.inner).is_multilabel:
        for name in columns.keys() & ({"prediction"} if read_options.one_hot else {"prediction", "label"}):
            columns[name] = only_one(f"--{name}", tuple(columns[name]))
    outputs = {*columns.get("scores", ()), *read_options.confidence_in.values()}
    if files and outputs & {*columns.get("label", ())}:  # With ids, the two are read in separate passes.
        raise misuse("--label and a model's output name the same column.")
    paths: dict[RowKind, list[Path]] = {"rows": [*files, *options.predictions]}
    if "id" in columns:
        paths = {"predictions": [*files, *options.predictions], "labels": [*files, *options.labels]}
    elif options.labels or (options.predictions and "label" not in columns):
        raise misuse("Predictions and labels in separate files need --id, the column that joins them.")
    elif options.label_time is not None:
        raise misuse("--label-time needs --id. Without that, a label counts whenever it became known.")
    feeds = []
    for kind in filter(paths.get, paths):
        mapping = _columns_for(layout, kind, columns)
        if parts := list_parts(paths[kind], may_be_empty=True, local_only=True):
            feeds.append((kind, mapping, Feed(mapping, parts, read_options)))
    return feeds


def _pair_confidence(columns: dict[str, Any], options: Options) -> dict[str, str]:
    """Put any column of confidences in the place of the scores in `columns`, and return `confidence_in`."""
    if "confidence" not in columns:
        return {}
    confidence, prediction = columns.pop("confidence"), columns.pop("prediction", ())
    if options.score and not (options.confidence or options.prediction):  # They overrule those of init.
        return {}
    if options.score or len(confidence) != 1 or len(prediction) != 1:
        raise misuse("--confidence takes one column, with one --prediction, in place of --score.")
    columns["scores"] = confidence
    return {confidence[0]: prediction[0]}


def _columns_for(layout: Layout, kind: RowKind, columns: dict[str, Any]) -> ColumnMapping:
    """Return which column feeds which argument, for files of predictions, of labels or of both."""
    schema, scores = schema_of(layout.template(naive="UTC")), columns.get("scores", ())
    # For each argument, its flag and the columns that were named.
    sources = {
        "ids": ("--id", columns.get("id")),
        "y_true": ("--label", one_or_list(columns.get("label", ()))),
        "y_score": ("--score", one_or_list(scores)),
        "y_pred": ("--prediction", one_or_list(columns.get("prediction", ()))),
        "values": ("--value", one_or_list(columns.get("value", ()))),
        "time": ("--time", columns.get("time")),
        "known": ("--label-time", columns.get("label_time")),
        "sample_weight": ("--weight", columns.get("weight")),
        "unit": ("--unit", columns.get("unit")),
        "query_id": ("--query", columns.get("query")),
        "by": ("--by", layout.by or None),
    }
    if layout.reading.get("predicts_labels"):  # A multilabel evaluator takes predicted labels as its scores.
        sources |= {"y_score": sources["y_pred"], "y_pred": sources["y_score"]}
    elif schema.takes("y_pred") and schema.role("y_pred") is Role.NUMBER and scores:  # Either flag will do.
        if "prediction" in columns:
            raise misuse("Pass either --score or --prediction, and the same one as to init.")
        sources |= {"y_score": ("--score", None), "y_pred": sources["y_score"]}
    elif schema.models and len(scores) == 1:
        sources["y_score"] = "--score", list(scores)
    arguments = dict(schema.arguments)
    if kind != "rows":
        layout.require_ids()
        of_labels = {"y_true": arguments.pop("y_true")}
        if "label_time" in columns:
            of_labels["known"] = Argument(Role.TIME)
        arguments = (arguments if kind == "predictions" else of_labels) | {"ids": Argument(Role.ID)}
    for argument, (flag, names) in sources.items():
        if names is None and argument in arguments and (arguments[argument].required or argument == "time"):
            raise misuse(f"Missing option {flag}.")
        if names is not None and argument not in ("ids", "y_true", "known") and not schema.takes(argument):
            raise misuse(f"{flag} does not apply to this monitor. It must be given to init.")
    named = {argument: sources[argument][1] for argument in arguments if argument in sources}
    return ColumnMapping(replace(schema, arguments=arguments), **named)


def _summary(ingest: Ingest) -> Iterator[str]:
    for kind, counts in ingest.counts.items():
        others = [
            f"{name} {counts[name]:,}"
            for name in ("duplicates", "conflicts", "late", "skipped")
            if counts[name]
        ]
        not_added = f" (not added: {', '.join(others)})" if others else ""
        yield f"Added {pluralize(counts['added'], kind.removesuffix('s'))}{not_added}."
        if counts["replaced"]:
            yield f"Replaced {counts['replaced']:,}."
    if ingest.known_files:
        yield f"{ingest.known_files:,} of the files had been read before."
