"""`Options` declares every option once, both as a flag of the command and as a keyword of `evaluate`.

The command's parser, its help, the keywords and the wording of messages are all made from these fields. A
new option is a new field here, and the code that acts on it.
"""

import difflib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from streameval._flags import about_options
from streameval._types import ScoreType
from streameval.errors import InputError
from streameval.evaluation import option_values as values
from streameval.registry.kinds import KINDS
from streameval.slicing.grid import WEEKDAYS

# The headings of --help, in order.
SECTIONS = (
    *("Columns", "Classes and labels", "Metrics", "Decisions", "Precision and memory", "Slices and time"),
    *("Reading files", "Findings and checks", "Output", "Other options"),
)

# Which commands take an option. The monitor's are `init`, `configure`, `ingest`, `report`, `serve`, `delete`,
# `compact`, `check`, `status`, `incidents`, `acknowledge`, `rows`, and `versions` for its `compare`.
_LABELLED = "evaluate compare init"
_SCORED = f"{_LABELLED} drift"
_CONFIGURABLE = f"{_SCORED} configure"
_READING = f"{_SCORED} ingest"
_SINGLE_MODEL = "evaluate merge report"
_PRINTING = "evaluate compare drift merge trec report versions"


class OptionError(InputError):
    """The options do not fit together. The command shows its usage with such an error."""


def misuse(message: str, verbatim: str = "") -> OptionError:
    """Return an error in which Python callers see flags as keywords. `verbatim` is appended unchanged."""
    return OptionError(about_options(message) + verbatim)


def invalid(flag: str, problem: str) -> OptionError:
    """Return an error about the value of one option."""
    return misuse(f"Invalid value for {flag}: ", problem)


# What the evaluators and other libraries call some options.
_OTHER_NAMES = {
    "y_true": "label",
    "y_score": "score",
    "y_pred": "prediction",
    "sample_weight": "weight",
    "query_id": "query",
    "target": "label",
    "group_by": "by",
    "missing": "skip_missing",
}


class Option(NamedTuple):
    """How one option is given and checked.

    Attributes:
        commands: The commands that take it.
        metavar: What stands for its value in the help. An on-off option has none.
        convert: Checks a value, and returns it in the form that `Options` holds.
        repeat: "flag" if the flag may be repeated, and "words" if one flag may also have several words.
        is_setting: Whether it is passed to the evaluator's constructor under its own name.
        flag: Its flag, if that is not its name with dashes.
    """

    commands: frozenset[str]
    help: str
    section: str
    metavar: str | None = None
    convert: Callable[[Any], Any] = values.on_off
    repeat: Literal["flag", "words"] | None = None
    is_setting: bool = False
    flag: str | None = None


def _option(
    commands: str,
    help: str,
    metavar: str | None = None,
    convert: Callable[[Any], Any] = values.text,
    *,
    section: str,
    default: Any = ...,
    split: Callable[[Any], list[Any]] = values.entries,
    **details: Any,
) -> Any:
    """Declare a field of `Options`. An on-off option is False by default, and any other is None.

    An option whose default is `()` takes several values. `split` parts them, and `convert` checks each.
    """

    def convert_each(value: Any) -> tuple[Any, ...]:
        return tuple(map(convert, split(value)))

    if default is ...:
        default = False if metavar is None else None
    converter = values.on_off if metavar is None else convert
    if default == ():
        converter = convert_each
        details.setdefault("repeat", "flag")
    option = Option(frozenset(commands.split()), help, section, metavar, converter, **details)
    return field(default=default, metadata={"option": option})


_column = partial(_option, section="Columns", metavar="COL", convert=values.column_name)
_columns = partial(
    _option,
    section="Columns",
    metavar="COL [COL...]",
    convert=values.column_or_index,
    default=(),
    repeat="words",
)
_labels = partial(_option, section="Classes and labels")
_metric = partial(_option, section="Metrics", is_setting=True)
_decision = partial(_option, _SINGLE_MODEL, section="Decisions")
_precision = partial(_option, section="Precision and memory", is_setting=True)
_grouping = partial(_option, section="Slices and time")
_reading = partial(_option, section="Reading files")
_checking = partial(_option, section="Findings and checks")
_output = partial(_option, section="Output")
_other = partial(_option, section="Other options")


@dataclass(frozen=True)
class Options:
    """The value of every option. One that a command does not take keeps its default."""

    id: str | None = _column(
        "evaluate compare init ingest",
        "The column that names each row: to list the most confident mistakes, "
        "or with --labels or in a monitor to join a prediction with its label.",
    )
    label: tuple[str, ...] = _columns(
        _READING, "The column of true labels. Name several with --multilabel or --one-hot."
    )
    score: tuple[str, ...] = _columns(
        _READING,
        "The positive class's scores; or a column for each class, named for it; or a column of vectors. "
        "In compare, a column for each model, with the baseline first.",
    )
    prediction: tuple[str, ...] = _columns(
        _READING, "The column of predicted labels, in place of --score. In compare, one for each model."
    )
    confidence: tuple[str, ...] = _columns(
        _READING,
        "For two classes: the column of the confidence in each --prediction, which gives AUC and the rest.",
    )
    value: tuple[str, ...] = _columns(
        f"{_LABELLED} ingest",
        "A column with a score for each example, such as a judge's rating, to average. "
        "In compare, one for each model.",
    )
    model: tuple[tuple[str, tuple[str, ...]], ...] | None = _column(
        "compare",
        "A model's name, and its column or one for each class. Repeat it for each.",
        metavar="NAME=COL,COL...",
        convert=values.named_models,
        repeat="flag",
    )
    weight: str | None = _column(_READING, "The column of sample weights.")
    unit: str | None = _column(
        f"{_LABELLED} ingest", "For intervals: the column whose rows belong together, such as a user."
    )
    query: str | None = _column(f"{_LABELLED} ingest", "The column of query ids, to evaluate a ranking.")
    label_id: str | None = _column(
        "evaluate compare", "The id column of the --labels files, if its name is not that of --id."
    )
    label_time: str | None = _column("init ingest", "The column of the times at which labels became known.")

    pos_label: str | None = _labels(
        _SCORED, "The positive label, unless labels are 0/1, true/false or yes/no.", "VALUE", is_setting=True
    )
    classes: tuple[str, ...] = _labels(
        _SCORED,
        "The classes, in the order of their scores.",
        "A B...",
        default=(),
        repeat="words",
        is_setting=True,
    )
    multilabel: bool = _labels(
        _SCORED, "A row may have several labels: in a --label column each, or in one column of lists."
    )
    label_separator: str | None = _labels(_SCORED, 'Cells are sets of labels, parted by "|", say.', "TEXT")
    one_hot: bool = _labels(_SCORED, "The --label columns make one label, with a 1 in its own.")
    ignore_label: tuple[str, ...] = _labels(
        _SCORED, "Drop the rows with this label. It may repeat.", "VALUE", default=(), is_setting=True
    )
    match_case: bool = _labels(f"{_SCORED} merge", "Labels that differ in letter case are different labels.")
    ignore_case: bool = _labels(
        _READING, "Labels that differ in letter case are one, even if both are predicted."
    )

    score_type: ScoreType = _metric(
        _SCORED,
        "With raw scores, only their order matters. [default: probability]",
        "[probability|logit|raw]",
        values.one_of("probability", "logit", "raw"),
        default="probability",
    )
    threshold: Any = _metric(
        _CONFIGURABLE,
        "Predict positive from this score up; with --multilabel, one for each label. "
        "[default: 0.5; 0 for logits]",
        "X[,X...]",
        values.thresholds,
    )
    top_k: tuple[int, ...] = _metric(
        f"{_LABELLED} configure", "Also report top-k accuracy.", "K", values.whole_number(1), default=()
    )
    at_fpr: tuple[float, ...] = _metric(
        _CONFIGURABLE,
        "Also report recall and partial AUC within this false positive rate.",
        "RATE",
        values.number,
        default=(),
    )
    at_top: tuple[float, ...] = _metric(
        _CONFIGURABLE, "Also report lift in this share of the rows.", "SHARE", values.number, default=()
    )
    beta: tuple[float, ...] = _metric(
        _CONFIGURABLE, "Also report this F score, such as F2.", "B", values.number, default=()
    )
    average_over: tuple[str, ...] = _metric(
        _LABELLED, "The only classes in the averages.", "A B...", default=(), repeat="words"
    )
    micro: bool = _metric(_LABELLED, "Also report a multiclass model's micro averages.")
    ordinal: bool = _metric(_LABELLED, "The classes are in order: also report the weighted kappas.")
    quantile: tuple[float, ...] = _metric(
        _LABELLED,
        "With --regression, also report the pinball loss at this quantile.",
        "Q",
        values.number,
        default=(),
    )
    lower_is_better: bool = _metric(_LABELLED, "A lower --value is better, as with a latency or a cost.")
    scheme: str | None = _metric(
        _LABELLED, "With --entities, count only entities that are valid in IOB2 or IOBES, say.", "NAME"
    )
    k: tuple[int, ...] = _metric(
        f"{_LABELLED} trec",
        "A ranking cut-off. Repeat it for more.",
        "K",
        values.whole_number(1),
        default=(),
        flag="-k",
    )
    min_grade: float = _metric(
        "trec", "The lowest relevant grade. [default: 1]", "GRADE", values.number, default=1.0
    )
    intervals: bool = _option(
        "evaluate init configure", "Give each metric a 95% interval, for sampling noise.", section="Metrics"
    )

    maximize: str | None = _decision("Find the threshold with the highest f1, f2 or mcc, say.", "KEY")
    cost: dict[str, float] | None = _decision("Find the cheapest threshold.", "fp=1,fn=10", values.costs)
    min_precision: float | None = _decision("A limit. Alone, it maximizes recall.", "RATE", values.number)
    max_fpr: float | None = _decision("A limit. Alone, it maximizes recall.", "RATE", values.number)
    min_recall: float | None = _decision("A limit. Alone, it maximizes precision.", "RATE", values.number)
    calibration: bool = _decision("Also report calibration, in bins of equal size.")
    worst: int | None = _option(
        "evaluate rows",
        "With --id, list so many mistakes for each label. [default: 10; in a monitor, 20 rows in all]",
        "K",
        values.whole_number(1, 10_000),
        section="Decisions",
    )

    exact: bool = _precision(_LABELLED, "Keep every score, for exact AUC, AP and KS.")
    adaptive: bool = _precision(
        _SCORED, "Keep the order of the scores inside a crowded bin. It is on by default.", default=True
    )
    max_bins: int | None = _precision(
        _CONFIGURABLE, "More bins give tighter bounds, in more memory.", "N", values.whole_number(0)
    )
    max_memory: float | str | None = _precision(
        _LABELLED, "With --exact, put scores beyond 512MB, say, on disk.", "SIZE", values.memory_size
    )

    by: tuple[str, ...] = _grouping(
        _CONFIGURABLE,
        "Also report each value of this column. You can name several.",
        "COL",
        values.column_name,
        default=(),
        repeat="words",
    )
    ranges: Mapping[str, list[float]] | None = _grouping(
        _SCORED,
        "Also report ranges of a numeric column, as in amount=10,100,1000.",
        "COL=EDGES",
        values.ranges,
        repeat="flag",
    )
    slice: tuple[str, ...] = _grouping(
        "rows", "Only the rows with this value, as in country=DE. It may repeat.", "COL=VALUE", default=()
    )
    cross: bool = _grouping(_CONFIGURABLE, "Also report each pair of those columns.")
    time: str | None = _grouping(
        _READING,
        "The column of the predictions' times, to report each --window too.",
        "COL",
        values.column_name,
    )
    window: float | str | None = _grouping(
        "evaluate compare drift report serve check",
        "Such as 15m, 1h, 1d, 1w, 1mo or 1y. In a monitor, a multiple of its step, and by default 1d.",
        "LENGTH",
        values.window_length,
    )
    timezone: str | None = _grouping(
        _SCORED,
        "Windows follow its days, and times without a zone are in it. Such as Europe/Berlin.",
        "ZONE",
        values.time_zone,
    )
    week_start: str | None = _grouping(
        "evaluate compare drift",
        "Windows of whole weeks begin on this day. The default is monday.",
        "DAY",
        values.one_of(*WEEKDAYS),
    )
    start: str | None = _grouping(
        "report delete versions rows", "The first date or time. [default: the oldest]", "TIME", flag="--from"
    )
    end: str | None = _grouping(
        "report delete versions rows",
        "The end, which is excluded. [default: after the newest]",
        "TIME",
        flag="--to",
    )
    step: float | str = _grouping(
        "init",
        "A pane's length, which is the shortest window. [default: 1h]",
        "LENGTH",
        values.window_length,
        default=3600.0,
    )
    keep: float | str | None = _grouping(
        "init configure", "Evict older panes. [default: none]", "LENGTH", values.window_length
    )
    max_slices: int | None = _grouping(
        "init configure", "The limit on a monitor's slices. [default: 10000]", "N", values.whole_number(1)
    )

    predictions: tuple[Path, ...] = _reading("ingest", "Files of scores.", "PATH", values.path, default=())
    labels: tuple[Any, ...] = _reading(
        "evaluate compare ingest",
        "Files of labels, which are joined with the predictions by --id.",
        "PATH",
        values.table,
        default=(),
        split=values.tables,
    )
    skip_missing: bool = _reading(_SCORED, "Skip and count the rows with a missing value.", is_setting=True)
    missing_is_wrong: bool = _reading(
        _LABELLED, "Count a row with no predicted label as an error, and report coverage.", is_setting=True
    )
    na: tuple[str, ...] = _reading(
        _READING, "This text also means missing. It may repeat.", "TEXT", default=()
    )
    encoding: str | None = _reading(
        _READING, "The encoding of text that is not UTF-8, UTF-16 or Windows-1252.", "NAME"
    )
    escape_char: str | None = _reading(_READING, "What escapes a quote in a CSV file. Spark's is \\.", "CHAR")
    sheet: str | None = _reading(_READING, "The sheet of a workbook, if several have the columns.", "NAME")
    header: bool | None = _reading(
        _READING, "Whether a row names the columns. Without one, they are named 1, 2 and so on.", default=None
    )
    quotes: str | None = _reading(
        _READING,
        "Whether quotes enclose values, as in CSV, or are text like any other.",
        "[csv|text]",
        values.one_of("csv", "text"),
    )
    allow_duplicates: bool = _reading(
        "evaluate compare drift merge", "Count files that seem to be copies of one another."
    )
    complete: bool = _reading("ingest", "No file is still being written, so a last line needs no line end.")
    on_conflict: str = _reading(
        "ingest",
        "Refuse rows that differ from stored ones, count them instead, or set them apart. [default: raise]",
        "[raise|replace|keep]",
        values.one_of("raise", "replace", "keep"),
        default="raise",
    )
    append: bool = _reading("ingest", "The rows are new, though they match an earlier file or were deleted.")

    key: str | None = _checking(
        f"{_SINGLE_MODEL} compare trec serve check versions",
        "The metric to test for findings, or to compare models on first. [default: the main one]",
        "KEY",
    )
    reference: Any = _checking(
        f"{_SINGLE_MODEL} serve check",
        "Find what got worse since the first 7d, say, or since 2026-03-01..2026-03-08 (end excluded).",
        "SPAN",
        values.time_span,
    )
    alpha: float | None = _checking(
        f"{_SINGLE_MODEL} serve check",
        "The chance of a false finding. [default: 0.01 with --reference, and otherwise 0.05]",
        "RATE",
        values.number,
    )
    min_effect: float | None = _checking(
        f"{_SINGLE_MODEL} serve check",
        "A smaller change is no finding. [default: 0.01 for ROC AUC, and otherwise 0]",
        "SIZE",
        values.number,
    )
    fail_on_findings: bool = _checking(_SINGLE_MODEL, "Fail, with exit status 1, if there is a finding.")
    require: tuple[str, ...] = _checking(
        _PRINTING,
        'Fail, with exit status 1, unless this holds, as in "roc_auc>=0.9" or "delta_roc_auc>0". '
        "Repeat it for more.",
        "TEST",
        default=(),
    )
    baseline: Any = _checking(
        "evaluate merge",
        'Compare with a state that --save wrote, so that you can require "delta_roc_auc>=-0.01", say.',
        "STATE",
        values.state,
    )

    notify: tuple[str, ...] = _checking(
        "serve check",
        "Send a message to this Apprise URL when an incident opens or resolves. It may repeat. "
        "To keep a secret off the command line, put the URLs in STREAMEVAL_NOTIFY, parted by spaces.",
        "URL",
        default=(),
    )
    link: str | None = _checking("serve check", "The dashboard's address, for the link in a message.", "URL")

    json: bool = _output(f"{_PRINTING} check status incidents acknowledge rows", "Print the results as JSON.")
    html: Path | None = _output(_PRINTING, "Also write a report, with figures.", "OUT", values.output_path)
    markdown: Path | None = _output(
        _PRINTING, "Also write the verdict and the tables, for a pull request.", "OUT", values.output_path
    )
    title: str | None = _output(f"{_PRINTING} serve", "The heading of the page.", "TEXT")
    save: Path | None = _output(
        f"{_SINGLE_MODEL} compare versions",
        "Also save the state, to merge or load later.",
        "STATE",
        values.output_path,
    )
    metrics: tuple[str, ...] = _output(
        "serve",
        "The keys that /metrics has for each slice, besides the main one.",
        "KEY [KEY...]",
        default=(),
        repeat="words",
    )
    per_query: bool = _output("trec", "Also print each query's own metrics.")

    ttl: float | None = _other(
        "init configure",
        "Count a label only if it is dated within this of its prediction's pane. [default: no limit]",
        "LENGTH",
        values.duration,
    )
    default_label: str | None = _other("init configure", "The label of a prediction that gets none.", "VALUE")
    unset: tuple[str, ...] = _other(
        "configure",
        "Give a setting, such as ttl or by, its default again. It may repeat.",
        "NAME",
        default=(),
    )
    model_version: str | None = _other(
        "ingest report delete status rows",
        "The version of the model. By default ingest takes default, delete all, and the others the first.",
        "NAME",
    )
    ids: tuple[str, ...] = _other(
        "delete", "Delete the predictions and labels with these ids.", "A B...", default=(), repeat="words"
    )
    source: str | None = _other(
        "delete", "Delete what this file, or this source of a state, brought.", "NAME"
    )
    all: bool = _other("incidents", "Also list the incidents that have resolved.")
    before: str | None = _other("compact", "Fold the panes that ended by this date or time.", "TIME")
    no_settle: bool = _other("ingest check", "Leave the new panes provisional, and the cache as it is.")
    settle_after: float | None = _other(
        "ingest serve check",
        "Settle the panes that ended so long ago, whether or not labels have come.",
        "AGE",
        values.duration,
    )
    host: str = _other(
        "serve", "The address to listen on. [default: 127.0.0.1]", "ADDRESS", default="127.0.0.1"
    )
    port: int = _other(
        "serve", "0 picks a free one. [default: 8000]", "PORT", values.whole_number(0, 65_535), default=8000
    )
    no_token: bool = _other("serve", "Let anyone on this machine read and write. Loopback only.")

    kind: str | None = None  # The registered kind of model whose flag was given, if any.

    @classmethod
    def parse(cls, command: str, given: Mapping[str, Any]) -> "Options":
        """Check the values given to a command, by name. None stands for an option that was not given."""
        declared, parsed = options_of(command), {}
        for name, value in given.items():
            if name not in declared:
                advice = f"help(streameval.{command}) lists them."
                if close := difflib.get_close_matches(_OTHER_NAMES.get(name, name), declared, cutoff=0.75):
                    advice = f"Did you mean {' or '.join(close)}?"
                raise TypeError(f"{command}() has no keyword {name!r}.\n{advice}")
            try:
                if value is not None:
                    parsed[name] = declared[name].convert(value)
            except values.BadValueError as error:
                raise invalid(flag_of(name), str(error)) from None
        kinds = [name for name, kind in KINDS.items() if kind.flag_help and parsed.pop(name, False)]
        if len(kinds) > 1:
            raise misuse(f"Pass either {flag_of(kinds[0])} or {flag_of(kinds[1])}.")
        return cls(**parsed, kind=kinds[0] if kinds else None)

    def is_given(self, name: str) -> bool:
        """Return whether an option has a value other than its default."""
        value, default = getattr(self, name), getattr(Options, name)
        return value is not None if default is None else bool(value != default)

    @property
    def slice_columns(self) -> list[str]:
        """The columns of `by` and of `ranges`."""
        return list(dict.fromkeys([*self.by, *(self.ranges or ())]))


OPTIONS: dict[str, Option] = {
    field.name: field.metadata["option"] for field in fields(Options) if field.metadata
}


def options_of(command: str) -> dict[str, Option]:
    """Return the options that a command takes, including the flags of registered kinds of model."""
    of_kinds = {
        name: Option(frozenset(_LABELLED.split()), kind.flag_help, "Metrics")
        for name, kind in KINDS.items()
        if kind.flag_help
    }
    return {name: option for name, option in (OPTIONS | of_kinds).items() if command in option.commands}


def flag_of(name: str) -> str:
    """Return an option's flag, such as --max-bins for `max_bins`."""
    declared = OPTIONS[name].flag if name in OPTIONS else None
    return declared or f"--{name.replace('_', '-')}"
