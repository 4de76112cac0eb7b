"""Reads TREC relevance judgements and runs, and evaluates them as `trec_eval -c` does."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from streameval._text import printable, show
from streameval.core.evaluator import engine_of
from streameval.core.notes import Note
from streameval.core.user_adapter import schema_of
from streameval.errors import InputError
from streameval.evaluators.ranking import RankingEvaluator, count_unmatched, unmatched_notes
from streameval.files.source import error_at, read_lines
from streameval.report import Report
from streameval.statistics.comparison.resampled import MAX_GROUPS, Compared, Resampled

_DOCUMENTS_PER_BATCH = 1 << 17
_Documents = dict[bytes, dict[bytes, float]]  # For each query, the grade or the score of each document.


class _FileFormat(NamedTuple):
    """The fields on a line of a qrels file or of a run file."""

    name: str
    fields: tuple[str, ...]
    value_field: str  # The field that holds the document's grade or score.


_QRELS = _FileFormat("qrels", ("query", "iteration", "document", "grade"), "grade")
_RUN = _FileFormat("run", ("query", "Q0", "document", "rank", "score", "tag"), "score")


def evaluate_trec(
    qrels: str | os.PathLike[str],
    run: str | os.PathLike[str],
    k: int | Iterable[int | None] | None = (5, 10, None),
    min_grade: float | None = 1,
) -> RankingEvaluator:
    """Evaluate a TREC run as `trec_eval -c` does, and return the evaluator. The files may be gzipped.

    AP divides by all the relevant documents, ties go by descending document id, and every judged query
    counts, as 0 if the run lacks it. Lines may come in any order, so both files are held in memory.
    """
    if not all(isinstance(path, str | os.PathLike) for path in (qrels, run)):
        remedy = "For data in memory, use RankingEvaluator.update_lists."
        raise InputError(f"evaluate_trec takes two paths.\n{remedy}")
    evaluator = trec_template(k, min_grade)
    pair = TrecPair(Path(qrels), Path(run))
    pair.fill(evaluator)
    engine_of(evaluator).notes = tuple(map(Note, pair.notes))
    return evaluator


def trec_template(k: int | Iterable[int | None] | None, min_grade: float | None) -> RankingEvaluator:
    """Return an empty evaluator with the conventions of `trec_eval -c`."""
    return RankingEvaluator(k=k, min_grade=min_grade, ap_denominator="relevant", empty_queries="zero")


def compared_runs(template: RankingEvaluator, runs: Sequence[Path]) -> Compared:
    """Return an empty comparison of runs, which are named by their files, or by their paths if need be."""
    names = [run.name for run in runs]
    if len({*names}) < len(names):
        names = [*map(str, runs)]
    if len({*names}) < len(names):
        raise InputError("A run is given twice.\nName each once.")
    # With this many groups most queries are alone in theirs, which makes the jackknife the paired t-test.
    return Compared(template, names, MAX_GROUPS)


def fill_runs(compared: Any, qrels: Path, runs: Sequence[Path]) -> list[str]:
    """Add runs to the comparison that `compared_runs` made, and return the notes on their files."""
    judged, names = _read_qrels(qrels), schema_of(compared).models
    by_name = {name: _read_documents(run, _RUN) for name, run in zip(names, runs, strict=True)}
    for queries in _query_batches(judged, *by_name.values()):
        ranked = {name: [_ranking(run, query) for query in queries] for name, run in by_name.items()}
        compared.update_lists([judged[query] for query in queries], ranked, unit=[*map(_decode, queries)])
    notes = _file_notes(judged, dict(zip(runs, by_name.values(), strict=True)))
    for name, run in by_name.items():
        unanswered, unjudged = len(judged.keys() - run.keys()), len(run.keys() - judged.keys())
        notes += [f"For {printable(name)}: {note}" for note in unmatched_notes(unanswered, unjudged)]
    return notes


class TrecPair:
    """A qrels file and one run, read into memory."""

    def __init__(self, qrels: Path, run: Path) -> None:
        self._run, self._qrels = _read_documents(run, _RUN), _read_qrels(qrels)
        self.notes = _file_notes(self._qrels, {run: self._run})

    def fill(self, evaluator: RankingEvaluator, resampled: Resampled | None = None) -> None:
        """Add every judged query to an evaluator, and to `resampled`, which gives its intervals."""
        for queries in _query_batches(self._qrels, self._run):
            grades = [self._qrels[query] for query in queries]
            rankings = [_ranking(self._run, query) for query in queries]
            evaluator.update_lists(grades, rankings)
            if resampled is not None:
                resampled.update_lists(grades, rankings)
        judged, answered = self._qrels.keys(), self._run.keys()
        count_unmatched(evaluator, unanswered=len(judged - answered), unjudged=len(answered - judged))

    def per_query(self, template: RankingEvaluator) -> Iterator[tuple[str, Report]]:
        """Yield each judged query with the report of that query alone."""
        for query in sorted(self._qrels):
            evaluator = template.fresh()
            evaluator.update_lists([self._qrels[query]], [_ranking(self._run, query)])
            yield _decode(query), evaluator.compute()


def _file_notes(judged: _Documents, runs: dict[Path, _Documents]) -> list[str]:
    """Return notes on empty runs, and on grades that trec_eval would read differently."""
    notes = [
        f"The run {str(path)!r} is empty, so every query scores 0." for path, run in runs.items() if not run
    ]
    fractions = (grade for grades in judged.values() for grade in grades.values() if grade % 1)
    if fraction := next(fractions, None):
        notes.append(
            f"Grades such as {fraction:g} count as they are written. trec_eval truncates them to whole "
            "numbers, so its figures will differ."
        )
    return notes


def _read_qrels(qrels: Path) -> _Documents:
    if not (judged := _read_documents(qrels, _QRELS)):
        raise InputError(f"{str(qrels)!r} holds no judgements.\nPass a qrels file, and then a run.")
    return judged


def _query_batches(judged: _Documents, *runs: _Documents) -> Iterator[list[bytes]]:
    """Yield the judged queries in sorted order, in batches with a limited number of documents."""
    queries, documents = [], 0
    for query in sorted(judged):
        queries.append(query)
        documents += sum(len(by_query.get(query, ())) for by_query in (judged, *runs))
        if documents >= _DOCUMENTS_PER_BATCH:
            yield queries
            queries, documents = [], 0
    yield queries


def _ranking(run: _Documents, query: bytes) -> list[bytes]:
    """Return a query's documents by falling score, with ties by falling id."""
    scores = run.get(query, {})
    pairs = sorted(zip(scores.values(), scores, strict=True), reverse=True)
    return [document for _, document in pairs]


def _read_documents(path: Path, file_format: _FileFormat) -> _Documents:
    """Read qrels or a run. Ids stay bytes, so that any encoding works and they sort as in trec_eval."""
    by_query: _Documents = defaultdict(dict)
    kind, field_names, value_field = file_format
    width, value_index = len(field_names), field_names.index(value_field)
    is_run = file_format is _RUN
    line_form = f"A {kind} line has {', '.join(field_names)}."
    remedy = f"Pass a TREC {kind} file, which is text. For a table, use evaluate with a column of queries."
    for line, text in enumerate(read_lines(path, remedy), 1):
        fields = text.split()
        if not fields or fields[0].startswith(b"#"):
            continue
        if len(fields) < width:
            problem = f"it has {len(fields)} of the {width} fields"
            raise error_at(path, line, f"{problem}.\n{line_form} The qrels come before the run.")
        try:  # Python would read 1_0 as 10.
            value = math.nan if b"_" in fields[value_index] else float(fields[value_index])
        except ValueError:
            value = math.nan
        if not (math.isfinite(value) or (is_run and math.isinf(value))):
            problem = f"the {value_field} is {show(_decode(fields[value_index]))}, which is not a number"
            raise error_at(path, line, f"{problem}.\n{line_form}")
        if not is_run and len(fields) >= 6 and fields[1] == b"Q0" and fields[4][-1:].isdigit():
            problem = "it is a line of a run, not of qrels"
            raise error_at(path, line, f"{problem}.\nPass the qrels, and then the run.")
        query, document = fields[0], fields[2]
        documents = by_query[query]
        if document in documents:
            problem = f"document {show(_decode(document))} is listed again for query {show(_decode(query))}"
            raise error_at(path, line, f"{problem}.\nKeep one line per query and document.")
        documents[document] = value
    return dict(by_query)


def _decode(field: bytes) -> str:
    return field.decode("utf-8", "backslashreplace")
