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
from streameval.files.source import fault_at, lines
from streameval.report import Report
from streameval.statistics.comparison.resampled import MOST_GROUPS, Compared

_DOCUMENTS_PER_BATCH = 1 << 17
_Documents = dict[bytes, dict[bytes, float]]  # By query.


class _Layout(NamedTuple):
    name: str
    fields: tuple[str, ...]
    number: str


_QRELS = _Layout("qrels", ("query", "iteration", "document", "grade"), "grade")
_RUN = _Layout("run", ("query", "Q0", "document", "rank", "score", "tag"), "score")


def evaluate_trec(
    qrels: str | os.PathLike[str],
    run: str | os.PathLike[str],
    k: int | Iterable[int | None] | None = (5, 10, None),
    min_grade: float | None = 1,
) -> RankingEvaluator:
    """A filled evaluator with the conventions of `trec_eval -c`. The files may be gzipped.

    AP divides by all the relevant documents, ties go by descending document id, and every judged query
    counts, at 0 if need be. Lines may come in any order, so both files are held in memory.
    """
    if not all(isinstance(path, str | os.PathLike) for path in (qrels, run)):
        raise InputError(
            "evaluate_trec takes two paths.\nFor data in memory, use RankingEvaluator.update_lists."
        )
    evaluator = trec_template(k, min_grade)
    (pair := TrecPair(Path(qrels), Path(run))).fill(evaluator)
    engine_of(evaluator).notes = tuple(map(Note, pair.notes))
    return evaluator


def trec_template(k: int | Iterable[int | None] | None, min_grade: float | None) -> RankingEvaluator:
    return RankingEvaluator(k=k, min_grade=min_grade, ap_denominator="relevant", empty_queries="zero")


def compared_runs(template: RankingEvaluator, runs: Sequence[Path]) -> Compared:
    """With so many groups that most queries are alone in theirs, which makes it the paired t-test."""
    names = [run.name for run in runs]
    if len({*names}) < len(names) and len({*(names := [*map(str, runs)])}) < len(names):
        raise InputError("A run is given twice.\nName each once.")
    return Compared(template, names, MOST_GROUPS)


def fill_runs(compared: Any, qrels: Path, runs: Sequence[Path]) -> list[str]:
    """Returns notes on the queries that only the qrels or only a run has."""
    judged, names = _judgements(qrels), schema_of(compared).models
    found = {name: _read(run, _RUN) for name, run in zip(names, runs, strict=True)}
    for queries in _batches(judged, *found.values()):
        ranked = {name: [_ranking(run, query) for query in queries] for name, run in found.items()}
        compared.update_lists([judged[query] for query in queries], ranked, unit=[*map(_text, queries)])
    return _notes(judged, dict(zip(runs, found.values(), strict=True))) + [
        f"For {printable(name)}: {note}"
        for name, run in found.items()
        for note in unmatched_notes(len(judged.keys() - run.keys()), len(run.keys() - judged.keys()))
    ]


class TrecPair:
    def __init__(self, qrels: Path, run: Path) -> None:
        self._run, self._qrels = _read(run, _RUN), _judgements(qrels)
        self.notes = _notes(self._qrels, {run: self._run})

    def fill(self, evaluator: RankingEvaluator, twin: Any = None) -> None:
        for queries in _batches(self._qrels, self._run):
            lists = [self._qrels[own] for own in queries], [_ranking(self._run, own) for own in queries]
            for own in (evaluator,) if twin is None else (evaluator, twin):
                own.update_lists(*lists)
        judged, answered = self._qrels.keys(), self._run.keys()
        count_unmatched(evaluator, unanswered=len(judged - answered), unjudged=len(answered - judged))

    def per_query(self, template: RankingEvaluator) -> Iterator[tuple[str, Report]]:
        for query in sorted(self._qrels):
            alone = template.fresh()
            alone.update_lists([self._qrels[query]], [_ranking(self._run, query)])
            yield _text(query), alone.compute()


def _notes(judged: _Documents, runs: dict[Path, _Documents]) -> list[str]:
    notes = [
        f"The run {str(path)!r} is empty, so every query scores 0." for path, own in runs.items() if not own
    ]
    if fraction := next((grade for own in judged.values() for grade in own.values() if grade % 1), None):
        notes.append(
            f"Grades such as {fraction:g} count as they are written. trec_eval truncates them to whole "
            "numbers, so its figures will differ."
        )
    return notes


def _judgements(qrels: Path) -> _Documents:
    if not (judged := _read(qrels, _QRELS)):
        raise InputError(f"{str(qrels)!r} holds no judgements.\nPass a qrels file, and then a run.")
    return judged


def _batches(judged: _Documents, *runs: _Documents) -> Iterator[list[bytes]]:
    queries, documents = [], 0
    for query in sorted(judged):
        queries.append(query)
        documents += sum(len(own.get(query, ())) for own in (judged, *runs))
        if documents >= _DOCUMENTS_PER_BATCH:
            yield queries
            queries, documents = [], 0
    yield queries


def _ranking(run: _Documents, query: bytes) -> list[bytes]:
    scores = run.get(query, {})
    pairs = sorted(zip(scores.values(), scores, strict=True), reverse=True)
    return [document for _, document in pairs]


def _read(path: Path, layout: _Layout) -> _Documents:
    """Ids stay bytes, so that any encoding works and they sort as in trec_eval."""
    found: dict[bytes, dict[bytes, float]] = defaultdict(dict)
    width, place, is_run = len(layout.fields), layout.fields.index(layout.number), layout is _RUN
    remedy = (
        f"Pass a TREC {layout.name} file, which is text. For a table, use evaluate with a column of queries."
    )
    for line, text in enumerate(lines(path, remedy), 1):
        fields = text.split()
        if not fields or fields[0].startswith(b"#"):
            continue
        if len(fields) < width:
            remedy = f"A {layout.name} line has {', '.join(layout.fields)}. The qrels come before the run."
            raise fault_at(path, line, f"it has {len(fields)} of the {width} fields.\n{remedy}")
        try:
            value = math.nan if b"_" in fields[place] else float(fields[place])
        except ValueError:
            value = math.nan
        if not (math.isfinite(value) or (is_run and math.isinf(value))):
            problem = f"the {layout.number} is {show(_text(fields[place]))}, which is not a number"
            raise fault_at(path, line, f"{problem}.\nA {layout.name} line has {', '.join(layout.fields)}.")
        if not is_run and len(fields) >= 6 and fields[1] == b"Q0" and fields[4][-1:].isdigit():
            raise fault_at(
                path, line, "it is a line of a run, not of qrels.\nPass the qrels, and then the run."
            )
        documents = found[fields[0]]
        if fields[2] in documents:
            problem = f"document {show(_text(fields[2]))} is listed again for query {show(_text(fields[0]))}"
            raise fault_at(path, line, f"{problem}.\nKeep one line per query and document.")
        documents[fields[2]] = value
    return dict(found)


def _text(field: bytes) -> str:
    return field.decode("utf-8", "backslashreplace")
