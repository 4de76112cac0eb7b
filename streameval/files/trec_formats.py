"""Reads relevance judgements (qrels) and runs: as TREC's lines, as BEIR's qrels, or as JSON."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from streameval._text import show
from streameval.errors import InputError
from streameval.files.parts import Part
from streameval.files.source import display_name, error_at, line_blocks

# For each query, the grade or the score of each document. Ids stay bytes, so that any encoding works and they
# sort as in trec_eval.
Documents = dict[bytes, dict[bytes, float]]


class _LineFormat(NamedTuple):
    """The fields on a line of a qrels file or of a run file."""

    name: str
    fields: tuple[str, ...]
    value_field: str  # The field that holds the document's grade or score.


_QRELS = _LineFormat("qrels", ("query", "iteration", "document", "grade"), "grade")
_BEIR_QRELS = _LineFormat("qrels", ("query", "document", "grade"), "grade")
_RUN = _LineFormat("run", ("query", "Q0", "document", "rank", "score", "tag"), "score")
_BEIR_HEADER = re.compile(rb'\s*"?query[-_]id"?\s+"?corpus[-_]id"?\s+"?score"?\s*', re.IGNORECASE)
_JSON_START = re.compile(rb'\s*(\{\s*["}]|\[\s*[\[\]{])')
_JSON_FORM = 'In JSON, give each query an object of its documents, as in {"q1": {"d1": 2, "d7": 0.5}}.'


def read_qrels(part: Part) -> Documents:
    """Return the grade of each judged document of each query."""
    if not (judged := _read(part, _QRELS)):
        raise InputError(
            f"{display_name(part.path)} holds no judgements.\nPass a qrels file, and then a run."
        )
    return judged


def read_run(part: Part) -> Documents:
    """Return the score of each retrieved document of each query."""
    return _read(part, _RUN)


def decode_id(field: bytes) -> str:
    return field.decode("utf-8", "backslashreplace")


def _read(part: Part, line_format: _LineFormat) -> Documents:
    kind = line_format.name
    remedy = f"Pass a TREC {kind} file, which is text. For a table, use evaluate with a column of queries."
    with part.open() as source:
        pieces = source.text(remedy)
        head = next(pieces, b"")
        if _JSON_START.match(head):
            return _read_json(part.path, b"".join([head, *pieces]), line_format)
        lines = (line for block in line_blocks(part.path, chain([head], pieces)) for line in block.lines)
        return _read_lines(part.path, lines, line_format)


def _read_lines(path: Path, lines: Iterable[bytes], line_format: _LineFormat) -> Documents:
    """Read a line for each document. Qrels that begin with BEIR's header have BEIR's three fields."""
    by_query: Documents = defaultdict(dict)
    numbered = ((line, text) for line, text in enumerate(lines, 1) if text.lstrip()[:1] not in (b"", b"#"))
    if (first := next(numbered, None)) is None:
        return {}
    is_beir, is_run = bool(_BEIR_HEADER.fullmatch(first[1])), line_format is _RUN
    if is_beir and is_run:
        raise error_at(path, first[0], "it is the header of BEIR's qrels.\nPass the qrels, and then the run.")
    kind, field_names, value_field = _BEIR_QRELS if is_beir else line_format
    width, value_index, document_index = len(field_names), *map(field_names.index, (value_field, "document"))
    line_form = f"A {kind} line has {', '.join(field_names)}."
    for line, text in numbered if is_beir else chain([first], numbered):
        fields = _beir_fields(text) if is_beir else text.split()
        if len(fields) < width or (is_beir and len(fields) > width):
            count = f"{len(fields)} of the {width}" if len(fields) < width else f"over {width}"
            advice = " The qrels come before the run."
            if line_format is _QRELS and len(fields) == len(_BEIR_QRELS.fields) and not is_beir:
                advice += " BEIR's three fields need their header: query-id, corpus-id, score."
            raise error_at(path, line, f"it has {count} fields.\n{line_form}{advice}")
        try:  # Python would read 1_0 as 10.
            value = math.nan if b"_" in fields[value_index] else float(fields[value_index])
        except ValueError:
            value = math.nan
        if not (math.isfinite(value) or (is_run and math.isinf(value))):
            problem = f"the {value_field} is {show(decode_id(fields[value_index]))}, which is not a number"
            raise error_at(path, line, f"{problem}.\n{line_form}")
        if not is_run and len(fields) >= 6 and fields[1] == b"Q0" and fields[4][-1:].isdigit():
            problem = "it is a line of a run, not of qrels"
            raise error_at(path, line, f"{problem}.\nPass the qrels, and then the run.")
        query, document = fields[0], fields[document_index]
        documents = by_query[query]
        if document in documents:
            problem = (
                f"document {show(decode_id(document))} is listed again for query {show(decode_id(query))}"
            )
            raise error_at(path, line, f"{problem}.\nKeep one line per query and document.")
        documents[document] = value
    return dict(by_query)


def _beir_fields(text: bytes) -> list[bytes]:
    """Split a line of BEIR's qrels. Ids may hold spaces, and are quoted as in CSV if they hold a quote."""
    fields = [field.strip() for field in text.strip().split(b"\t" if b"\t" in text else None)]
    return [
        field[1:-1].replace(b'""', b'"') if field[:1] == field[-1:] == b'"' else field for field in fields
    ]


def _read_json(path: Path, data: bytes, line_format: _LineFormat) -> Documents:
    """Read `{query: {document: number}}`, as BEIR, MTEB, ranx and pytrec_eval keep both qrels and runs."""
    try:  # An object is loaded as a tuple of pairs, so that a repeated key shows.
        queries = json.loads(data.decode(errors="surrogateescape"), object_pairs_hook=tuple, parse_int=float)
    except json.JSONDecodeError as error:
        raise error_at(path, error.lineno, f"it is not valid JSON ({error.msg}).\n{_JSON_FORM}") from None
    except RecursionError:
        raise InputError(f"{display_name(path)} is nested too deeply.\n{_JSON_FORM}") from None
    by_query: Documents = {}
    for query, pairs in _members(path, queries, "the file", "query"):
        where = f"query {show(decode_id(query))}"
        documents = dict(_members(path, pairs, where, "document"))
        for document, value in documents.items():
            is_number = type(value) is float and not math.isnan(value)
            if not is_number or (math.isinf(value) and line_format is not _RUN):
                subject = f"the {line_format.value_field} of document {show(decode_id(document))} for {where}"
                raise InputError(f"In {display_name(path)}, {subject} is not a number.\n{_JSON_FORM}")
        if documents:  # A query with none would have no line in TREC's form.
            by_query[query] = documents
    return by_query


def _members(path: Path, pairs: Any, where: str, kind: str) -> Iterator[tuple[bytes, Any]]:
    """Yield the ids and values of the JSON object at `where`, whose ids are those of a `kind` of thing."""
    if not isinstance(pairs, tuple):
        raise InputError(f"In {display_name(path)}, {where} does not hold an object.\n{_JSON_FORM}")
    seen = set()
    for key, value in pairs:
        if key in seen:
            raise InputError(f"In {display_name(path)}, {where} lists {kind} {show(key)} again.\nKeep one.")
        seen.add(key)
        try:
            yield key.encode(errors="surrogateescape"), value
        except UnicodeEncodeError:  # JSON can escape half of a character.
            yield key.encode(errors="surrogatepass"), value
