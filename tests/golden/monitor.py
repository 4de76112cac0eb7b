"""What the monitor's golden files hold.

`python -m tests.golden.monitor` writes those of the current version of the database. It needs PostgreSQL.
"""

import gzip
import json
import math
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

import streameval as se
from streameval.monitoring.store import schema
from tests import postgres
from tests.golden.recipes import CHANCES, LABELS, NAMES, ROW, WEIGHTS

FOLDER = Path(__file__).with_name("monitors")
COLUMNS = "--label", "y", "--score", "p", "--time", "ts", "--complete"
DAY, MONDAY = 86_400, 1_735_513_200  # Midnight in Berlin, on 30 December 2024.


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
    with closing(sqlite3.connect(path)) as connection:  # So that the file does not name a temporary folder.
        connection.executescript(f"UPDATE sources SET name = replace(name, '{folder}', '/logs'); VACUUM")
    monitor.changes(50, 100)
    return monitor


def files_result_of(monitor):
    findings = {
        f"finding/{finding.column}/{finding.value}/{finding.start}": 1 for finding in monitor.changes(50, 100)
    }
    drift = monitor.drift(100).to_dict("drift/")
    return monitor.between(None, None).compute().to_dict() | counts_of(monitor) | findings | drift


def add_prices(monitor, day):
    """Add a day's prices from two versions of a model, and check. One version is off on days 8 and 9."""
    row = np.arange(64)
    ids, times, shops = 100 * day + row, MONDAY + day * DAY + 1300 * row, NAMES[row % 2]
    prices = 20 + row * 7 % 23 / 4
    for version, stride in (("old", 5), ("new", 11)):
        is_off = version == "new" and day in (8, 9)
        errors = ((row * stride + day) % 17 - 8) / (2 if is_off else 16)
        monitor.add_predictions(ids, prices + errors, time=times, by={"shop": shops}, model_version=version)
    monitor.add_labels(ids, prices, time=times + 60)
    return monitor.check(at=MONDAY + (day + 1) * DAY + 3600)


def cook_incidents(path):
    """It has a regression's two versions, a time zone, a corrected label and an acknowledged incident."""
    monitor = se.Monitor.create(
        path, se.RegressionEvaluator(), by=["shop"], step="1d", timezone="Europe/Berlin"
    )
    for day in range(10):
        add_prices(monitor, day)
    monitor.add_labels(3, 21.5, time=MONDAY + DAY)
    monitor.acknowledge(1)
    return monitor


def incidents_result_of(monitor):
    result = counts_of(monitor)
    for version in monitor.model_versions:
        result |= monitor.between(None, None, model_version=version).compute().to_dict(f"{version}/")
    for incident in monitor.incidents():
        name = f"incident/{incident.id}/{incident.kind}/{incident.model_version}/{incident.key}"
        result |= {f"{name}/observed": incident.observed, f"{name}/expected": incident.expected}
        for event in ("start", "opened", "acknowledged", "resolved"):
            if (moment := getattr(incident, event)) is not None:
                result[f"{name}/{event}"] = moment.timestamp()
    return result


# By the end of a golden file's name: what makes it, what reads it, and the first version that had it.
RECIPES = {
    "": (cook, result_of, 1),
    "-classes": (cook_classes, classes_result_of, 1),
    "-files": (cook_files, files_result_of, 1),
    "-incidents": (cook_incidents, incidents_result_of, 2),
}


def recorded(path):
    found = json.loads(path.with_suffix(".json").read_text())
    return {key: math.nan if value is None else value for key, value in found.items()}


def write_dump(source, target):
    """Write the SQL that makes a PostgreSQL copy of a monitor, in whichever schema is first on the path."""
    with postgres.running_server() as server, se.Monitor(source) as monitor:
        monitor.copy(server.url)
        flags = ["--no-owner", "--no-privileges", "--rows-per-insert=500"]
        sql = subprocess.check_output([postgres.programs() / "pg_dump", *flags, server.url], text=True)
    lines = (
        line for line in sql.splitlines() if not line.startswith(("--", "\\", "SET ", "SELECT pg_catalog"))
    )
    target.write_bytes(gzip.compress("\n".join(lines).replace("public.", "").encode(), mtime=0))


if __name__ == "__main__":
    for suffix, (make, read, _) in RECIPES.items():
        if not (target := FOLDER / f"v{schema.VERSION}{suffix}.db").exists():
            with make(target) as cooked:
                target.with_suffix(".json").write_text(se.Report(read(cooked)).to_json() + "\n")
            write_dump(target, target.with_suffix(".sql.gz"))
