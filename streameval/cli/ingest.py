"""What the options of `monitor ingest` ask for: which columns of which files, and what is said afterwards."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from streameval._text import in_words, so_many
from streameval.cli.job import as_names
from streameval.cli.model import only_one
from streameval.cli.output import progress
from streameval.cli.refusals import with_flags
from streameval.core.columns import Columns
from streameval.core.user_adapter import schema_of
from streameval.files.confidence import has_threshold
from streameval.files.feed import Feed
from streameval.files.parts import list_parts
from streameval.files.reading import Reading
from streameval.inputs import times
from streameval.inputs.schema import Argument, Role
from streameval.monitoring.ingest import Ingest, Intake, Labels, Predictions, WholeRows
from streameval.monitoring.store import settling
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.monitor import late_notes
from streameval.monitoring.store.status import in_brief
from streameval.monitoring.store.store import Store

_COLUMNS = (
    "id",
    "label",
    "scores",
    "prediction",
    "confidence",
    "time",
    "label_time",
    "weight",
    "unit",
    "query",
)
_MOST_SPELLINGS = 10_000
_READING = "na", "encoding", "escape_char", "sheet", "header", "quotes"


def columns_named(given: dict[str, Any]) -> dict[str, Any]:
    return {name: given[name] for name in _COLUMNS if given[name]}


def run(
    store: Store,
    files: Sequence[Path],
    predictions: Sequence[Path],
    labels: Sequence[Path],
    complete: bool,
    no_settle: bool,
    settle_after: float | None,
    **given: Any,
) -> None:
    layout, stored, began = store.layout, dict(store.layout.reading), times.now()
    if not (files or predictions or labels or settle_after is not None):
        raise click.UsageError("Pass a FILE, --predictions or --labels.")
    if no_settle and settle_after is not None:
        raise click.UsageError("--settle-after does not apply with --no-settle.")
    columns = stored.pop("columns", {}) | columns_named(given)
    reading = Reading(**stored | {name: given[name] for name in _READING if given[name] not in (None, ())})
    reading = replace(reading, ignore_case=reading.ignore_case or given["ignore_case"])
    reading = replace(reading, confidence_in=_take_confidence(columns, given))
    if reading.confidence_in:
        reading = replace(reading, has_threshold=has_threshold(layout.inner))
    with store.database.reading() as session:
        spellings = json.loads(session.fact("spellings") or "[]")
    reading = replace(reading, aliases={own: own for own in spellings} | dict(reading.aliases))
    if not schema_of(layout.inner).is_multilabel:
        for name in columns.keys() & {"prediction", *["label"] * (not reading.one_hot)}:
            columns[name] = only_one(f"--{name}", tuple(columns[name]))
    outputs = {*columns.get("scores", ()), *reading.confidence_in.values()}
    if files and outputs & {*columns.get("label", ())}:  # With ids, the two are read in separate passes.
        raise click.UsageError("--label and a model's output name the same column.")
    work: list[tuple[type[Intake], list[Path]]]
    if "id" in columns:
        work = [(Predictions, [*files, *predictions]), (Labels, [*files, *labels])]
    elif labels or (predictions and "label" not in columns):
        raise click.UsageError(
            "Predictions and labels in separate files need --id, the column that joins them."
        )
    else:
        work = [(WholeRows, [*files, *predictions])]
    feeds = []
    for intake, paths in work:
        if paths:
            plan, parts = _plan(layout, intake, columns), list_parts(paths, may_be_empty=True)
            feeds += [(intake, plan, Feed(plan, parts, reading))] if parts else []
    sizes = [part.size for _, _, feed in feeds for part in feed.parts]
    if sizes.count(None) > 1:
        raise click.UsageError("A pipe can be read only once. Pass it as --predictions or as --labels.")
    names = sorted({str(own.absolute()) for own in (*files, *predictions, *labels)})
    ingest = Ingest(store, in_words(names, len(names)), are_complete=complete)
    with progress(None if None in sizes else sum(filter(None, sizes))) as advance:
        for own in feeds:
            ingest.run(*own, advance)
    ingest.finish()
    found = {*spellings, *(own for *_, feed in feeds for own in feed.spellings)}
    if len(spellings) < len(found) <= _MOST_SPELLINGS:  # So that Spam today and spam tomorrow are one label.
        with store.database.writing() as session:
            session.record("spellings", json.dumps(sorted(found)))
    lines = list(_summary(ingest))
    if not no_settle:
        is_half = not files and not (predictions and labels) and settle_after is None
        caution = settling.Caution(half_since=began) if is_half else settling.Caution()
        done = settling.settle(store, None if settle_after is None else times.ago(settle_after), caution)
        lines.append(f"Settled {so_many(done['rows'], 'row')} in {so_many(done['panes'], 'pane')}.")
        lines += [f"Dropped {so_many(done['unmatched'], 'label')} as unmatched."] * bool(done["unmatched"])
    with store.database.reading() as session:
        count, remarks = in_brief(session, layout)
    click.echo(" ".join([*lines, f"{so_many(count, 'row')} {'is' if count == 1 else 'are'} open."]))
    notes = [
        *late_notes(sum(ingest.tallies.values(), Counter[str]())),
        *(own for *_, feed in feeds for own in feed.notes.values()),
    ]
    for note in dict.fromkeys([*notes, *remarks]):
        click.echo(f"Note: {with_flags(note)}", err=True)


def _take_confidence(columns: dict[str, Any], given: dict[str, Any]) -> dict[str, str]:
    """Put any column of confidences in the place of the scores, and pair it with its predictions."""
    if "confidence" not in columns:
        return {}
    confidence, prediction = columns.pop("confidence"), columns.pop("prediction", ())
    if given["scores"] and not (given["confidence"] or given["prediction"]):  # They overrule those of init.
        return {}
    if given["scores"] or len(confidence) != 1 or len(prediction) != 1:
        raise click.UsageError("--confidence takes one column, with one --prediction, in place of --score.")
    columns["scores"] = confidence
    return {confidence[0]: prediction[0]}


def _summary(ingest: Ingest) -> Iterator[str]:
    for kind, tallies in ingest.tallies.items():
        others = [f"{name} {tallies[name]:,}" for name in ("duplicates", "late", "skipped") if tallies[name]]
        yield f"Added {tallies['added']:,} {kind}" + (
            f" (not added: {', '.join(others)})." if others else "."
        )
    if ingest.known_files:
        yield f"{ingest.known_files:,} of the files had been read before."


def _plan(layout: Layout, intake: type[Intake], columns: dict[str, Any]) -> Columns:
    schema, scores = schema_of(layout.template(naive="UTC")), columns.get("scores", ())
    predictions = as_names(columns.get("prediction", ()))
    named = {
        "ids": ("--id", columns.get("id")),
        "y_true": ("--label", as_names(columns.get("label", ()))),
        "y_score": ("--score", as_names(scores)),
        "y_pred": ("--prediction", predictions),
        "time": ("--time", columns.get("time")),
        "known": ("--label-time", columns.get("label_time")),
        "sample_weight": ("--weight", columns.get("weight")),
        "unit": ("--unit", columns.get("unit")),
        "query_id": ("--query", columns.get("query")),
        "by": ("--by", layout.by or None),
    }
    if layout.reading.get("predicts_labels"):
        named |= {"y_score": named["y_pred"], "y_pred": named["y_score"]}
    elif schema.models and len(scores) == 1:
        named["y_score"] = "--score", list(scores)
    arguments = dict(schema.arguments)
    if intake is not WholeRows:
        layout.require_ids()
        of_labels = {"y_true": arguments.pop("y_true")}
        of_labels |= {"known": Argument(Role.TIME)} if "label_time" in columns else {}
        arguments = (arguments if intake is Predictions else of_labels) | {"ids": Argument(Role.ID)}
    for argument, (flag, name) in named.items():
        if name is None and argument in arguments and (arguments[argument].required or argument == "time"):
            raise click.UsageError(f"Missing option {flag}.")
        is_of_labels = argument in ("ids", "y_true", "known")
        if name is not None and not is_of_labels and not schema.takes(argument):
            raise click.UsageError(f"{flag} does not apply to this monitor. It must be given to init.")
    return Columns(
        replace(schema, arguments=arguments), **{own: named[own][1] for own in arguments if own in named}
    )
