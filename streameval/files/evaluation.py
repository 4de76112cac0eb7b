"""The public function that evaluates the predictions in files or in a frame."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from streameval._extras import needs_extra
from streameval._text import show
from streameval.core.accumulator import A
from streameval.core.columns import ColumnMapping, ColumnNames
from streameval.errors import InputError
from streameval.files.options import ReadOptions
from streameval.files.parts import list_parts


def evaluate(
    paths: Any,
    template: A,
    y_true: ColumnNames = "label",
    y_score: ColumnNames = "score",
    *,
    encoding: str | None = None,
    escape_char: str | None = None,
    sheet: str | None = None,
    na: str | Sequence[str] = (),
    label_separator: str | None = None,
    header: bool | None = None,
    quotes: str | None = None,
    allow_duplicates: bool = False,
    match_case: bool = False,
    ignore_case: bool = False,
    ranges: Mapping[str, Sequence[float]] | None = None,
    confidence: str | Mapping[str, str] | None = None,
    **columns: Any,
) -> A:
    """Read files or a frame in pieces, and return an accumulator like `template` that holds their rows.

    Each other keyword names the column for that argument of `update`. Notes on how the files were read go to
    the logger `streameval.files`. docs/reference/files.md lists the formats.

    Args:
        paths: A file, a folder of parts, a Delta table, a URL, "-" for standard input, or a list of those. Or
            a pandas or Polars frame, a LazyFrame, a DuckDB result or any Arrow stream.
        encoding: The encoding of text that is not UTF-8, UTF-16 or Windows-1252.
        escape_char: The character that escapes a quote within quotes. Spark writes a backslash.
        sheet: The sheet of a workbook, if several have the columns.
        na: Texts that also mean a missing value.
        label_separator: The text between the labels in a cell, for a `MultilabelEvaluator`.
        header: False if no row names the columns. They are then named 1, 2 and so on.
        quotes: "text" if a quote is a character like any other, or "csv" if quotes always enclose values.
        allow_duplicates: Count files that seem to be copies of one another, which are otherwise refused.
        match_case: Treat labels that differ in letter case as different labels.
        ignore_case: Treat such labels as one label, even where both spellings seem to be classes.
        ranges: For a numeric column of `by`, the rising edges that cut it into ranges.
        confidence: The column of the confidence in the label of `y_pred`, for a template that takes the
            probabilities of two classes. For a comparison, both are dicts with a column for each model.
    """
    with needs_extra("cli"):
        from streameval.files.confidence import has_threshold
        from streameval.files.feed import Feed

    options = ReadOptions(
        encoding=encoding,
        escape_char=escape_char,
        sheet=sheet,
        na=[na] if isinstance(na, str) else na,
        label_separator=label_separator,
        header=header,
        quotes=quotes,
        allow_duplicates=allow_duplicates,
        match_case=match_case,
        ignore_case=ignore_case,
        ranges=ranges or {},
    )
    if confidence is not None:
        pairs = _pair_columns(confidence, columns.pop("y_pred", None))
        options = replace(options, confidence_in=pairs, has_threshold=has_threshold(template.fresh()))
        y_score = confidence
    mapping = ColumnMapping(template, y_true=y_true, y_score=y_score, **columns)
    if label_separator is not None and not mapping.schema.is_multilabel:
        raise InputError("label_separator gives a row several labels.\nUse a MultilabelEvaluator.")
    if unused := options.ranges.keys() - mapping.names_for("by"):
        raise InputError(f"ranges cuts the column {show(min(unused))}, which is not in by.\nAdd it to by.")
    accumulator = template.fresh()
    feed = Feed(mapping, list_parts(paths), options)
    feed.run([(accumulator, mapping.schema)])
    for note in feed.notes.values():
        logging.getLogger("streameval.files").warning("%s", note)
    return accumulator


def _pair_columns(confidence: object, y_pred: object) -> dict[str, str]:
    """Return the column of predicted labels that goes with each column of confidences."""
    if isinstance(confidence, str) and isinstance(y_pred, str):
        return {confidence: y_pred}
    if isinstance(confidence, Mapping) and isinstance(y_pred, Mapping) and confidence.keys() == y_pred.keys():
        return {confidence[model]: y_pred[model] for model in confidence}
    raise InputError("confidence needs y_pred.\nName a column with each, or pass two dicts of the models.")
