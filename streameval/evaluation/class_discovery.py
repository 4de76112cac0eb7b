"""Finds a model's classes in the files, where the options and the names of the columns do not give them."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from streameval._text import show
from streameval.errors import InputError
from streameval.evaluation.model import Model
from streameval.evaluation.option_errors import misuse
from streameval.files import lists
from streameval.files.cells import CellError, cell_text, contains_byte, is_text
from streameval.files.labels import IF_A_CLASS, IF_A_SET, LabelChecks, LabelParser, split_labels
from streameval.files.options import ReadOptions
from streameval.files.parts import Part
from streameval.files.source import display_name
from streameval.files.tables import TableReader
from streameval.files.values import na_to_null
from streameval.inputs.labels import sort_labels

_MAX_LABELS = 10_000


def with_discovered_classes(
    model: Model, parts: list[Part], tables: TableReader, reading: ReadOptions
) -> Model:
    """Return the model with `classes` set, if its first rows hold vectors of scores or sets of labels."""
    options = model.options
    has_single_labels = not (options.multilabel or options.one_hot)
    are_named = options.classes or len(model.outputs) > 1 or (len(options.label) > 1 and options.multilabel)
    has_no_classes = options.query is not None or options.kind is not None
    if are_named or has_no_classes or (has_single_labels and not options.score):
        return model
    if (chunk := tables.peek()) is None:
        return model
    width = _vector_length(na_to_null(chunk.columns[options.score[0]], reading.na)) if options.score else None
    if not options.label:
        return _with_classes(model, range(width)) if width and (width > 2 or options.multilabel) else model
    labels = na_to_null(chunk.columns[options.label[0]], reading.na)
    if has_single_labels:
        # Lists on both sides are many two-class rows. Two scores are a two-class model's, except for top-k.
        if width is not None and not lists.is_list(labels) and width > (1 if options.top_k else 2):
            return _with_classes(model, range(width))
        return model
    if len(options.label) > 1:
        return _with_classes(model, model.named_classes) if width else model
    with suppress(CellError):  # The real read will say where the bad cell is.
        label_sets, zero_or_one = (
            lists.label_lists(labels, options.label_separator),
            _label_reader(reading, 0, 1),
        )
        if lists.are_indicators(label_sets, zero_or_one, width):
            return _with_classes(model, range(width or int(lists.list_lengths(label_sets).max())))
        if options.score and width is None:
            return (
                _with_classes(model, options.label)
                if lists.are_indicators(label_sets, zero_or_one, 1)
                else model
            )
        if width is not None:  # Only labels that are numbers show which score is whose.
            found = {*_label_reader(reading).read(label_sets.flatten()).tolist()} - {
                *reading.aliases.values()
            }
            return (
                model
                if any(isinstance(label, str) for label in found)
                else _with_classes(model, range(width))
            )
        if not options.one_hot:
            return _with_classes(model, _all_labels(model, parts, tables, reading))
    return model


def _with_classes(model: Model, classes: Iterable[object]) -> Model:
    return model.with_options(classes=tuple(map(str, classes)))


def _label_reader(reading: ReadOptions, *known: int) -> LabelParser:
    known_labels = [*known, *reading.aliases.values()] if known else []
    return LabelParser(known_labels, reading.aliases, {}, match_case=reading.match_case)


def _vector_length(column: Any) -> int | None:
    """Return the length of the first vector in an Arrow column, or None if it holds no vectors."""
    has_brackets = is_text(column) and any(contains_byte(column, bracket) for bracket in (b"[", b"{"))
    if not (lists.is_list(column) or has_brackets):
        return None
    lengths = lists.list_lengths(lists.split_vectors(column))
    return int(lengths[(lengths > 0).argmax()]) if lengths.max() > 0 else None


def _all_labels(model: Model, parts: list[Part], tables: TableReader, reading: ReadOptions) -> list[Any]:
    """Return every label that is true or predicted anywhere, sorted. This reads the files an extra time."""
    if not all(part.can_repeat for part in parts):
        raise misuse("A pipe can be read only once, so name its labels with --classes.")
    separator, reader, found = model.options.label_separator, _label_reader(reading), set()
    checks, has_sets = LabelChecks((), reading, may_be_lists=False), separator is not None
    for part in parts:
        checks.start_file()
        for name, column in _label_columns(model, part, tables):
            label_sets = lists.label_lists(na_to_null(column, reading.na), separator)
            distinct = label_sets.flatten().unique()
            try:
                found |= {
                    *reader.read(
                        distinct, partial(checks.check, column=name, is_true=name in model.options.label)
                    ).tolist()
                }
            except CellError as error:
                label = show(cell_text(distinct[error.row].as_py()))
                raise InputError(
                    f"{display_name(part.path)}: column {show(name)} has {label}, {error.problem}.\n"
                    + error.remedy
                ) from None
            has_sets = has_sets or lists.is_list(column) or lists.list_lengths(label_sets).max() > 1
            if len(found) > _MAX_LABELS:
                raise misuse(f"The files have over {_MAX_LABELS:,} labels. Name them with --classes.")
    if not has_sets and (unsplit := [text for text in map(str, found) if len(split_labels(text)) > 1]):
        raise InputError(
            f"No row has several labels, unless {show(min(unsplit))} does.\n" + IF_A_SET + IF_A_CLASS
        )
    found -= {*reading.aliases.values()}  # With one column of outputs, those are the ignored labels.
    texts = [label for label in found if isinstance(label, str)]
    whole_numbers = [int(label) for label in found if not isinstance(label, str | None) and label % 1 == 0]
    return sort_labels([*texts, *whole_numbers])


def _label_columns(model: Model, part: Part, tables: TableReader) -> Iterator[tuple[str, Any]]:
    """Yield the name and values of each column of true or predicted labels, for each chunk of a file."""
    names = sorted({*model.options.label, *model.all_outputs})
    return ((name, chunk.columns[name]) for chunk in tables.reread(part) for name in names)
