"""What the monitor's golden files hold. `python -m tests.golden.monitor` writes that of a new version."""

import json
import math
from pathlib import Path

import streameval as se
from streameval.monitoring.store import schema
from tests.golden.recipes import CHANCES, LABELS, NAMES, ROW, WEIGHTS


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


def result_of(monitor):
    tallies = {key: own for key, own in monitor.status().items() if isinstance(own, int)}
    return (
        monitor.between(None, None).compute().to_dict() | tallies | monitor.drift(20, 0, 20).to_dict("drift/")
    )


def recorded(path):
    found = json.loads(path.with_suffix(".json").read_text())
    return {key: math.nan if value is None else value for key, value in found.items()}


if __name__ == "__main__":
    target = Path(__file__).with_name("monitors") / f"v{len(schema.STEPS)}.db"
    target.parent.mkdir(exist_ok=True)
    with cook(target) as cooked:
        target.with_suffix(".json").write_text(se.Report(result_of(cooked)).to_json() + "\n")
