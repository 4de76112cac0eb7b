"""From the options to a join by id: of labels and predictions, or of a file for each compared model."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from streameval._text import join_with_and, show
from streameval.errors import InputError, message_of
from streameval.evaluation import loading
from streameval.evaluation.class_discovery import with_discovered_classes
from streameval.evaluation.model import Model
from streameval.evaluation.options import Options, invalid, misuse
from streameval.files.cells import fold_text
from streameval.files.id_checks import IdRules
from streameval.files.join_table import JoinTable, made_repeatable
from streameval.files.joined_feed import JoinedFeed
from streameval.files.parts import Part, is_frame, list_parts, path_for_messages, real_location
from streameval.files.source import FRAME, display_name, frame_path
from streameval.inputs.schema import Schema


@contextmanager
def open_join(data: Any, options: Options, *, is_comparison: bool) -> Iterator[loading.Inputs]:
    """Find the tables to join, and which of them has each column. Temporary files last until the exit."""
    by_model = loading.inputs_by_model(data, options) if is_comparison else None
    if by_model is None:
        model = Model.of(options, is_comparison=is_comparison)
    else:
        model = Model.of(_with_model_as_columns(options))
        model = replace(model, compared=dict.fromkeys(by_model, model.outputs))
    loading.check_grouping(options)
    # Rows are joined in the first table's order, so the order in which the models are given must not count.
    tables = _list_tables([(None, data)] if by_model is None else sorted(by_model.items()), model)
    _refuse_shared_inputs(tables, model)
    parts = [part for table in tables for part in table.parts]

    with tempfile.TemporaryDirectory(prefix="streameval-", ignore_cleanup_errors=True) as folder:
        copies = (Path(folder, f"input-{number}") for number in count())
        for table in tables:
            table.parts = [made_repeatable(part, next(copies)) for part in table.parts]
        model = _with_classes(model, tables)
        context, notes = _find_context(tables, model)
        rules = IdRules(
            has_label_table=bool(options.labels),
            is_ranking=options.query is not None,
            skips_missing=options.skip_missing,
            missing_is_wrong=options.missing_is_wrong,
            could_be_wrong=bool(model.options.prediction) and options.kind != "regression",
        )

        def feed(schema: Schema) -> JoinedFeed:
            columns = [_columns_of(*pair, model, schema) for pair in zip(tables, context, strict=True)]
            joined = JoinedFeed(tables, columns, schema, model.read_options(), rules, Path(folder))
            joined.notes.update(notes)
            return joined

        named = [data] if by_model is None else by_model.values()
        paths = [path for given in [*named, options.labels] for path in _paths_of(given)]
        yield loading.Inputs(model, parts, loading.source_name([*dict.fromkeys(paths)]), feed)


def _with_model_as_columns(options: Options) -> Options:
    """Return the options with the columns of a single `--model`, which every file has, as the scores."""
    if options.model is None:
        return options
    ((_, columns),) = options.model
    return replace(options, model=None, score=columns)


def _list_tables(inputs: Sequence[tuple[str | None, Any]], model: Model) -> list[JoinTable]:
    """Return the table of any labels, and then one for each input, which comes with its model's name."""
    options = model.options
    assert options.id is not None
    query = [] if options.query is None else [options.query]
    if query and not options.labels:
        raise misuse("To compare rankings in several files, name the file of their grades with --labels.")
    is_one_frame = len(options.labels) == 1 and is_frame(options.labels[0])
    if not (is_one_frame or all(isinstance(given, str | Path) for given in options.labels)):
        raise invalid("--labels", "pass one frame, or paths. It is a table with ids and labels.")
    tables = []
    if options.labels:
        name, parts = _named_parts(options.labels[0] if is_one_frame else options.labels, "labels")
        label_ids = [*query, options.label_id or options.id]
        tables.append(JoinTable(name, parts, label_ids, [*options.label], holds_labels=True))
    for model_name, given in inputs:
        name, parts = _named_parts(given, model_name or "predictions")
        columns = [*model.all_outputs, *([] if options.labels else options.label)]
        tables.append(JoinTable(name, parts, [*query, options.id], columns, model_name))
    return tables


def _with_classes(model: Model, tables: Sequence[JoinTable]) -> Model:
    """Look at the first rows, and return the model with any classes that they show."""
    readers = [table.reader(model.read_options()) for table in tables]
    for reader in readers:
        reader.peek()  # This refuses a table that lacks its id, its labels or its output.
    return with_discovered_classes(model, readers[0], readers[1:] if tables[0].holds_labels else readers)


def _named_parts(given: Any, title: str) -> tuple[str, list[Part]]:
    """Return what messages call some paths, or a frame with this `title`, and their inputs."""
    parts = list_parts(given, argument="data")
    if is_frame(given):
        parts = [parts[0]._replace(path=frame_path(title))]
    paths = [parts[0].path] if is_frame(given) else _paths_of(given)
    return join_with_and([display_name(path, starts_sentence=False) for path in paths], 3), parts


def _paths_of(given: Any) -> list[Path]:
    """Return the paths that the user gave, with `FRAME` for a frame."""
    inputs = given if isinstance(given, list | tuple) else [given]
    return [path_for_messages(path) if isinstance(path, str | Path) else FRAME for path in inputs]


def _refuse_shared_inputs(tables: Sequence[JoinTable], model: Model) -> None:
    """Refuse a pipe that two tables share, and a file whose labels would also be a model's output."""
    is_same_column = {*map(fold_text, model.options.label)} & {*map(fold_text, model.all_outputs)}
    owners: dict[object, JoinTable] = {}
    for table in tables:
        for part in table.parts:
            is_in_memory = part.frame is not None and not (part.url or part.path.exists())
            place = id(part.frame) if is_in_memory else real_location(part)
            owner = owners.setdefault(place, table)
            if owner is not table and (not part.can_repeat or (is_same_column and owner.holds_labels)):
                raise InputError(f"{display_name(part.path)} is given twice.\nPass two different inputs.")


def _find_context(tables: Sequence[JoinTable], model: Model) -> tuple[list[set[str]], dict[str, str]]:
    """Return the columns of slices, times, weights and units that each table gives, with notes.

    The tables are also told to read those columns.
    """
    options, read_options = model.options, model.read_options()
    context: list[set[str]] = [set() for _ in tables]
    notes = {}
    for name in dict.fromkeys(
        filter(None, [*options.slice_columns, options.time, options.weight, options.unit])
    ):
        absences = [table.absence_of(name, read_options) for table in tables]
        having = [index for index, absence in enumerate(absences) if absence is None]
        if not having:
            problems = [message_of(absence).partition("\n") for absence in absences[:2] if absence]
            advice = next(
                (advice for *_, advice in problems if advice.startswith("Did")), "Add it to one of them."
            )
            raise InputError(" ".join(problem for problem, *_ in problems) + f"\n{advice}")
        if name == options.time and options.labels:  # It is the time of the prediction.
            having.sort(key=lambda index: index == 0)
        if len(having) > 1 and name not in (*tables[0].id_columns, *options.label):
            note = f"Several tables have {show(name)}. It was read from {tables[having[0]].name}."
            notes[f"column {name}"] = note
        # The other tables are needed only for rows that count though the first of these lacks them.
        for index in having if options.missing_is_wrong or options.query is not None else having[:1]:
            context[index].add(name)
    for table, names in zip(tables, context, strict=True):
        table.names += sorted(names)
    return context, notes


def _columns_of(table: JoinTable, context: set[str], model: Model, schema: Schema) -> dict[str, Any]:
    """Return which of a table's columns feed which argument of `update`."""
    options, columns = model.options, loading.columns_by_argument(model, schema)
    output, is_label_table = loading.output_argument(schema), table.holds_labels
    mine = {name: columns[name] for name in ("unit", "sample_weight", "time") if columns[name] in context}
    mine["by"] = [name for name in options.slice_columns if name in context] or None
    mine["query_id"] = options.query
    if is_label_table or not options.labels:
        mine["y_true"] = columns["y_true"]
    if not is_label_table:
        mine[output] = columns[output] if table.model is None else columns[output][table.model]
        mine["ids"] = columns["ids"]
    return mine
