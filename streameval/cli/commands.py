"""The commands and their options. What is slow to import waits until a command runs."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from streameval import __version__
from streameval._text import in_words
from streameval.cli import deciding, job_options, options, parsing
from streameval.cli.inquiry import Inquiry
from streameval.cli.monitor import monitor
from streameval.cli.options import taken
from streameval.cli.output import Output, names_of
from streameval.cli.refusals import refusals
from streameval.core.accumulator import load
from streameval.core.duplicates import duplicate_groups, fingerprint
from streameval.errors import InputError
from streameval.files.parts import list_parts
from streameval.files.trec import TrecPair, compared_runs, fill_runs, trec_template
from streameval.statistics.comparison.resampled import Resampled
from streameval.views.breakdown import Breakdown, result_of
from streameval.views.drift import DriftView

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_FILE_OR_PIPE = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)


@click.group(cls=parsing.QuietGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="streameval %(version)s")
def streameval() -> None:
    """Evaluate a classifier or a ranker in fixed memory, with true error bounds.

    \b
    streameval evaluate predictions.csv --label clicked --score probability
    streameval evaluate --help
    """


streameval.command_class = parsing.Command


@streameval.command(short_help="Evaluate the predictions in files.")
@job_options.with_labels(*job_options.OUTPUTS)
@job_options.intervals
@click.option("--id", metavar="COL", help="Also list the most confident mistakes, by this column.")
@click.option(
    "--worst", metavar="K", type=click.IntRange(1, 10_000), help="So many for each label. [default: 10]"
)
@deciding.options
@options.findings
@options.results
@options.save
def evaluate(files: tuple[Path, ...], **given: Any) -> None:
    """Evaluate the rows of CSV, JSON, Parquet, Arrow, Excel and npz files together.

    A FILE may be a folder of parts, or - for standard input. Text may be packed, as with gzip.

    \b
    streameval evaluate scores.csv.gz --label clicked --score p --html report.html
    streameval evaluate scores.csv --label animal --score cat dog emu
    streameval evaluate tags.xlsx --multilabel --label a --label b --score p_a p_b
    streameval evaluate scores.csv --label y --score p --cost fp=1,fn=10 --calibration --id order
    streameval evaluate parts/ --label y --score p --by country
    streameval evaluate log.jsonl --label y --score p --time at --window 1d --reference 7d
    streameval evaluate scores.csv --label y --score p --require "roc_auc>=0.9"
    """
    _evaluate(files, **given)


@streameval.command(short_help="Say whether one model is better than another.")
@job_options.with_labels(
    click.option(
        "--score",
        "scores",
        metavar="COL COL...",
        multiple=True,
        help="Each model's column of scores, with the baseline first.",
    ),
    click.option(
        "--prediction",
        "predictions",
        metavar="COL COL...",
        multiple=True,
        help="Each model's column of predicted labels, with the baseline first.",
    ),
    job_options.confidence,
    click.option(
        "--model",
        "models",
        metavar="NAME=COL,COL...",
        multiple=True,
        help="A model's name, and its column or one for each class. Repeat it for each.",
    ),
)
@options.key
@options.results
@options.save
def compare(files: tuple[Path, ...], **given: Any) -> None:
    """Compare models on the same rows, with a paired test. The first is the baseline.

    A delta_ key in --require holds only if the difference's whole interval does, and if no slice clearly
    falls short of it. Write overall/ before the key to leave the slices out.

    \b
    streameval compare scores.csv --label y --score champion challenger --unit user --by country
    streameval compare scores.csv --label y --score old new --require "delta_roc_auc>=-0.002"
    streameval compare scores.csv --label animal --model old=a_cat,a_dog --model new=b_cat,b_dog
    """
    from streameval.cli.compared_models import models_given

    models = models_given(*(given.pop(name) for name in ("scores", "predictions", "models")))
    _evaluate(files, **given, **models, intervals=True)


def _evaluate(files: tuple[Path, ...], cross: bool, **given: Any) -> None:
    output, inquiry = taken(Output, given), replace(taken(Inquiry, given), cross=cross)
    (asked := taken(deciding.Deciding, given)).check(output.requirements)
    with refusals():
        from streameval.cli.job import Job

        job, tables = Job.of(cross=cross, **given).fitted(parts := list_parts(files))
        inquiry.check(job.accumulator())
        # A page gets findings unasked, unless that would change the kind of state that is saved.
        is_wanted = inquiry.is_asked or (output.html is not None and output.save is None)
        if is_wanted and (job.sliced_by or inquiry.reference is not None):
            needs = inquiry.needs_jackknife(job.model.evaluator(), is_weighted=job.weight is not None)
            job = replace(job, intervals=job.intervals or needs)
        accumulator = job.accumulator()
        output.check(partial(result_of, accumulator), [part.path for part in parts])
        asked.sections(accumulator)
        twin, worst = None if job.resamples or not output.html else job.twin(), job.mistakes()
        notes = job.fill([own for own in (accumulator, twin, worst) if own is not None], parts, tables)
        results = Breakdown(accumulator, slices_by_window=output.as_json)
        decisions = asked.sections(results.whole, worst)
    inquiry.answer(output, results, files, notes, twin, decisions)


@streameval.command(short_help="Measure how far scores have moved, and estimate the metrics without labels.")
@job_options.stacked(
    click.argument("reference", type=job_options.PATH),
    job_options.files,
    *job_options.OUTPUTS,
    job_options.label(help="The reference's column of true labels, for the estimate."),
    job_options.weight,
    *job_options.PARTS,
    *job_options.CLASSES,
    *job_options.SCORES,
    *job_options.READING,
    options.allow_duplicates,
)
@options.results
def drift(reference: Path, files: tuple[Path, ...], **given: Any) -> None:
    """Compare the scores in FILEs with those in REFERENCE. Only the reference needs labels.

    With --label, it also estimates the metrics, as keys such as estimated_roc_auc. Of many classes, the
    drift is that of the class that moved most, and the estimate is of the whole model.

    \b
    streameval drift validation.csv today.csv --label y --score p
    streameval drift validation.csv logs/ --score p --time at --window 1d --html drift.html
    streameval drift validation.csv today.csv --score p --require "psi<0.25"
    """
    output = taken(Output, given)
    with refusals():
        from streameval.cli.drift import Sides
        from streameval.cli.job import Job

        if not (given["scores"] or given["confidence"]):
            raise click.UsageError("Pass --score, or --prediction with --confidence.")
        of_labels = ["ignore_label", "at_fpr", "at_top", "beta"]
        if not given["confidence"]:  # Otherwise they also say how to read the predictions.
            of_labels += ["pos_label", "threshold"]
        for name in () if given["label"] else of_labels:
            if given[name] not in (None, ()):
                raise click.UsageError(f"--{name.replace('_', '-')} needs --label.")
        parts = list_parts([reference]), list_parts(files)
        sides = Sides(Job.of(**given), *parts)
        output.check(lambda: sides.drifts().overall, [own.path for side in parts for own in side])
        notes = sides.read()
        view = DriftView(sides.drifts(), notes)
    output.finish(view, files, reference=names_of([reference]))


@streameval.command(short_help="Merge saved states, and report on all their rows.")
@click.argument("states", metavar="STATE...", nargs=-1, required=True, type=_FILE)
@job_options.match_case
@options.allow_duplicates
@deciding.options
@options.findings
@options.results
@options.save
def merge(states: tuple[Path, ...], match_case: bool, allow_duplicates: bool, **given: Any) -> None:
    """Merge saved states, and report on all their rows.

    \b
    streameval merge shard-*.state
    streameval merge from-the-library.state --html report.html
    """
    output, inquiry = taken(Output, given), taken(Inquiry, given)
    (asked := taken(deciding.Deciding, given)).check(output.requirements)
    with refusals():
        from streameval.cli.spellings import Spellings

        list_parts(states)  # Refuses one that is given twice.
        total = load(states[0])
        inquiry.check(total.fresh())
        output.check(lambda: result_of(total.fresh()), states, may_save_over=True)
        spellings = Spellings(match_case=match_case)
        spellings.add(states[0], total)
        fingerprints = [fingerprint(total)]
        for path in states[1:]:
            spellings.add(path, part := load(path))
            fingerprints.append(fingerprint(part))
            with refusals(f"{str(path)!r} does not fit the states before it. "):
                total.merge(part)
        spellings.check()
        if not allow_duplicates and (groups := duplicate_groups(fingerprints)):
            copies = in_words([repr(str(states[position])) for position in groups[0]])
            raise InputError(
                f"{copies} hold the same rows, which would count more than once.\n"
                "Pass only one of them, or pass --allow-duplicates to count them all."
            )
        results = Breakdown(total, slices_by_window=output.as_json)
        decisions = asked.sections(results.whole)
    inquiry.answer(output, results, states, decisions=decisions)


@streameval.command(short_help="Evaluate a TREC run against its qrels.")
@click.argument("qrels", type=_FILE_OR_PIPE)
@click.argument("run", type=_FILE_OR_PIPE)
@click.argument("others", metavar="[OTHER_RUN]...", nargs=-1, type=_FILE)
@options.cutoffs
@click.option("--min-grade", type=float, default=1, show_default=True, help="The lowest relevant grade.")
@click.option("--per-query", is_flag=True, help="Also print each query's own metrics.")
@options.key
@options.results
def trec(
    qrels: Path,
    run: Path,
    others: tuple[Path, ...],
    cutoffs: tuple[int, ...],
    min_grade: float,
    per_query: bool,
    **given: Any,
) -> None:
    """Evaluate a TREC run as trec_eval -c does. The default cut-offs are 5 and 10.

    Other runs are compared with the first, by a paired test over the queries.

    \b
    streameval trec qrels.txt run.txt.gz -k 10 -k 100
    streameval trec qrels.txt bm25.txt neural.txt --key ndcg_at_10
    """
    output, inquiry = taken(Output, given), taken(Inquiry, given)
    with refusals():
        evaluator = trec_template([*(cutoffs or (5, 10)), None], min_grade)
        accumulator = compared_runs(evaluator, [run, *others]) if others else evaluator
        if others and per_query:
            raise click.UsageError("--per-query takes one run.")
        inquiry.check(accumulator)
        output.check(accumulator.compute, [qrels, run, *others])
        twin = Resampled(evaluator) if output.html and not others else None
        if others:
            notes = fill_runs(accumulator, qrels, [run, *others])
        else:
            (pair := TrecPair(qrels, run)).fill(evaluator, twin)
            notes = pair.notes
        results = Breakdown(accumulator)
    if per_query:
        results.slices = {("query", name): report for name, report in pair.per_query(evaluator)}
    inquiry.answer(output, results, [qrels, run, *others], notes, twin)


streameval.add_command(monitor)
