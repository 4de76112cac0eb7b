"""Random programs that write files, and run the command on them with valid and invalid flags."""

import contextlib
import csv
import html
import io
import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streameval.cli import main

from .data import CLASSES, DAY, NOW, Draw, Rows, make_rows, predicted_labels
from .recording import Recorder

# In these lists, flags that are parted by " | " are alternatives.
BINS = ["--exact | --max-bins 64 | --max-bins 512 --no-adaptive | --adaptive | --exact --max-memory 1MB"]
BINARY = [*BINS, "--threshold 0.3", "--at-fpr 0.1", "--at-top 0.2", "--beta 2"]
AVERAGES = ["--average-over cat emu", "--beta 0.5", "--micro", "--ordinal --classes cat dog emu"]
MULTICLASS = [*BINS, *AVERAGES, "--top-k 2", "--ignore-label pad"]
MULTILABEL = [*BINS, "--threshold 0.4 | --threshold 0.3,0.5,0.6", "--average-over cat emu", "--beta 2"]
SLICES = ["--by country | --by country device | --by country --by device --cross | --ranges amount=10,50"]
WINDOWS = [
    "--time time --window 1d | --time time --window 2d | --time time --window 1w --timezone Asia/Tokyo"
]
READING = ["--ignore-case | --match-case", "--allow-duplicates", "--na n/a --skip-missing"]
DECISIONS = [
    "--maximize f1 | --maximize mcc --max-fpr 0.2 | --cost fp=1,fn=10 | --min-precision 0.9",
    "--calibration | --calibration --min-recall 0.8",
]
CHECKS = ["--require count>=100 | --require {key}>0.7 | --require {key}<=0.9"]
FINDINGS = ["--fail-on-findings", "--key {key}"]
# Any command may get one of these, or one from the lists above, whether or not it fits.
STRAY = [
    "--header | --no-header | --quotes csv | --quotes text | --encoding latin-1 | --escape-char \\",
    "--sheet a | --na n/a | --skip-missing | --intervals | --id id | --confidence old_sure",
    "--label absent | --score absent | --by absent | --pos-label absent | --key absent | --require absent>1",
    "--window 1x | --timezone Mars | --max-bins 1 | --threshold x | --cost fp=1 | --ranges amount=5,1 | -k 0",
    "--cross | --worst 3 | --reference 2d | --title T | --multilabel | --one-hot | --max-memory 1MB | -k 3",
    "--score-type raw | --score-type logit | --query query | --unit user | --weight country | --time country",
    *BINARY,
    *MULTICLASS,
    *DECISIONS,
]


class Layout(NamedTuple):
    """A shape of file, and the flags that go with it."""

    task: str
    labels: str
    one_model: str
    two_models: str
    options: list[str]
    key: str
    has_scores: bool = True


EACH_CLASS = "--score old_cat old_dog old_emu"
EACH_MODEL = "--model old=old_cat,old_dog,old_emu --model new=new_cat,new_dog,new_emu"
LABEL_COLUMNS = "--label cat --label dog --label emu"
SCORES = ("--score old", "--score old new")
GUESSES = ("--prediction old_guess", "--prediction old_guess new_guess")
CONFIDENCES = (f"{GUESSES[0]} --confidence old_sure", f"{GUESSES[1]} --confidence old_sure new_sure")
LAYOUTS = [
    *[Layout("binary", "--label y", *SCORES, BINARY, "roc_auc")] * 4,
    Layout("binary", "--label name --pos-label dog", *SCORES, BINARY, "recall"),
    Layout("binary", "--label name --pos-label dog", *CONFIDENCES, BINARY, "roc_auc"),
    Layout("binary", "--label name --pos-label dog", *GUESSES, ["--beta 2"], "f1", has_scores=False),
    Layout("multiclass", "--label name", *GUESSES, AVERAGES, "accuracy", has_scores=False),
    Layout("multiclass", "--label name", EACH_CLASS, EACH_MODEL, MULTICLASS, "accuracy"),
    Layout("multiclass", "--label name --classes cat dog emu", *SCORES, MULTICLASS[:4], "f1_macro"),
    Layout("multiclass", f"--one-hot {LABEL_COLUMNS}", EACH_CLASS, EACH_MODEL, MULTICLASS[:4], "accuracy"),
    Layout("multilabel", f"--multilabel {LABEL_COLUMNS}", EACH_CLASS, EACH_MODEL, MULTILABEL, "f1_micro"),
    Layout("multilabel", "--label-separator + --label name", EACH_CLASS, EACH_MODEL, MULTILABEL, "f1_macro"),
    Layout("ranking", "--label y --query query", *SCORES, ["-k 3", "-k 1 -k 5"], "map", has_scores=False),
]


def make_table(draw: Draw, task: str, rows: Rows) -> dict[str, list]:
    """Return the columns that any layout of this task may name."""
    names, ids = np.array([*CLASSES, "fox"]), np.arange(len(rows.time))
    table = {name: getattr(rows, name) for name in ("weight", "country", "device", "user", "query", "time")}
    table |= {"id": ids, "amount": rows.query * 37 % 100, "label_time": rows.time + ids * 7919 % (2 * DAY)}
    if draw.chance(0.6):
        zone = draw.pick("UTC", "UTC", "naive")
        for name in ("time", "label_time"):
            table[name] = np.datetime_as_string(table[name].astype("datetime64[s]"), timezone=zone)
    if task == "multilabel":
        table["name"] = np.array(["+".join(names[:3][row == 1]) for row in rows.labels])
        table |= zip(CLASSES, rows.labels.T, strict=True)
    else:
        table |= {"y": rows.labels, "name": names[rows.labels]}
    if task == "multiclass":
        table |= {name: (table["name"] == name).astype(int) for name in CLASSES}
    elif task == "binary":
        table["y"] = draw.pick(rows.labels, rows.labels == 1, np.where(rows.labels, "yes", "no"))
    for model, scores in rows.scores.items():
        table |= {model: scores, f"{model}_guess": names[predicted_labels(scores)]}
        if scores.ndim == 2:
            table |= zip([f"{model}_{name}" for name in CLASSES], scores.T, strict=True)
        else:
            table[f"{model}_sure"] = np.maximum(scores, 1 - scores)
    return {name: column.tolist() for name, column in table.items()}


def write_table(path: Path, table: dict[str, list]) -> None:
    """Write a table in the format of the path's suffix."""
    records = zip(*table.values(), strict=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.table(table), path)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(dict(zip(table, row, strict=True))) + "\n" for row in records))
    else:
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([list(table), *records])
    os.utime(path, (NOW - DAY, NOW - DAY))  # The monitor treats a file that was just written as unfinished.


def visible_text(page: str) -> str:
    """Return the text of an HTML page, with each chart's description in place of its drawing."""
    page = re.sub(r"<(style|script)\b.*?</\1>", "", page, flags=re.DOTALL)
    page = re.sub(r'<svg\b[^>]*?\baria-label="([^"]*)".*?</svg>', "\n\\1\n", page, flags=re.DOTALL)
    page = re.sub(r"</(p|li|tr|div|h\d|figcaption|title)>", "\n", page)
    lines = html.unescape(re.sub(r"<[^>]*>", " ", page)).splitlines()
    return "\n".join(" ".join(line.split()) for line in lines if line.strip())


def invoke(arguments: list[str]) -> dict[str, Any]:
    """Run the command in this process, and return its exit status and all that it printed."""
    stdout, stderr = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    descriptors, status = {number: os.dup(number) for number in (1, 2)}, 0
    with (
        mock.patch("sys.argv", ["streameval", *arguments]),
        mock.patch.dict(os.environ, COLUMNS="80", STREAMEVAL_DEBUG=""),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
    ):
        try:
            main()
        except SystemExit as end:
            status = end.code or 0
        finally:
            for number, saved in descriptors.items():  # After a crash, the command points these at nothing.
                os.dup2(saved, number)
                os.close(saved)
    output = {"stdout": stdout.buffer.getvalue().decode(), "stderr": stderr.buffer.getvalue().decode()}
    if "--json" in arguments and output["stdout"]:
        output["stdout"] = json.loads(output["stdout"])
    if "--html" in arguments and Path("page.html").exists():
        output["html"] = visible_text(Path("page.html").read_text("utf-8"))
    return {"exit status": status, **output}


class Program:
    """A random table, and the commands to run on it."""

    def __init__(self, draw: Draw, recorder: Recorder, layouts: list[Layout]):
        self.draw, self.recorder, self.layout = draw, recorder, draw.choice(layouts)
        self.size = draw.pick(5, 60, 60, 240, 240, 1200 if self.layout.task == "binary" else 120)
        is_plain = not self.layout.has_scores or "--confidence" in self.layout.one_model
        score_type = "probability" if is_plain or draw.chance(0.8) else "logit"
        self.rows = make_rows(draw, self.layout.task, self.size, score_type)
        self.table = make_table(draw, self.layout.task, self.rows)
        self.suffix = draw.pick(".csv", ".csv", ".jsonl", ".parquet")
        self.settings = self.flags(0.2, self.layout.options)
        if score_type == "logit":
            self.settings += " --score-type logit"
        if draw.chance(0.2):
            self.spoil_table()
        self.decisions = DECISIONS if self.layout.has_scores else []
        recorder.description.append(f"{self.size} {self.layout.task} rows")

    def flags(self, probability: float, options: list[str]) -> str:
        """Return each option with this probability, as one of its alternatives."""
        chosen = [
            self.draw.choice(option.split(" | ")) for option in options if self.draw.chance(probability)
        ]
        return " ".join(chosen).format(key=self.layout.key)

    def spoil_table(self) -> None:
        """Put a missing or wrong value in one row's labels, scores or other columns."""
        draw, row = self.draw, self.draw.randrange(self.size)
        prefixes = draw.pick(("y", "name", "cat"), ("old",), ("old",), ("weight", "country", "time", "user"))
        value = None if self.suffix == ".parquet" else draw.pick(None, None, None, "n/a", "Dog", -7.5)
        for name, column in self.table.items():
            if name.startswith(prefixes):
                column[row] = value
        self.settings += " " + self.flags(0.7, ["--skip-missing | --skip-missing --na n/a"])

    def write(self, name: str, rows: slice = slice(None)) -> str:
        """Write some of the rows to a file or to a folder of two parts, and return its name."""
        table = {key: column[rows] for key, column in self.table.items()}
        if self.draw.chance(0.8):
            write_table(Path(name + self.suffix), table)
            return name + self.suffix
        Path(name).mkdir()
        for part in range(2):
            rows_of_part = {key: column[part::2] for key, column in table.items()}
            write_table(Path(name, f"part-{part}{self.suffix}"), rows_of_part)
        return name

    def run(self, *parts: str) -> None:
        arguments = " ".join(parts).split()
        self.recorder.description.append(" ".join(arguments))
        name = arguments[1] if arguments[0] == "monitor" else arguments[0]
        self.recorder.call(name, invoke, arguments)

    def report(self, *parts: str) -> None:
        """Run a command that reports, as text and as JSON, and now and then with a stray flag or a page."""
        stray = self.flags(0.15, [self.draw.choice(STRAY)])
        self.run(*parts, stray, self.flags(0.13, ["--html page.html | --html page.html --title Monday"]))
        self.recorder.call("json", invoke, " ".join([*parts, stray, "--json"]).split())

    def grouping(self, probability: float, *, findings: bool = False) -> str:
        """Return random flags for slices and windows, and for the search of findings among them."""
        if self.layout.task.startswith("multi"):  # Their groups are slow.
            probability /= 3
        slices, windows = self.flags(probability, SLICES), self.flags(probability, WINDOWS)
        if findings and windows and (self.size > 1000 or self.draw.chance(0.2)):
            windows += " " + self.draw.pick("--reference 2d", "--reference 2024-03-28..2024-03-30")
        searching = self.flags(0.3, FINDINGS) if findings and (slices or "--reference" in windows) else ""
        return f"{slices} {windows} {searching}"

    def evaluate(self) -> None:
        layout = self.layout
        extras = self.flags(0.2, ["--weight weight", "--intervals | --unit user", *self.decisions, *CHECKS])
        if layout.has_scores and layout.task != "multilabel":
            extras += " " + self.flags(0.2, ["--id id | --id id --worst 2"])
        model = f"{layout.labels} {layout.one_model} {self.settings} {self.flags(0.05, READING)}"
        self.report("evaluate", self.write("rows"), model, extras, self.grouping(0.35, findings=True))

    def compare(self) -> None:
        gate = "--require delta_{key}>0 | --require overall/delta_{key}>=-0.05 | --require count>100"
        extras = self.flags(0.25, ["--weight weight", "--unit user", "--key {key}", gate])
        models = f"{self.layout.labels} {self.layout.two_models} {self.settings}"
        self.report("compare", self.write("rows"), models, extras, self.grouping(0.15))

    def drift(self) -> None:
        layout, half = self.layout, self.size // 2
        files = self.write("reference", slice(half)), self.write("current", slice(half, None))
        model = layout.one_model
        if layout.labels != "--label y" or self.draw.chance(0.7):
            unsupported = r"--exact|--micro|--ordinal|--max-memory \S+|--top-k \S+|--average-over cat emu"
            model += f" {layout.labels} {re.sub(unsupported, '', self.settings)}"
        elif "logit" in self.settings:
            model += " --score-type logit"
        extras = self.flags(0.2, ["--weight weight", "--require psi<0.25"])
        self.report("drift", *files, model, extras, self.grouping(0.3))

    def merge(self) -> None:
        layout, half = self.layout, self.size // 12 * 6  # No query is cut in two.
        command, model = self.draw.pick(*[("evaluate", layout.one_model)] * 7, ("compare", layout.two_models))
        flags = f"{layout.labels} {model} {self.settings} {self.grouping(0.15)}"
        flags += " " + self.flags(0.1, ["--weight weight", "--unit user"])
        self.run(command, self.write("first", slice(half)), flags, "--save a.state")
        mismatch = self.flags(0.08, ["--beta 3"])
        self.run(command, self.write("second", slice(half, None)), flags, mismatch, "--save b.state")
        states = self.draw.pick(*["a.state b.state"] * 6, "b.state", "a.state a.state")
        extras = self.flags(0.15, [*self.decisions, *CHECKS, "--allow-duplicates", "--save all.state"])
        self.report("merge", states, extras, self.flags(0.05, [*FINDINGS, "--reference 2d", "--match-case"]))

    def trec(self) -> None:
        draw, rows = self.draw, self.rows
        lines = {"qrels": [f"q{rows.query[row]} 0 d{row} {grade}" for row, grade in enumerate(rows.labels)]}
        for model, scores in rows.scores.items():
            lines[model] = [
                f"q{rows.query[row]} Q0 d{row} 1 {score} {model}" for row, score in enumerate(scores)
            ]
        for name, all_lines in lines.items():
            kept = [line for line in all_lines if draw.chance(0.8)]
            if draw.chance(0.05):
                kept += draw.pick(kept[:1], ["q1 0"], ["# a comment"])
            Path(f"{name}.txt").write_text("\n".join(kept) + "\n")
        runs = draw.pick("old.txt", "old.txt --per-query", "old.txt new.txt", "old.txt new.txt --key mrr")
        self.report("trec qrels.txt", runs, self.flags(0.3, ["-k 3 | -k 1 -k 20", "--min-grade 2", *CHECKS]))

    def monitor(self) -> None:
        draw, layout = self.draw, self.layout
        options = ["--ttl 1d", "--keep 5d", "--timezone Europe/Berlin", "--intervals", "--weight weight"]
        if layout.labels == "--label y":
            options.append("--default-label 0")
        model = f"{layout.labels} {layout.one_model} {self.settings} --time time"
        step = draw.pick("--step 1d", "--step 1d", "--step 12h")
        self.run("monitor init m.db", model, step, self.flags(0.3, SLICES), self.flags(0.15, options))
        can_join = layout.has_scores and layout.task != "multilabel" and draw.chance(0.6)
        for number, rows in enumerate([slice(self.size // 12 * 6), slice(None)]):  # The second overlaps.
            files = self.write(f"rows{number}", rows)
            if can_join:
                files = f"--predictions {files} --id id --label-time label_time --labels "
                files += self.write(f"labels{number}", slice(rows.start, rows.stop, draw.pick(1, 2)))
            settling = self.flags(0.4, ["--no-settle | --settle-after 10d | --complete"])
            self.run("monitor ingest m.db", files, settling, self.flags(0.05, [draw.choice(STRAY)]))
        span = self.flags(0.2, ["--window 2d", "--from 2024-03-30", "--to 2024-04-03", "--save all.state"])
        checks = self.flags(0.15, [*self.decisions, *CHECKS, *FINDINGS])
        reference = self.flags(0.9 if self.size > 1000 else 0.1, ["--reference 2d"])
        self.report("monitor report m.db", span, reference, checks)


def run(draw: Draw, recorder: Recorder) -> None:
    """Run one command program."""
    command = draw.pick(*["evaluate"] * 4, "compare", "drift", "merge", "trec", "monitor")
    layouts = LAYOUTS
    if command == "trec":
        layouts = [layout for layout in LAYOUTS if layout.task == "ranking"]
    elif command == "drift":
        layouts = [layout for layout in LAYOUTS if layout.has_scores]
    getattr(Program(draw, recorder, layouts), command)()
