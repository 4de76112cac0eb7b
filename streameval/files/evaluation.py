"""Evaluation of tables on disk or in memory."""

import logging
from collections.abc import Sequence
from typing import Any

from streameval._extras import needs_extra
from streameval.core.accumulator import A
from streameval.core.columns import Columns, Names
from streameval.errors import InputError
from streameval.files.parts import list_parts
from streameval.files.reading import Reading


def evaluate(
    paths: Any,
    template: A,
    y_true: Names = "label",
    y_score: Names = "score",
    *,
    encoding: str | None = None,
    escape_char: str | None = None,
    sheet: str | None = None,
    na: str | Sequence[str] = (),
    label_separator: str | None = None,
    header: bool | None = None,
    quotes: str | None = None,
    allow_duplicates: bool = False,
    **columns: Any,
) -> A:
    """An accumulator like `template` that holds the rows of some files, or of a frame, read in pieces.

    Each other keyword names the column for that argument of `update`. Notes on how the files were read go to
    the logger `streameval.files`. docs/reference/files.md lists the formats.

    Args:
        paths: A file, a folder of parts, "-" for standard input, or a list of those. Or a pandas or Polars
            frame, a LazyFrame, a DuckDB result or any Arrow stream.
        encoding: That of text which is not UTF-8, UTF-16 or Windows-1252.
        escape_char: What stands before a quote within quotes. Spark writes a backslash.
        sheet: The sheet of a workbook, if several have the columns.
        na: Texts that also mean a missing value.
        label_separator: What parts the labels in a cell, for a `MultilabelEvaluator`.
        header: False if no row names the columns. They are then named 1, 2 and so on.
        quotes: "text" if a quote is a character like any other, or "csv" if quotes always enclose values.
        allow_duplicates: Count files that seem to be copies of one another, which are otherwise refused.
    """
    with needs_extra("cli"):
        from streameval.files.feed import Feed

    reading = Reading(
        encoding,
        escape_char,
        sheet,
        [na] if isinstance(na, str) else na,
        label_separator,
        header=header,
        quotes=quotes,
        allow_duplicates=allow_duplicates,
    )
    plan = Columns(template, y_true=y_true, y_score=y_score, **columns)
    if label_separator is not None and not plan.schema.is_multilabel:
        raise InputError("label_separator gives a row several labels.\nUse a MultilabelEvaluator.")
    accumulator = template.fresh()
    feed = Feed(plan, list_parts(paths), reading)
    feed.run([(accumulator, plan.schema)])
    for note in feed.notes.values():
        logging.getLogger("streameval.files").warning("%s", note)
    return accumulator
