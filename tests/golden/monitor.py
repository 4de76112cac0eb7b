"""What the monitor's golden files hold.

To write those of a release, run this file with that release installed, as in `python monitor.py v2`.
"""

import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import streameval as se
from tests.golden.recipes import CHANCES, LABELS, NAMES, ROW, WEIGHTS

FOLDER = Path(__file__).with_name("monitors")
COLUMNS = "--label", "y", "--score", "p", "--time", "ts", "--complete"


def add_whole_rows(monitor):
    (panes := monitor.template).update(
        NAMES[LABELS], CHANCES, time=ROW // 2, by={"a": 1, "b": NAMES[ROW % 2]}
    )
    monitor.add(panes, source="first")


def cook(path):
    """It has settled, open and whole rows, unlabelled scores, early labels and a pinned reference."""
    template = se.BinaryEvaluator(pos_label="späm", max_bins=16)
    monitor = se.Monitor.create(path, template, by=["a", "b"], cross=True, step=20, ttl=20, keep=200)
    by = {"a": ROW % 2, "b": NAMES[ROW % 3]}
    monitor.add_predictions(ROW, CHANCES, time=ROW, by=by, sample_weight=WEIGHTS)
    monitor.add_labels(ROW[5:50], NAMES[LABELS][5:50], time=ROW[5:50] + 9)
    monitor.add_labels([55, 99], ["ham", "späm"])
    add_whole_rows(monitor)
    monitor.settle()
    monitor.drift(20)
    return monitor


def go_on(monitor):
    add_whole_rows(monitor)
    monitor.add_predictions([99, 100], [0.5, 0.6], time=900, by={"a": 5, "b": None})
    monitor.add_labels(ROW[50:], NAMES[LABELS][50:], time=70)
    monitor.add_labels(100, "ham", time=901)
    monitor.settle()


def counts_of(monitor):
    return {key: count for key, count in monitor.status().items() if isinstance(count, int)}


def result_of(monitor):
    drift = monitor.drift(20, 0, 20).to_dict("drift/")
    return monitor.between(None, None).compute().to_dict() | counts_of(monitor) | drift


def class_rows():
    """Return the numbers, labels, scores and times of rows with three classes, 20 in each pane."""
    row = np.arange(200)
    labels = row * 7 % 11 % 3
    scores = (row[:, None] * [3, 5, 7]) % 13 + 1.0 + 6 * np.eye(3)[labels]
    return row, labels, scores / scores.sum(axis=1, keepdims=True), row


def cook_classes(path):
    """It has many classes, units, a default label, undated corrections, and evicted panes."""
    template = se.Resampled(se.MulticlassEvaluator(3, max_bins=64), groups=8)
    monitor = se.Monitor.create(path, template, step=20, ttl=40, keep=100, default_label=2)
    row, labels, scores, times = class_rows()
    monitor.add_predictions(row, scores, time=times, unit=row // 3)
    sent = (labels != 2) & (row < 190)
    monitor.add_labels(row[sent], labels[sent], time=times[sent] + 5)
    monitor.add_labels([195, 195, 195], [1, 2, 0])  # The first of these won.
    monitor.settle()
    return monitor


def classes_result_of(monitor):
    report = monitor.between(None, None).compute().overall
    ends = {f"{key}/{end}": ends[end] for key, ends in report.intervals.items() for end in (0, 1)}
    return report.to_dict() | ends | counts_of(monitor)


def log_rows(log, count):
    """Return the first rows of one of several logs. The model's scores are inverted from the time 200 on."""
    row = np.arange(count)
    chance = (row * (37 + 2 * log) + log) % 101 / 101
    labels = (chance + row * 29 % 53 / 106 > 0.75) * 1
    times = 100 * log + row // 2
    scores = np.round(0.01 + 0.98 * np.where(times < 200, chance, 1 - chance), 2)
    return {"id": 1000 * log + row, "y": labels, "p": scores, "ts": times, "g": np.array(["a", "b"])[row % 2]}


def write_log(path, log, count):
    columns = log_rows(log, count)
    lines = [columns, *zip(*(values.tolist() for values in columns.values()), strict=True)]
    Path(path).write_bytes("".join(",".join(map(str, line)) + "\n" for line in lines).encode())
    return path


def cook_files(path):
    """It has read logs 0 and 1 without ids, and log 2 by id, 200 rows of each."""
    monitor = se.Monitor.create(path, se.BinaryEvaluator(), by=["g"], step=50, ttl=20)
    with tempfile.TemporaryDirectory() as folder:
        for log in range(3):
            write_log(Path(folder) / f"{log}.csv", log, 200)
            command = [sys.executable, "-m", "streameval", "monitor", "ingest", Path(path).absolute()]
            flags = ["--id", "id"] if log == 2 else []
            subprocess.run([*command, f"{log}.csv", *COLUMNS, *flags], cwd=folder, check=True)
    monitor.changes(50, 100)
    return monitor


def files_result_of(monitor):
    findings = {
        f"finding/{finding.column}/{finding.value}/{finding.start}": 1 for finding in monitor.changes(50, 100)
    }
    drift = monitor.drift(100).to_dict("drift/")
    return monitor.between(None, None).compute().to_dict() | counts_of(monitor) | findings | drift


# By the end of a golden file's name, what makes it and what reads it.
RECIPES = {
    "": (cook, result_of),
    "-classes": (cook_classes, classes_result_of),
    "-files": (cook_files, files_result_of),
}


def recorded(path):
    found = json.loads(path.with_suffix(".json").read_text())
    return {key: math.nan if value is None else value for key, value in found.items()}


if __name__ == "__main__":
    for suffix, (make, read) in RECIPES.items():
        if not (target := FOLDER / f"{sys.argv[1]}{suffix}.db").exists():
            with make(target) as cooked:
                target.with_suffix(".json").write_text(se.Report(read(cooked)).to_json() + "\n")
