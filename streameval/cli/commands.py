"""The commands. Each hands its options to `streameval.evaluation`, and prints the results.

They import that code when they run, since it loads Arrow and `--help` should be quick.
"""

from pathlib import Path

import click

from streameval._version import __version__
from streameval.cli import alerts, parsing
from streameval.cli.monitor import monitor
from streameval.cli.terminal import finish, progress_bar
from streameval.evaluation.options import Options

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_FILE_OR_URL = parsing.PathOrUrl(exists=True, dir_okay=False, path_type=Path)
_FILE_URL_OR_PIPE = parsing.PathOrUrl(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
_files = click.argument("files", metavar="FILE...", nargs=-1, required=True, type=parsing.INPUT_PATH)


@click.group(cls=parsing.Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="streameval %(version)s")
def streameval() -> None:
    """Evaluate a classifier, a ranker, a regressor or a language model in fixed memory, with true bounds.

    \b
    streameval evaluate predictions.csv --label clicked --score probability
    streameval evaluate --help
    """


streameval.command_class = parsing.Command
streameval.add_command(monitor)
for _command in alerts.COMMANDS:
    monitor.add_command(_command)


@streameval.command(short_help="Evaluate the predictions in files.")
@_files
def evaluate(files: tuple[Path, ...], options: Options) -> None:
    """Evaluate the rows of CSV, JSON, Parquet, Arrow, Excel and npz files together.

    It needs --label, and --score or --prediction. A FILE may be a folder of parts, a Delta table, a URL such
    as s3://bucket/run, or - for standard input. Text may be packed, as with gzip.

    \b
    streameval evaluate scores.csv.gz --label clicked --score p --html report.html
    streameval evaluate scores.csv --label animal --score cat dog emu
    streameval evaluate tags.xlsx --multilabel --label a --label b --score p_a p_b
    streameval evaluate scores.csv --label y --score p --cost fp=1,fn=10 --calibration --id order
    streameval evaluate submission.csv --labels solution.csv --id Id --label Label --score Predicted
    streameval evaluate parts/ --label y --score p --by country
    streameval evaluate log.jsonl --label y --score p --time at --window 1d --reference 7d
    streameval evaluate scores.csv --label y --score p --require "roc_auc>=0.9"
    streameval evaluate scores.csv --label y --score p --baseline last.state --require "delta_roc_auc>=-0.01"
    """
    _evaluate(files, options, is_comparison=False)


@streameval.command(short_help="Say whether one model is better than another.")
@_files
def compare(files: tuple[Path, ...], options: Options) -> None:
    """Compare models on the same rows, with a paired test. The first is the baseline.

    A delta_ key in --require holds only if the difference's whole interval does, and if no slice clearly
    falls short of it. Write overall/ before the key to leave the slices out.

    \b
    streameval compare scores.csv --label y --score champion challenger --unit user --by country
    streameval compare scores.csv --label y --score old new --require "delta_roc_auc>=-0.002"
    streameval compare old.csv new.csv --labels solution.csv --id Id --label Label --score Predicted
    streameval compare scores.csv --label animal --model old=a_cat,a_dog --model new=b_cat,b_dog
    """
    _evaluate(files, options, is_comparison=True)


def _evaluate(files: tuple[Path, ...], options: Options, *, is_comparison: bool) -> None:
    """Run `streameval evaluate` or `streameval compare`, and give out the results."""
    from streameval.evaluation.predictions import evaluate_predictions

    results = evaluate_predictions(
        files, options, is_comparison=is_comparison, for_page=options.html is not None, progress=progress_bar
    )
    finish(results, options)


@streameval.command(short_help="Measure how far scores have moved, and estimate the metrics without labels.")
@click.argument("reference_file", metavar="REFERENCE", type=parsing.INPUT_PATH)
@_files
def drift(reference_file: Path, files: tuple[Path, ...], options: Options) -> None:
    """Compare the scores in FILEs with those in REFERENCE. Only the reference needs labels.

    With --label, it also estimates the metrics, as keys such as estimated_roc_auc. Of many classes, the
    drift is that of the class that moved most, and the estimate is of the whole model.

    \b
    streameval drift validation.csv today.csv --label y --score p
    streameval drift validation.csv logs/ --score p --time at --window 1d --html drift.html
    streameval drift validation.csv today.csv --score p --require "psi<0.25"
    """
    from streameval.evaluation.drift import measure_drift

    finish(measure_drift(reference_file, files, options, progress_bar), options)


@streameval.command(short_help="Merge saved states, and report on all their rows.")
@click.argument("states", metavar="STATE...", nargs=-1, required=True, type=_FILE)
def merge(states: tuple[Path, ...], options: Options) -> None:
    """Merge saved states, and report on all their rows.

    \b
    streameval merge shard-*.state
    streameval merge from-the-library.state --html report.html
    """
    from streameval.evaluation.saved_states import merge_states

    finish(merge_states(states, options), options)


@streameval.command(short_help="Evaluate a TREC run against its qrels.")
@click.argument("qrels", type=_FILE_URL_OR_PIPE)
@click.argument("run", type=_FILE_URL_OR_PIPE)
@click.argument("others", metavar="[OTHER_RUN]...", nargs=-1, type=_FILE_OR_URL)
def trec(qrels: Path | str, run: Path | str, others: tuple[Path | str, ...], options: Options) -> None:
    """Evaluate a TREC run as trec_eval -c does. The default cut-offs are 5 and 10.

    It also reads BEIR's qrels, and qrels and runs in JSON. Other runs are compared with the first, by a
    paired test over the queries.

    \b
    streameval trec qrels.txt run.txt.gz -k 10 -k 100
    streameval trec qrels.txt bm25.txt neural.txt --key ndcg_at_10
    """
    from streameval.evaluation.trec_runs import evaluate_runs

    finish(evaluate_runs(qrels, [run, *others], options), options)
