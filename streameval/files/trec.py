"""Evaluates TREC runs against their relevance judgements, as `trec_eval -c` does."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from streameval._text import printable
from streameval.core.evaluator import engine_of
from streameval.core.notes import Note
from streameval.core.user_adapter import schema_of
from streameval.errors import InputError
from streameval.evaluators.ranking import RankingEvaluator, count_unmatched, unmatched_notes
from streameval.files.parts import Part, single_file
from streameval.files.source import display_name
from streameval.files.trec_formats import Documents, decode_id, read_qrels, read_run
from streameval.report import Report
from streameval.statistics.comparison.resampled import MAX_GROUPS, Compared, Resampled

_DOCUMENTS_PER_BATCH = 1 << 17


def evaluate_trec(
    qrels: str | os.PathLike[str],
    run: str | os.PathLike[str],
    k: int | Iterable[int | None] | None = (5, 10, None),
    min_grade: float | None = 1,
) -> RankingEvaluator:
    """Evaluate a TREC run as `trec_eval -c` does, and return the evaluator. The files may be gzipped.

    The qrels may also be in BEIR's form, either file may be JSON, and either path may be a URL.

    AP divides by all the relevant documents, ties go by descending document id, and every judged query
    counts, as 0 if the run lacks it. Lines may come in any order, so both files are held in memory.
    """
    if not all(isinstance(path, str | os.PathLike) for path in (qrels, run)):
        remedy = "For data in memory, use RankingEvaluator.update_lists."
        raise InputError(f"evaluate_trec takes two paths.\n{remedy}")
    evaluator = trec_template(k, min_grade)
    pair = TrecPair(single_file(qrels), single_file(run))
    pair.fill(evaluator)
    engine_of(evaluator).notes = tuple(map(Note, pair.notes))
    return evaluator


def trec_template(k: int | Iterable[int | None] | None, min_grade: float | None) -> RankingEvaluator:
    """Return an empty evaluator with the conventions of `trec_eval -c`."""
    return RankingEvaluator(k=k, min_grade=min_grade, ap_denominator="relevant", empty_queries="zero")


def compared_runs(template: RankingEvaluator, runs: Sequence[Part]) -> Compared:
    """Return an empty comparison of runs, which are named by their files, or by their paths if need be."""
    names = [run.path.name for run in runs]
    if len({*names}) < len(names):
        names = [str(run.url or run.path) for run in runs]
    if len({*names}) < len(names):
        raise InputError("A run is given twice.\nName each once.")
    # With this many groups most queries are alone in theirs, which makes the jackknife the paired t-test.
    return Compared(template, names, MAX_GROUPS)


def fill_runs(compared: Any, qrels: Part, runs: Sequence[Part]) -> list[str]:
    """Add runs to the comparison that `compared_runs` made, and return the notes on their files."""
    judged, names = read_qrels(qrels), schema_of(compared).models
    by_name = {name: read_run(run) for name, run in zip(names, runs, strict=True)}
    for queries in _query_batches(judged, *by_name.values()):
        ranked = {name: [_ranking(run, query) for query in queries] for name, run in by_name.items()}
        compared.update_lists([judged[query] for query in queries], ranked, unit=[*map(decode_id, queries)])
    notes = _file_notes(judged, {run.path: by_name[name] for name, run in zip(names, runs, strict=True)})
    for name, run in by_name.items():
        unanswered, unjudged = len(judged.keys() - run.keys()), len(run.keys() - judged.keys())
        notes += [f"For {printable(name)}: {note}" for note in unmatched_notes(unanswered, unjudged)]
    return notes


class TrecPair:
    """A qrels file and one run, read into memory."""

    def __init__(self, qrels: Part, run: Part) -> None:
        self._run, self._qrels = read_run(run), read_qrels(qrels)
        self.notes = _file_notes(self._qrels, {run.path: self._run})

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
            yield decode_id(query), evaluator.compute()


def _file_notes(judged: Documents, runs: dict[Path, Documents]) -> list[str]:
    """Return notes on empty runs, and on grades that trec_eval would read differently."""
    notes = [
        f"The run {display_name(path, starts_sentence=False)} is empty, so every query scores 0."
        for path, run in runs.items()
        if not run
    ]
    fractions = (grade for grades in judged.values() for grade in grades.values() if grade % 1)
    if fraction := next(fractions, None):
        notes.append(
            f"Grades such as {fraction:g} count as they are written. trec_eval truncates them to whole "
            "numbers, so its figures will differ."
        )
    return notes


def _query_batches(judged: Documents, *runs: Documents) -> Iterator[list[bytes]]:
    """Yield the judged queries in sorted order, in batches with a limited number of documents."""
    queries, documents = [], 0
    for query in sorted(judged):
        queries.append(query)
        documents += sum(len(by_query.get(query, ())) for by_query in (judged, *runs))
        if documents >= _DOCUMENTS_PER_BATCH:
            yield queries
            queries, documents = [], 0
    yield queries


def _ranking(run: Documents, query: bytes) -> list[bytes]:
    """Return a query's documents by falling score, with ties by falling id."""
    scores = run.get(query, {})
    pairs = sorted(zip(scores.values(), scores, strict=True), reverse=True)
    return [document for _, document in pairs]
