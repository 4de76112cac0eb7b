"""Builds the `Spec` that the options ask for, and reads files or frames into its accumulators."""

import os
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from streameval._flags import about_options, flag_or_keyword
from streameval._text import join_with_and
from streameval.core.accumulator import Accumulator
from streameval.core.columns import ColumnMapping
from streameval.core.spec import Spec
from streameval.core.user_adapter import schema_of
from streameval.errors import InputError
from streameval.evaluation.class_discovery import with_discovered_classes
from streameval.evaluation.model import Model
from streameval.evaluation.options import Options, misuse
from streameval.files.duplicates import without_extensions
from streameval.files.feed import Feed
from streameval.files.parts import Part, list_parts, path_for_messages
from streameval.files.source import FRAME, STDIN
from streameval.files.tables import TableReader
from streameval.inputs.schema import Schema
from streameval.slicing.sliced import Sliced
from streameval.slicing.windowed import Windowed
from streameval.statistics.comparison.resampled import Compared, Resampled

if TYPE_CHECKING:
    from streameval.files.joined_feed import JoinedFeed

# Takes the total bytes, if known, and gives a function that is told the bytes and the rows of each step.
Progress: TypeAlias = Callable[[int | None], AbstractContextManager[Callable[[int, int], None]]]

_GROUPS_OF_UNITS = 512  # Each slice or window would take as many, so those keep the default.


class Inputs(NamedTuple):
    """The open inputs of a run.

    Attributes:
        model: The model, with any classes that the first rows showed.
        name: The inputs in words, for the top of a page.
        feed: Returns the source of the batches that a schema describes.
    """

    model: Model
    parts: list[Part]
    name: str
    feed: Callable[[Schema], "Feed | JoinedFeed"]

    def read_into(self, targets: Sequence[Any], progress: Progress) -> list[str]:
        """Read the rows into every target, as the function `read_into` describes."""
        model = self.model
        schemas = [
            schema_of(target) if isinstance(target, Accumulator) else target.schema for target in targets
        ]
        arguments = dict(ChainMap(*(dict(schema.arguments) for schema in schemas)))
        schema = replace(schemas[0], arguments=arguments)
        if model.confidence_in and not model.options.label:
            # An accumulator of scores alone knows no classes, and the predictions must be read as those.
            labelled = schema_of(model.with_options(label=("",)).evaluator())
            schema = replace(labelled, arguments=arguments, times=schema.times)
        feed = self.feed(schema)
        with progress(total_bytes(self.parts)) as advance:
            feed.run([*zip(targets, schemas, strict=True)], advance)
        if "spelling" in feed.notes and not model.options.ignore_case:
            feed.notes["spelling"] += about_options(" If they are two, pass --match-case.")
        return list(feed.notes.values())


def silent_progress(total_bytes: int | None) -> AbstractContextManager[Callable[[int, int], None]]:
    return nullcontext(lambda size, rows: None)


def check_grouping(options: Options) -> None:
    """Refuse options for slices and windows that do not fit together."""
    if (options.time is None) != (options.window is None):
        example = flag_or_keyword("--time created --window 1d", 'time="created", window="1d"')
        raise misuse("--time and --window go together, as in ", example + ".")
    if options.timezone is not None and options.time is None:
        raise misuse("--timezone needs --time and --window.")
    if options.week_start is not None and options.time is None:
        raise misuse("--week-start needs --time and --window.")
    if options.cross and len(options.slice_columns) < 2:
        example = flag_or_keyword("--by country --by device", 'by=["country", "device"]')
        raise misuse("--cross needs two columns or more, as in ", example + ".")


def _groups_for_units(model: Model) -> dict[str, int]:
    """Return the setting of more jackknife groups, for a comparison by units in which each group is cheap.

    With few groups, a p-value depends on which units happen to share one.
    """
    options = model.options
    is_cheap = options.value or options.kind in ("regression", "entities")
    is_whole = options.window is None and not options.slice_columns
    return {"groups": _GROUPS_OF_UNITS} if options.unit is not None and is_cheap and is_whole else {}


def spec_of(model: Model) -> Spec:
    """Return the description of the accumulator that the options ask for."""
    options, spec = model.options, Spec(model.evaluator())
    if model.compared:
        spec = spec.wrapped_in(Compared, models=list(model.compared), **_groups_for_units(model))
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
            week_start=options.week_start or "monday",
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
    return with_discovered_classes(model, tables, [tables]), tables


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
    return Inputs(model, parts, "", partial(_feed_of, model, parts, tables)).read_into(targets, progress)


def open_one_table(data: Any, options: Options, *, is_comparison: bool) -> Inputs:
    """Check the options, and open the files or the frame whose rows have all the columns."""
    model = Model.of(options, is_comparison=is_comparison)
    check_grouping(options)
    parts = list_parts(data, argument="data")
    model, tables = open_tables(model, parts)
    given = data if isinstance(data, list | tuple) else [data]
    paths = [path for path in given if isinstance(path, str | Path)] or [part.path for part in parts]
    return Inputs(model, parts, source_name(paths), partial(_feed_of, model, parts, tables))


def inputs_by_model(data: Any, options: Options) -> dict[str, Any] | None:
    """Return each model's input by name, if `compare` was given several inputs and one model's columns."""
    if len([*options.score, *options.prediction, *options.value, *(options.model or ())]) != 1:
        return None
    if isinstance(data, Mapping) and len(data) > 1:
        return {str(name): given for name, given in data.items()}
    if not isinstance(data, list | tuple) or len(data) < 2:
        return None
    if not all(isinstance(given, str | os.PathLike) for given in data):
        raise InputError('Frames have no names.\nPass a dict with each model\'s, as in {"old": a, "new": b}.')
    paths = [*map(path_for_messages, data)]
    # Take the shortest form that tells all the files apart.
    for name_of in (lambda path: without_extensions(path.name), lambda path: path.name, str):
        if len(by_name := dict(zip(map(name_of, paths), data, strict=True))) == len(data):
            return by_name
    raise InputError("Two of the models' files have the same name.\nPass each once.")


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


def output_argument(schema: Schema) -> str:
    """Return the argument of `update` that takes a model's output."""
    return next(filter(schema.takes, ("y_pred", "values")), "y_score")


def columns_by_argument(model: Model, schema: Schema) -> dict[str, Any]:
    """Return the columns that the options name for each argument of `update`, for `ColumnMapping`."""
    options = model.options
    by_model = {name: one_or_list(columns) for name, columns in model.compared.items()}
    return {
        "ids": options.id if schema.takes("ids") else None,
        "y_true": one_or_list(options.label),
        output_argument(schema): by_model or one_or_list(model.outputs),
        "unit": options.unit,
        "sample_weight": options.weight,
        "query_id": options.query,
        "by": options.slice_columns or None,
        "time": options.time,
    }


def _feed_of(model: Model, parts: list[Part], tables: TableReader | None, schema: Schema) -> Feed:
    mapping = ColumnMapping(schema, **columns_by_argument(model, schema))
    return Feed(mapping, parts, model.read_options(), tables)
