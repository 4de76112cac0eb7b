"""Finds a model's classes in the files, where the options and the names of the columns do not give them."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import pyarrow as pa

from streameval._text import show
from streameval._types import Label
from streameval.errors import InputError
from streameval.evaluation.model import Model
from streameval.evaluation.options import misuse
from streameval.files import lists
from streameval.files.cells import CellError, cell_text, contains_byte, is_text
from streameval.files.labels import IF_A_CLASS, IF_A_SET, LabelChecks, LabelParser, split_labels
from streameval.files.source import display_name
from streameval.files.tables import TableReader
from streameval.files.values import na_to_null
from streameval.inputs.labels import sort_labels

_MAX_LABELS = 10_000


def with_discovered_classes(model: Model, of_labels: TableReader, of_outputs: Sequence[TableReader]) -> Model:
    """Return the model with `classes` set, if its first rows hold vectors of scores or sets of labels.

    The readers give the true labels and the models' outputs. They are one reader, unless tables are joined.
    """
    classes = _discover_classes(model, of_labels, of_outputs)
    return model if classes is None else model.with_options(classes=tuple(map(str, classes)))


def _discover_classes(
    model: Model, of_labels: TableReader, of_outputs: Sequence[TableReader]
) -> Sequence[Label] | None:
    """Return the classes that the data shows, or None if it shows none or the options need none."""
    options = model.options
    has_single_labels = not (options.multilabel or options.one_hot)
    are_named = options.classes or len(model.outputs) > 1 or (len(options.label) > 1 and options.multilabel)
    has_no_classes = options.query is not None or options.kind is not None
    if are_named or has_no_classes or (has_single_labels and not options.score):
        return None
    chunk, label_chunk = of_outputs[0].peek(), of_labels.peek()
    if chunk is None or label_chunk is None:
        return None
    width = _vector_length(na_to_null(chunk.columns[options.score[0]], options.na)) if options.score else None
    if not options.label:
        return range(width) if width and (width > 2 or options.multilabel) else None
    labels = na_to_null(label_chunk.columns[options.label[0]], options.na)
    if has_single_labels:
        # Lists on both sides are many two-class rows. Two scores are a two-class model's, except for top-k.
        if width is not None and not lists.is_list(labels) and width > (1 if options.top_k else 2):
            return range(width)
        return None
    if len(options.label) > 1:
        return model.named_classes if width else None
    with suppress(CellError):  # The real read will say where the bad cell is.
        aliases, label_sets = model.label_aliases(), lists.label_lists(labels, options.label_separator)
        zero_or_one = LabelParser([0, 1, *aliases.values()], aliases, {}, match_case=options.match_case)
        if lists.are_indicators(label_sets, zero_or_one, width):
            return range(width or int(lists.list_lengths(label_sets).max()))
        if options.score and width is None:
            return options.label if lists.are_indicators(label_sets, zero_or_one, 1) else None
        parser = LabelParser([], aliases, {}, match_case=options.match_case)
        if width is not None:  # Only labels that are numbers show which score is whose.
            found = {*parser.read(label_sets.flatten()).tolist()} - {*aliases.values()}
            return None if any(isinstance(label, str) for label in found) else range(width)
        if not options.one_hot:
            return _all_labels(model, of_labels, of_outputs, parser)
    return None


def _vector_length(column: pa.Array) -> int | None:
    """Return the length of the first vector in an Arrow column, or None if it holds no vectors."""
    has_brackets = is_text(column) and any(contains_byte(column, bracket) for bracket in (b"[", b"{"))
    if not (lists.is_list(column) or has_brackets):
        return None
    lengths = lists.list_lengths(lists.split_vectors(column))
    return int(lengths[(lengths > 0).argmax()]) if lengths.max() > 0 else None


def _all_labels(
    model: Model, of_labels: TableReader, of_outputs: Sequence[TableReader], parser: LabelParser
) -> list[Label]:
    """Return every label that is true or predicted anywhere, sorted. This reads the files an extra time."""
    parts = [(tables, part) for tables in dict.fromkeys([of_labels, *of_outputs]) for part in tables.parts]
    if not all(part.can_repeat for _, part in parts):
        raise misuse("A pipe can be read only once, so name its labels with --classes.")
    options, found = model.options, set()
    checks = LabelChecks((), model.read_options(), may_be_lists=False)
    has_sets = options.label_separator is not None
    for tables, part in parts:
        true_names = options.label if tables is of_labels else ()
        names = sorted({*true_names, *(model.all_outputs if tables in of_outputs else ())})
        checks.start_file()
        for name, column in ((name, chunk.columns[name]) for chunk in tables.reread(part) for name in names):
            label_sets = lists.label_lists(na_to_null(column, options.na), options.label_separator)
            distinct = label_sets.flatten().unique()
            check = partial(checks.check, column=name, is_true=name in true_names)
            try:
                found.update(parser.read(distinct, check).tolist())
            except CellError as error:
                label = show(cell_text(distinct[error.row].as_py()))
                problem = f"{display_name(part.path)}: column {show(name)} has {label}, {error.problem}.\n"
                raise InputError(problem + error.remedy) from None
            has_sets = has_sets or lists.is_list(column) or lists.list_lengths(label_sets).max() > 1
            if len(found) > _MAX_LABELS:
                raise misuse(f"The files have over {_MAX_LABELS:,} labels. Name them with --classes.")
    if not has_sets and (unsplit := [text for text in map(str, found) if len(split_labels(text)) > 1]):
        problem = f"No row has several labels, unless {show(min(unsplit))} does.\n"
        raise InputError(problem + IF_A_SET + IF_A_CLASS)
    found -= {*model.label_aliases().values()}  # With one column of outputs, those are the ignored labels.
    texts = [label for label in found if isinstance(label, str)]
    whole_numbers = [int(label) for label in found if not isinstance(label, str | None) and label % 1 == 0]
    return sort_labels([*texts, *whole_numbers])
