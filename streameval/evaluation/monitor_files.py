"""The runs behind `monitor init` and `monitor ingest`, which make a monitor and fill it from files."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from streameval._text import join_with_and, pluralize
from streameval.core.columns import ColumnMapping
from streameval.core.user_adapter import schema_of
from streameval.evaluation import loading
from streameval.evaluation.loading import Progress, one_or_list
from streameval.evaluation.model import Model, only_one, parse_class
from streameval.evaluation.options import Options, misuse
from streameval.files.confidence import has_threshold
from streameval.files.feed import Feed
from streameval.files.options import ReadOptions
from streameval.files.parts import list_parts
from streameval.inputs import times
from streameval.inputs.schema import Argument, Role
from streameval.monitoring.ingest import (
    Ingest,
    LabelImporter,
    LabelledRowImporter,
    PredictionImporter,
    RowImporter,
)
from streameval.monitoring.store import settling
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.monitor import create_file, late_notes
from streameval.monitoring.store.status import open_count_and_notes
from streameval.monitoring.store.store import Store

_COLUMN_OPTIONS = (
    *("id", "label", "score", "prediction", "confidence"),
    *("time", "label_time", "weight", "unit", "query"),
)
_READ_OPTIONS = "na", "encoding", "escape_char", "sheet", "header", "quotes", "ignore_case"
_MAX_SLICES = 10_000
_MAX_SPELLINGS = 10_000


def create_monitor(database: Path, options: Options) -> None:
    """Make a monitor's file. It is for two classes, unless the options describe another kind of model."""
    score = options.score or (() if options.prediction else ("score",))
    model = Model.of(replace(options, score=score, label=options.label or ("",), time=None, timezone=None))
    loading.check_grouping(model.options)
    layout = Layout.from_settings(
        loading.spec_of(model).of_one_group().build(),
        options.slice_columns,
        step=options.step,
        ttl=options.ttl,
        keep=options.keep,
        cross=options.cross,
        max_slices=_MAX_SLICES,
        default_label=None if options.default_label is None else parse_class(options.default_label),
        timezone=options.timezone or ("UTC" if isinstance(options.step, str) else None),  # Months need one.
        reading={"columns": _given_columns(options), **asdict(model.read_options())},
    )
    if options.id is not None and not layout.takes_ids:
        raise misuse("--id needs the scores of a two-class or multiclass model.")
    create_file(database, layout)


def ingest_files(
    store: Store, files: Sequence[Path], options: Options, progress: Progress
) -> tuple[str, list[str]]:
    """Add the rows that the monitor has not read before, and then settle. Return a summary and any notes."""
    began, paths = times.now(), [*files, *options.predictions, *options.labels]
    if not paths and options.settle_after is None:
        raise misuse("Pass a FILE, --predictions or --labels.")
    if options.no_settle and options.settle_after is not None:
        raise misuse("--settle-after does not apply with --no-settle.")
    with store.database.reading() as session:
        spellings = json.loads(session.get_fact("spellings") or "[]")
    feeds = _feeds(store.layout, files, options, spellings)
    parts = [part for _, _, feed in feeds for part in feed.parts]
    if sum(part.size is None for part in parts) > 1:
        raise misuse("A pipe can be read only once. Pass it as --predictions or as --labels.")

    names = sorted({str(path.absolute()) for path in paths})
    ingest = Ingest(store, join_with_and(names, len(names)), are_complete=options.complete)
    with progress(loading.total_bytes(parts)) as advance:
        for importer, columns, feed in feeds:
            ingest.run(importer, columns, feed, advance)
    ingest.finish()
    # The monitor remembers how labels were spelled, so that Spam today and spam tomorrow are one label.
    all_spellings = {*spellings, *(label for _, _, feed in feeds for label in feed.spellings)}
    if len(spellings) < len(all_spellings) <= _MAX_SPELLINGS:
        with store.database.writing() as session:
            session.set_fact("spellings", json.dumps(sorted(all_spellings)))

    summary = list(_summary(ingest))
    if not options.no_settle:
        # Predictions that came without labels, or labels without predictions, must wait for the other side.
        has_both_sides = files or (options.predictions and options.labels)
        must_wait = not has_both_sides and options.settle_after is None
        policy = settling.SettlePolicy(unlabelled_since=began) if must_wait else settling.SettlePolicy()
        until = None if options.settle_after is None else times.ticks_ago(options.settle_after)
        settled = settling.settle(store, until, policy)
        rows, panes = pluralize(settled["rows"], "row"), pluralize(settled["panes"], "pane")
        summary.append(f"Settled {rows} in {panes}.")
        if settled["unmatched"]:
            summary.append(f"Dropped {pluralize(settled['unmatched'], 'label')} as unmatched.")
    with store.database.reading() as session:
        open_rows, status_notes = open_count_and_notes(session, store.layout)
    summary.append(f"{pluralize(open_rows, 'row')} {'is' if open_rows == 1 else 'are'} open.")
    notes = late_notes(sum(ingest.counts.values(), Counter[str]()))
    notes += [note for _, _, feed in feeds for note in feed.notes.values()]
    return " ".join(summary), [*dict.fromkeys([*notes, *status_notes])]


def _given_columns(options: Options) -> dict[str, Any]:
    """Return the columns that the options name, as `init` stores them for `ingest` to use by default."""
    given = {name: getattr(options, name) for name in _COLUMN_OPTIONS if options.is_given(name)}
    return {"scores" if name == "score" else name: columns for name, columns in given.items()}


def _feeds(
    layout: Layout, files: Sequence[Path], options: Options, spellings: list[str]
) -> list[tuple[type[RowImporter], ColumnMapping, Feed]]:
    """Return a feed for the predictions and one for the labels, or without ids one for labelled rows."""
    stored = dict(layout.reading)
    columns = stored.pop("columns", {}) | _given_columns(options)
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
    paths: dict[type[RowImporter], list[Path]] = {LabelledRowImporter: [*files, *options.predictions]}
    if "id" in columns:
        paths = {PredictionImporter: [*files, *options.predictions], LabelImporter: [*files, *options.labels]}
    elif options.labels or (options.predictions and "label" not in columns):
        raise misuse("Predictions and labels in separate files need --id, the column that joins them.")
    elif options.label_time is not None:
        raise misuse("--label-time needs --id. Without that, a label counts whenever it became known.")
    feeds = []
    for importer in filter(paths.get, paths):
        mapping = _columns_for(layout, importer, columns)
        if parts := list_parts(paths[importer], may_be_empty=True):
            feeds.append((importer, mapping, Feed(mapping, parts, read_options)))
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


def _columns_for(layout: Layout, importer: type[RowImporter], columns: dict[str, Any]) -> ColumnMapping:
    """Return which column feeds which argument, for files of predictions, of labels or of both."""
    schema, scores = schema_of(layout.template(naive="UTC")), columns.get("scores", ())
    # For each argument, its flag and the columns that were named.
    sources = {
        "ids": ("--id", columns.get("id")),
        "y_true": ("--label", one_or_list(columns.get("label", ()))),
        "y_score": ("--score", one_or_list(scores)),
        "y_pred": ("--prediction", one_or_list(columns.get("prediction", ()))),
        "time": ("--time", columns.get("time")),
        "known": ("--label-time", columns.get("label_time")),
        "sample_weight": ("--weight", columns.get("weight")),
        "unit": ("--unit", columns.get("unit")),
        "query_id": ("--query", columns.get("query")),
        "by": ("--by", layout.by or None),
    }
    if layout.reading.get("predicts_labels"):  # A multilabel evaluator takes predicted labels as its scores.
        sources |= {"y_score": sources["y_pred"], "y_pred": sources["y_score"]}
    elif schema.models and len(scores) == 1:
        sources["y_score"] = "--score", list(scores)
    arguments = dict(schema.arguments)
    if importer is not LabelledRowImporter:
        layout.require_ids()
        of_labels = {"y_true": arguments.pop("y_true")}
        if "label_time" in columns:
            of_labels["known"] = Argument(Role.TIME)
        arguments = (arguments if importer is PredictionImporter else of_labels) | {"ids": Argument(Role.ID)}
    for argument, (flag, names) in sources.items():
        if names is None and argument in arguments and (arguments[argument].required or argument == "time"):
            raise misuse(f"Missing option {flag}.")
        if names is not None and argument not in ("ids", "y_true", "known") and not schema.takes(argument):
            raise misuse(f"{flag} does not apply to this monitor. It must be given to init.")
    named = {argument: sources[argument][1] for argument in arguments if argument in sources}
    return ColumnMapping(replace(schema, arguments=arguments), **named)


def _summary(ingest: Ingest) -> Iterator[str]:
    for kind, counts in ingest.counts.items():
        others = [f"{name} {counts[name]:,}" for name in ("duplicates", "late", "skipped") if counts[name]]
        not_added = f" (not added: {', '.join(others)})" if others else ""
        yield f"Added {counts['added']:,} {kind}{not_added}."
    if ingest.known_files:
        yield f"{ingest.known_files:,} of the files had been read before."
