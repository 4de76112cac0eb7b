"""The options that say which rows to read and how to evaluate them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from streameval.cli import options

PATH = click.Path(exists=True, allow_dash=True, path_type=Path)
files = click.argument("files", metavar="FILE...", nargs=-1, required=True, type=PATH)
weight = click.option("--weight", metavar="COL", help="The column of sample weights.")
unit = click.option(
    "--unit", metavar="COL", help="For intervals: the column whose rows belong together, such as a user."
)
query = click.option("--query", metavar="COL", help="The column of query ids, to evaluate a ranking.")
EXACT = (
    click.option("--exact", is_flag=True, help="Keep every score, for exact AUC, AP and KS."),
    click.option("--max-memory", metavar="SIZE", help="With --exact, put scores beyond 512MB, say, on disk."),
)
label = partial(
    click.option,
    "--label",
    metavar="COL",
    multiple=True,
    help="The column of true labels. Name several with --multilabel or --one-hot.",
)
intervals = click.option(
    "--intervals", is_flag=True, help="Give each metric a 95% interval, for sampling noise."
)
timezone = click.option(
    "--timezone",
    metavar="ZONE",
    callback=options.zone,
    help="Windows follow its days, and times without a zone are in it. Such as Europe/Berlin.",
)
score = partial(
    click.option,
    "--score",
    "scores",
    metavar="COL [COL...]",
    multiple=True,
    help="The positive class's scores; or a column for each class, named for it; or a column of vectors.",
)
MANY_CLASSES = (
    click.option(
        "--top-k", metavar="K", type=click.IntRange(1), multiple=True, help="Also report top-k accuracy."
    ),
    click.option("--average-over", metavar="A B...", multiple=True, help="The only classes in the averages."),
    click.option("--micro", is_flag=True, help="Also report a multiclass model's micro averages."),
    click.option(
        "--ordinal", is_flag=True, help="The classes are in order: also report the weighted kappas."
    ),
)
confidence = click.option(
    "--confidence",
    metavar="COL",
    multiple=True,
    help="For two classes: the column of the confidence in each --prediction, which gives AUC and the rest.",
)
OUTPUTS = (
    score(),
    click.option(
        "--prediction",
        metavar="COL",
        multiple=True,
        help="The column of predicted labels, in place of --score.",
    ),
    confidence,
)
CLASSES = (
    click.option(
        "--classes", metavar="A B...", multiple=True, help="The classes, in the order of their scores."
    ),
    click.option(
        "--multilabel",
        is_flag=True,
        help="A row may have several labels: in a --label column each, or in one column of lists.",
    ),
    click.option("--label-separator", metavar="TEXT", help='Cells are sets of labels, parted by "|", say.'),
    click.option("--one-hot", is_flag=True, help="The --label columns make one label, with a 1 in its own."),
)
READING = (
    click.option(
        "--ignore-case",
        is_flag=True,
        help="Labels that differ in letter case are one, even if both are predicted.",
    ),
    click.option("--na", metavar="TEXT", multiple=True, help="This text also means missing. It may repeat."),
    click.option(
        "--encoding", metavar="NAME", help="That of text which is not UTF-8, UTF-16 or Windows-1252."
    ),
    click.option("--escape-char", metavar="CHAR", help="What escapes a quote in a CSV file. Spark's is \\."),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook, if several have the columns."),
    click.option(
        "--header/--no-header",
        default=None,
        help="Whether a row names the columns. Without one, they are named 1, 2 and so on.",
    ),
    click.option(
        "--quotes",
        type=click.Choice(["csv", "text"]),
        help="Whether quotes enclose values, as in CSV, or are text like any other.",
    ),
)
SLICES = (
    click.option(
        "--by",
        metavar="COL",
        multiple=True,
        help="Also report each value of this column. You can name several.",
    ),
    click.option(
        "--ranges",
        metavar="COL=EDGES",
        multiple=True,
        callback=options.ranges,
        help="Also report ranges of a numeric column, as in amount=10,100,1000.",
    ),
    click.option("--cross", is_flag=True, help="Also report each pair of those columns."),
)
PARTS = (
    *SLICES,
    click.option("--time", metavar="COL", help="The column of times, to report each --window too."),
    click.option(
        "--window", metavar="LENGTH", callback=options.window, help="Such as 15m, 1h, 1d, 1w, 1mo or 1y."
    ),
    timezone,
)
match_case = click.option(
    "--match-case", is_flag=True, help="Labels that differ in letter case are different labels."
)
SCORES = (
    click.option(
        "--pos-label",
        metavar="VALUE",
        help="The positive label, unless labels are 0/1, true/false or yes/no.",
    ),
    click.option(
        "--score-type",
        type=click.Choice(["probability", "logit", "raw"]),
        default="probability",
        show_default=True,
        help="With raw scores, only their order matters.",
    ),
    click.option(
        "--threshold",
        metavar="X[,X...]",
        callback=options.thresholds,
        help="Predict positive from this score up; with --multilabel, one for each label. "
        "[default: 0.5; 0 for logits]",
    ),
    click.option(
        "--beta", metavar="B", type=float, multiple=True, help="Also report this F score, such as F2."
    ),
    click.option(
        "--adaptive/--no-adaptive",
        default=True,
        help="Keep the order of the scores inside a crowded bin. It is on by default.",
    ),
    click.option("--max-bins", metavar="N", type=int, help="More bins give tighter bounds, in more memory."),
    click.option(
        "--at-fpr",
        metavar="RATE",
        type=float,
        multiple=True,
        help="Also report recall and partial AUC within this false positive rate.",
    ),
    click.option(
        "--at-top",
        metavar="SHARE",
        type=float,
        multiple=True,
        help="Also report lift in this share of the rows.",
    ),
    click.option(
        "--ignore-label", metavar="VALUE", multiple=True, help="Drop the rows with this label. It may repeat."
    ),
    click.option("--skip-missing", is_flag=True, help="Skip and count the rows with a missing value."),
    match_case,
)


def stacked(*all_options: Callable[..., Any]) -> Callable[[options.F], options.F]:
    def decorated(command: options.F) -> options.F:
        for option in reversed(all_options):
            command = option(command)
        return command

    return decorated


def with_labels(*own: Callable[..., Any]) -> Callable[[options.F], options.F]:
    """Those of `evaluate` and `compare`, with the command's own after --label."""
    return stacked(
        files,
        label(required=True),
        *own,
        weight,
        unit,
        query,
        options.cutoffs,
        *PARTS,
        *CLASSES,
        *MANY_CLASSES,
        *SCORES,
        *EXACT,
        *READING,
        options.allow_duplicates,
    )
