"""Finds the classes in the files, where the options do not name them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import click

from streameval._text import show
from streameval.cli.model import Model
from streameval.errors import InputError
from streameval.files import lists
from streameval.files.cells import CellError, holds, is_text, spelled
from streameval.files.label_checks import IF_A_CLASS, IF_A_SET, LabelChecks, parts_of
from streameval.files.labels import Labels
from streameval.files.parts import Part
from streameval.files.reading import Reading
from streameval.files.source import name_of
from streameval.files.tables import Tables
from streameval.files.values import without_na
from streameval.inputs.labels import sort_labels

_MOST_FOUND = 10_000


def fitted(model: Model, parts: list[Part], tables: Tables, reading: Reading) -> Model:
    is_plain = not (model.multilabel or model.one_hot)
    is_named = model.classes or len(model.outputs) > 1 or (len(model.label) > 1 and model.multilabel)
    if is_named or model.query is not None or (is_plain and not model.scores):
        return model
    if (chunk := tables.peek()) is None:
        return model
    width = _width(without_na(chunk.columns[model.scores[0]], reading.na)) if model.scores else None
    if not model.label:
        return _numbered(model, width) if width and (width > 2 or model.multilabel) else model
    label = without_na(chunk.columns[model.label[0]], reading.na)
    if is_plain:  # Lists on both sides are rows of their own, and two scores are those of two classes.
        is_many = width is not None and not lists.is_list(label) and width > (1 if model.top_k else 2)
        return _numbered(model, width) if is_many else model
    if len(model.label) > 1:
        return replace(model, classes=tuple(map(str, model.named_classes))) if width else model
    with suppress(CellError):  # The read will say where.
        sets, marks = lists.label_lists(label, model.label_separator), _labels(reading, 0, 1)
        if lists.are_marks(sets, marks, width):
            return _numbered(model, width or int(lists.lengths_of(sets).max()))
        if model.scores and width is None:
            return replace(model, classes=model.label) if lists.are_marks(sets, marks, 1) else model
        if width is not None:  # Only numbers show which score is whose.
            found = _labels(reading).read(sets.flatten())
            named = {*found.tolist()} - {*reading.aliases.values()}
            return model if any(isinstance(own, str) for own in named) else _numbered(model, width)
        return model if model.one_hot else _scanned(model, parts, tables, reading)
    return model


def _numbered(model: Model, width: Any) -> Model:
    return replace(model, classes=tuple(map(str, range(width))))


def _labels(reading: Reading, *known: int) -> Labels:
    return Labels(
        [*known, *(reading.aliases.values() if known else ())],
        reading.aliases,
        {},
        match_case=reading.match_case,
    )


def _width(column: Any) -> int | None:
    """That of its first vector."""
    if not lists.is_list(column) and not (
        is_text(column) and any(holds(column, own) for own in (b"[", b"{"))
    ):
        return None
    lengths = lists.lengths_of(lists.vectors(column))
    return int(lengths[(lengths > 0).argmax()]) if lengths.max() > 0 else None


def _scanned(model: Model, parts: list[Part], tables: Tables, reading: Reading) -> Model:
    """Every label that is true or predicted anywhere, at the cost of reading the files twice."""
    if not all(part.can_repeat for part in parts):
        raise click.UsageError("A pipe can be read only once, so name its labels with --classes.")
    labels, found = _labels(reading), set()
    checks, has_sets = LabelChecks((), reading, may_be_lists=False), model.label_separator is not None
    for part in parts:
        checks.start_file()
        for name, column in _columns(model, part, tables):
            sets = lists.label_lists(without_na(column, reading.na), model.label_separator)
            items = sets.flatten().unique()
            check = partial(checks.check, column=name, is_true=name in model.label)
            try:
                found |= {*labels.read(items, check).tolist()}
            except CellError as error:
                place = (
                    f"{name_of(part.path)}: column {show(name)} has {show(spelled(items[error.row].as_py()))}"
                )
                raise InputError(f"{place}, {error.problem}.\n" + error.remedy) from None
            has_sets = has_sets or lists.is_list(column) or lists.lengths_of(sets).max() > 1
            if len(found) > _MOST_FOUND:
                raise click.UsageError(
                    f"The files have over {_MOST_FOUND:,} labels. Name them with --classes."
                )
    if not has_sets and (joined := [text for text in map(str, found) if len(parts_of(text)) > 1]):
        raise InputError(
            f"No row has several labels, unless {show(min(joined))} does.\n" + IF_A_SET + IF_A_CLASS
        )
    found -= {*reading.aliases.values()}  # With one column of outputs, those are the ignored ones.
    known = [
        int(own) if isinstance(own, float) else own
        for own in found
        if isinstance(own, str) or (own is not None and own % 1 == 0)
    ]
    return replace(model, classes=tuple(map(str, sort_labels(known))))


def _columns(model: Model, part: Part, tables: Tables) -> Iterator[tuple[str, Any]]:
    names = {*model.label, *model.prediction, *(name for own in model.models.values() for name in own)}
    return ((name, chunk.columns[name]) for chunk in tables.again(part) for name in sorted(names))
