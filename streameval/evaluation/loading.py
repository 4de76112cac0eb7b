"""Builds the `Spec` that the options ask for, and reads files or frames into its accumulators."""

from collections import ChainMap
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from streameval._flags import about_options, flag_or_keyword
from streameval._text import join_with_and
from streameval.core.accumulator import Accumulator
from streameval.core.columns import ColumnMapping
from streameval.core.spec import Spec
from streameval.core.user_adapter import schema_of
from streameval.evaluation.class_discovery import with_discovered_classes
from streameval.evaluation.model import Model
from streameval.evaluation.options import Options, misuse
from streameval.files.feed import Feed
from streameval.files.parts import Part, path_for_messages
from streameval.files.source import FRAME, STDIN
from streameval.files.tables import TableReader
from streameval.inputs.schema import Schema
from streameval.slicing.sliced import Sliced
from streameval.slicing.windowed import Windowed
from streameval.statistics.comparison.resampled import Compared, Resampled

# Takes the total bytes, if known, and gives a function that is told the bytes and the rows of each step.
Progress: TypeAlias = Callable[[int | None], AbstractContextManager[Callable[[int, int], None]]]


def silent_progress(total_bytes: int | None) -> AbstractContextManager[Callable[[int, int], None]]:
    return nullcontext(lambda size, rows: None)


def check_grouping(options: Options) -> None:
    """Refuse options for slices and windows that do not fit together."""
    if (options.time is None) != (options.window is None):
        example = flag_or_keyword("--time created --window 1d", 'time="created", window="1d"')
        raise misuse("--time and --window go together, as in ", example + ".")
    if options.timezone is not None and options.time is None:
        raise misuse("--timezone needs --time and --window.")
    if options.cross and len(options.slice_columns) < 2:
        example = flag_or_keyword("--by country --by device", 'by=["country", "device"]')
        raise misuse("--cross needs two columns or more, as in ", example + ".")


def spec_of(model: Model) -> Spec:
    """Return the description of the accumulator that the options ask for."""
    options, spec = model.options, Spec(model.evaluator())
    if model.compared:
        spec = spec.wrapped_in(Compared, models=list(model.compared))
    elif options.intervals or options.unit is not None:
        spec = spec.wrapped_in(Resampled)
    if options.slice_columns:
        spec = spec.wrapped_in(Sliced, cross=options.cross)
    if options.window is not None:
        zone = options.timezone or ("UTC" if isinstance(options.window, str) else None)  # Months need a zone.
        spec = spec.wrapped_in(
            Windowed,
            size=options.window,
            keep=None,
            max_future=None,
            naive_timezone=zone or "UTC",
            timezone=zone,
        )
    return spec


def open_tables(model: Model, parts: list[Part]) -> tuple[Model, TableReader]:
    """Look at the first rows. Return the model with any classes that they show, and the open tables.

    A pipe can be read only once, so the same tables must be passed on to `read_into`.
    """
    options = model.options
    others = [options.id, options.unit, options.weight, options.query, *options.slice_columns, options.time]
    columns = [*options.label, *model.all_outputs, *(name for name in others if name is not None)]
    tables = TableReader(parts, [*dict.fromkeys(columns)], model.read_options())
    return with_discovered_classes(model, parts, tables), tables


def read_into(
    targets: Sequence[Any],
    model: Model,
    parts: list[Part],
    progress: Progress,
    tables: TableReader | None = None,
) -> list[str]:
    """Read the files once, update every target with the columns that it takes, and return notes on the files.

    A target is an accumulator, or any object with an `update` and a `schema`. The first one's schema says
    how labels and scores are read.
    """
    schemas = [schema_of(target) if isinstance(target, Accumulator) else target.schema for target in targets]
    arguments = dict(ChainMap(*(dict(schema.arguments) for schema in schemas)))
    schema = replace(schemas[0], arguments=arguments)
    if model.confidence_in and not model.options.label:
        # An accumulator of scores alone knows no classes, and the predictions must be read as those.
        labelled = schema_of(model.with_options(label=("",)).evaluator())
        schema = replace(labelled, arguments=arguments, times=schema.times)
    feed = Feed(_column_mapping(model, schema), parts, model.read_options(), tables)
    with progress(total_bytes(parts)) as advance:
        feed.run([*zip(targets, schemas, strict=True)], advance)
    if "spelling" in feed.notes and not model.options.ignore_case:
        feed.notes["spelling"] += about_options(" If they are two, pass --match-case.")
    return list(feed.notes.values())


def total_bytes(parts: Sequence[Part]) -> int | None:
    """Return the size of the files together, or None if one of them is a pipe or a frame."""
    sizes = [part.size for part in parts if part.size is not None]
    return sum(sizes) if len(sizes) == len(parts) else None


def source_name(paths: Sequence[Path | str]) -> str:
    """Return the inputs' names in words, for the top of a page."""
    unnamed = {STDIN: "standard input", FRAME: "the frame"}
    return join_with_and([unnamed.get(path, path.name) for path in map(path_for_messages, paths)], limit=5)


def one_or_list(columns: Sequence[str]) -> str | list[str] | None:
    """Return columns in the form that `ColumnMapping` takes, where a list stands for a matrix."""
    return list(columns) if len(columns) > 1 else next(iter(columns), None)


def _column_mapping(model: Model, schema: Schema) -> ColumnMapping:
    options = model.options
    by_model = {name: one_or_list(columns) for name, columns in model.compared.items()}
    return ColumnMapping(
        schema,
        ids=options.id,
        y_true=one_or_list(options.label),
        **{
            next(filter(schema.takes, ("y_pred", "values")), "y_score"): by_model
            or one_or_list(model.outputs)
        },
        unit=options.unit,
        sample_weight=options.weight,
        query_id=options.query,
        by=options.slice_columns or None,
        time=options.time,
    )
