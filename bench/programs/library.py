"""Random programs that build an accumulator, feed it in shards and batches, and read all that it offers."""

import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from prometheus_client import CollectorRegistry, generate_latest

import streameval as se
from streameval.integrations.prometheus import Collector

from .data import CLASSES, DAY, START, Draw, make_rows, predicted_labels
from .kinds import DAYS, KINDS, SETTINGS, WINDOWS, WithYouden
from .recording import Recorder

LARGE_SIZE = 200_000
# How often a program has the rows and the wrappers that `changes` and `weak_slices` need.
FINDINGS_SHARES = {se.BinaryEvaluator: 0.25, se.ConfusionMatrix: 0.1, se.RankingEvaluator: 0.1}


def map_arrays(function: Callable, columns: dict) -> dict:
    """Apply a function to each array of a batch, including those in its dicts of slices and of models."""
    return {
        name: map_arrays(function, column) if isinstance(column, dict) else function(column)
        for name, column in columns.items()
    }


def call_with_batch(method: Callable, batch: dict) -> Any:
    """Call `update` or `step` as users do, with the labels and the predictions by position."""
    keywords = dict(batch)
    arguments = [keywords.pop(name) for name in ("y_true", "y_score") if name in batch]
    return method(*arguments, **keywords)


def as_series(column: np.ndarray) -> Any:
    return pd.Series(column) if column.ndim == 1 else column


def save_and_load(accumulator: se.Accumulator, way: str) -> se.Accumulator:
    if way == "file":
        accumulator.save("saved.state")
        return se.load("saved.state")
    if way == "bytes":
        return se.from_bytes(accumulator.to_bytes())
    if way == "pickle":
        return pickle.loads(pickle.dumps(accumulator))
    if way == "copy":
        return accumulator.copy()
    restored = accumulator.fresh()
    restored.load_state_dict(accumulator.state_dict())
    return restored


def prometheus_text(source: Any) -> str:
    registry = CollectorRegistry()
    registry.register(Collector(source))
    return generate_latest(registry).decode()


class Program:
    """A random evaluator in random wrappers, its rows, and the calls to make on it."""

    def __init__(self, draw: Draw, recorder: Recorder):
        self.draw, self.record, self.description = draw, recorder.call, recorder.description
        group, number = recorder.seed.split("-")
        self.is_large = group == "large"
        self.kind, self.task, setting_names = KINDS[int(number) % len(KINDS)]
        self.size = LARGE_SIZE if self.is_large else draw.pick(1, 7, 40, 40, 150, 150, 600)
        self.seeks_findings = not self.is_large and draw.chance(FINDINGS_SHARES.get(self.kind, 0))
        if self.seeks_findings:
            self.size = 2400
        self.description.append(f"{self.size} rows")
        settings = self.choose_settings(setting_names.split())
        self.rows = make_rows(draw, self.task, self.size, settings.get("score_type", "probability"))
        self.columns = self.make_columns(settings)
        self.evaluator = self.build(self.kind, **settings)
        self.template = self.wrap(self.evaluator)

    def build(self, kind: Callable, *arguments: Any, **settings: Any) -> Any:
        self.description.append(f"{kind.__name__} {settings}")
        return kind(*arguments, **settings)

    def choose_settings(self, names: list[str]) -> dict:
        draw = self.draw
        settings = draw.some(0.25, **{name: SETTINGS[name] for name in names})
        if "exact" in names and (self.is_large or draw.chance(0.9)):  # A few keep settings that conflict.
            conflicts = ("max_bins", "adaptive") if "exact" in settings else ("max_memory",)
            settings = {name: value for name, value in settings.items() if name not in conflicts}
        self.names = None  # The text labels, if any.
        if self.task in ("multiclass", "multilabel"):
            self.names = draw.pick(None, CLASSES)
            if self.kind is not se.ConfusionMatrix or draw.chance(0.6):
                settings["labels" if self.task == "multilabel" else "classes"] = self.names or 3
        elif "ignore_label" in names and draw.chance(0.3):
            self.names, settings["pos_label"] = ["ham", "spam"], "spam"
        if self.names and "average_over" in settings:
            settings["average_over"] = ["cat", "emu"]
        if self.names and "ignore_label" in settings and self.task != "multilabel":
            settings["ignore_label"] = "pad"
        return settings

    def make_columns(self, settings: dict) -> dict:
        """Return the arguments of the evaluator's `update` for all rows, and set each model's predictions."""
        draw, rows = self.draw, self.rows
        labels, self.predictions = rows.labels, map_arrays(np.copy, rows.scores)
        names = np.array(self.names if self.names and self.task != "multilabel" else range(4))
        if self.kind is se.ConfusionMatrix:
            self.predictions = map_arrays(lambda scores: names[predicted_labels(scores)], rows.scores)
        labels = names[labels]
        if "ignore_label" in settings:
            labels = np.where(draw.arrays.random(labels.shape) < 0.1, settings["ignore_label"], labels)
        if "missing" in settings and self.kind is se.ConfusionMatrix:
            labels = np.where(draw.arrays.random(self.size) < 0.05, None, labels)
        elif "missing" in settings:
            for scores in self.predictions.values():
                scores[draw.arrays.random(self.size) < 0.05] = np.nan
        columns = {"y_true": labels, "y_score": self.predictions["old"]}
        if self.kind is se.ScoreDistribution:
            del columns["y_true"]
        if self.kind is not se.RollingAUC and draw.chance(0.3):
            columns["sample_weight"] = rows.weight
        if self.kind is se.Mistakes:
            columns["ids"] = np.arange(self.size)
        if self.kind is se.RankingEvaluator:
            columns["query_id"] = draw.pick(rows.query, rows.query.astype(str))
        return columns

    def choose_wrappers(self) -> list[type]:
        """Return the wrappers from the inside out. Slow and refused combinations are rare."""
        draw = self.draw
        jackknife = draw.pick([], [], [], [se.Resampled], [se.Compared])
        groups = draw.pick([se.Sliced], [se.Windowed], [se.Sliced, se.Windowed], [se.Windowed, se.Sliced])
        if self.seeks_findings:
            needs_jackknife = "sample_weight" in self.columns or self.kind is not se.BinaryEvaluator
            return [se.Resampled, *groups] if needs_jackknife else groups
        if self.kind is se.RollingAUC and draw.chance(0.8):
            return []
        if self.kind is se.Mistakes and draw.chance(0.9):
            jackknife = []
        if self.is_large:
            return jackknife if self.task == "binary" else []
        return jackknife + groups if draw.chance(0.2 if jackknife else 0.5) else jackknife

    def wrap(self, template: se.Accumulator) -> se.Accumulator:
        """Return the evaluator in random wrappers, and add the columns that they need."""
        draw, rows, columns = self.draw, self.rows, self.columns
        self.wrappers = self.choose_wrappers()
        for wrapper in self.wrappers:
            if wrapper is se.Sliced:
                template = self.build(
                    wrapper, template, cross=draw.chance(0.3), **draw.some(0.04, max_slices=[3])
                )
                country = draw.pick(rows.country, np.where(rows.country == "US", None, rows.country))
                columns["by"] = {"country": country, "device": draw.pick(rows.device, rows.device == "ios")}
            elif wrapper is se.Windowed:
                template = self.build(
                    wrapper, template, **draw.choice(DAYS if self.seeks_findings else WINDOWS)
                )
                text = np.datetime_as_string(rows.time.astype("datetime64[s]"), timezone="UTC")
                columns["time"] = draw.pick(rows.time, rows.time + 0.5, text)
            else:
                groups = draw.pick(8, 32) if len(self.wrappers) == 1 else 8  # More would be slow.
                models = {"models": ["old", "new"]} if wrapper is se.Compared else {}
                template = self.build(wrapper, template, **models, groups=groups)
                columns |= draw.some(0.4, unit=[rows.user, rows.user.astype(str)])
                if models:
                    columns["y_score"] = self.predictions
        return template

    def batch(self, rows: Any) -> dict:
        return map_arrays(lambda column: column[rows], self.columns)

    def feed(self, accumulator: se.Accumulator, rows: np.ndarray) -> se.Accumulator:
        """Add the rows as single events and as batches in any container, with reads and restores between."""
        draw = self.draw
        if draw.chance(0.25):
            for row in rows[:12]:
                self.record("event", call_with_batch, accumulator.update, self.batch(row))
            rows = rows[12:]
        for part in draw.split(rows, draw.pick(1, 2, 4)):
            container = draw.pick(np.asarray, np.asarray, np.ndarray.tolist, as_series)
            method = "step" if not self.wrappers and draw.chance(0.1) else "update"
            batch = map_arrays(container, self.batch(part))
            self.record(method, call_with_batch, getattr(accumulator, method), batch)
            if draw.chance(0.05):
                self.record("compute between batches", accumulator.compute)
            if draw.chance(0.2):
                accumulator = self.restore(accumulator)
        return accumulator

    def restore(self, accumulator: se.Accumulator) -> se.Accumulator:
        """Return a copy that was saved and loaded, or the original if that raised an error."""
        way, copies = self.draw.pick("file", "bytes", "pickle", "state_dict", "copy"), [accumulator]
        self.record(f"restore by {way}", lambda: copies.append(save_and_load(accumulator, way)))
        return copies[-1]

    def fill(self) -> se.Accumulator:
        """Return an accumulator of all rows, merged from random shards."""
        draw = self.draw
        order = draw.pick(np.arange(self.size), draw.arrays.permutation(self.size))
        shard_count = 1 if self.kind is se.RollingAUC else draw.pick(1, 1, 2, 3)
        first, *others = (self.feed(self.template.fresh(), rows) for rows in draw.split(order, shard_count))
        if others and draw.chance(0.5):
            return draw.pick(se.merge, sum)([first, *others])
        for shard in others:
            first.merge(shard)
        return first

    def send_bad_batches(self, accumulator: se.Accumulator) -> None:
        """Record the errors of bad batches and a mismatched merge, on a copy in case one is accepted."""
        draw, accumulator = self.draw, accumulator.copy()
        for _ in range(3):
            batch = map_arrays(np.ndarray.tolist, self.batch(slice(6)))
            name = draw.choice(list(batch))
            column = (
                batch[name][draw.choice(list(batch[name]))] if isinstance(batch[name], dict) else batch[name]
            )
            fault = draw.pick("short", "absent", "misspelled", None, np.nan, np.inf, -1, 2.5, "x", [1, 2])
            if fault == "short":
                column.pop()
            elif fault == "absent":
                del batch[name]
            elif fault == "misspelled":
                batch[name[:-1]] = batch.pop(name)
            else:
                column[-1] = fault
            self.record(f"bad {name} ({fault})", call_with_batch, accumulator.update, batch)
        other = draw.pick(se.BinaryEvaluator(threshold=0.1), se.Sliced(se.LogLoss()), self.evaluator)
        self.record("mismatched merge", lambda: accumulator.merge(other) is accumulator)
        if not self.wrappers:
            self.record("compute after bad batches", accumulator.compute)

    def read_wrappers(self, accumulator: Any) -> se.Accumulator:
        """Record what each wrapper offers, from the outside in, and return the evaluator inside them."""
        draw, record = self.draw, self.record
        for wrapper in reversed(self.wrappers):
            key = draw.some(0.2, key=["recall", "log_loss", "accuracy"], alpha=[0.2], min_effect=[0.05])
            if wrapper is se.Windowed:
                record("compute at", accumulator.compute, at=START + draw.randint(1, 7) * DAY)
                record("history", lambda outer: [tuple(window) for window in outer.history()], accumulator)
                record("dropped", getattr, accumulator, "dropped")
                record("changes", se.changes, accumulator, draw.pick("2d", "3d"), **key)
                accumulator = accumulator.between(None, None)
            elif wrapper is se.Sliced:
                record("weak_slices", se.weak_slices, accumulator, **key)
                accumulator = accumulator.slice("country", "DE") if draw.chance(0.2) else accumulator.overall
            elif wrapper is se.Compared:
                record("difference", lambda pair: pair.compute(level=0.9).difference(), accumulator)
                accumulator = accumulator.model("new")
            else:
                record("intervals", accumulator.compute, level=draw.pick(0.8, 0.99))
                accumulator = accumulator.evaluator
        return accumulator

    def read_evaluator(self, evaluator: Any) -> None:
        """Record the curves, thresholds and tables that this kind of evaluator offers."""
        draw = self.draw
        label = [(self.names or range(3))[draw.randrange(3)]] if self.task.startswith("multi") else []
        goal = draw.pick({}, {"maximize": "mcc"}, {"maximize": "f2"}, {"cost": {"fp": 1, "fn": 7}})
        goal |= draw.some(0.15, min_precision=[0.8], min_recall=[0.6], max_fpr=[0.1])
        prevalence = {} if label else draw.some(0.3, prevalence=[0.01])
        points = draw.some(0.4, max_points=[10]) if self.task != "ranking" else {}
        calls = {
            "compute": ([], prevalence if issubclass(self.kind, se.BinaryEvaluator) else {}),
            "roc_curve": (label, points),
            "pr_curve": (label, points),
            "calibration_curve": (draw.pick(label, []), draw.some(0.5, bins=[4], strategy=["quantile"])),
            "calibrator": (label, {}),
            "at_threshold": ([draw.random()], prevalence),
            "best_threshold": (label, goal | prevalence),
            "best_thresholds": ([], goal),
            "confidence_interval": ([draw.pick("roc_auc", "recall")], draw.some(0.5, weights=["frequency"])),
            "confusion_matrix": ([], {}),
            "per_class": ([], {}),
        }
        for name, (arguments, keywords) in calls.items():
            if hasattr(evaluator, name):
                self.record(name, getattr(evaluator, name), *arguments, **keywords)

    def read_unlabelled(self, reference: se.Accumulator) -> None:
        """Record the drift and the estimate of the other model's scores."""
        current = self.evaluator.fresh()
        labels = {} if self.kind is se.ScoreDistribution else {"y_true": self.columns["y_true"]}
        call_with_batch(current.update, labels | {"y_score": self.predictions["new"]})
        self.record("drift", se.drift, reference, current, **self.draw.some(0.3, bins=[4]))
        self.record("estimate", se.estimate, reference, current)

    def read_ranking_forms(self) -> None:
        """Record the reports of the same queries as matrices and as lists."""
        rows = slice(self.size // 6 * 6)
        grades, scores = self.rows.labels[rows].reshape(-1, 6), self.rows.scores["old"][rows].reshape(-1, 6)
        exclude = self.draw.some(0.5, exclude=[self.draw.arrays.random(grades.shape) < 0.2])
        self.record("matrices", self.evaluator.fresh().step, grades, scores, **exclude)
        lists = self.evaluator.fresh()
        relevant = [dict(enumerate(query)) for query in grades.tolist()]
        self.record("update_lists", lists.update_lists, relevant, np.argsort(-scores, kind="stable")[:, :4])
        self.record("lists", lists.compute)

    def send_late_labels(self, receiver: Any) -> None:
        """Send a joiner or a monitor the predictions, and labels that are early, late, repeated or lost."""
        draw, rows = self.draw, self.rows
        for part in np.array_split(np.arange(self.size), 4):
            labelled = draw.arrays.choice(part, len(part))
            dated = rows.time[labelled] + draw.arrays.integers(2 * DAY, size=len(part))
            by = {"country": rows.country[part]}
            calls = [
                ("add_predictions", part, self.predictions["old"][part], {"time": rows.time[part], "by": by}),
                ("add_labels", labelled, self.columns["y_true"][labelled], {"time": dated}),
            ]
            for name, ids, values, keywords in draw.sample(calls, 2):
                self.record(name, getattr(receiver, name), ids, values, **keywords)

    def run_joiner(self) -> None:
        draw = self.draw
        target = draw.pick(se.Sliced(self.evaluator), se.Windowed(se.Sliced(self.evaluator), "2d", keep=None))
        default = draw.some(0.5, default_label=[(self.names or [0])[0]])
        joiner = self.build(se.LabelJoiner, target, ttl=draw.pick("1d", "3d", "5d"), **default)
        self.send_late_labels(joiner)
        joiner = self.restore(joiner)
        self.record("advance", joiner.advance, START + draw.randint(6, 12) * DAY)
        self.record("joiner", joiner.compute)
        self.record("joiner's Prometheus", prometheus_text, joiner)
        at = {"at": START + 4 * DAY} if isinstance(target, se.Windowed) else {}
        self.record("joiner's target", joiner.target.compute, **at)

    def run_monitor(self) -> None:
        draw, record = self.draw, self.record
        settings = draw.some(0.4, default_label=[(self.names or [0])[0]], ttl=["1d"], keep=["5d"])
        settings |= draw.some(0.2, timezone=["Europe/Berlin"])
        self.build(se.Monitor.create, "monitor.db", self.evaluator, by=["country"], step="1d", **settings)
        monitor = se.Monitor("monitor.db")
        self.send_late_labels(monitor)
        record("settle", monitor.settle, **draw.some(0.6, until=["2024-03-31", "2024-04-09"]))
        record("status", monitor.status)
        provisional = draw.chance(0.7)
        record("monitor", lambda: monitor.between("2024-03-29", "2024-04-03", provisional).compute())
        record("monitor's changes", monitor.changes, "1d", reference="2d")
        record("monitor's drift", monitor.drift, "2d")
        monitor.close()


def run(draw: Draw, recorder: Recorder) -> None:
    """Run one library program."""
    program, record = Program(draw, recorder), recorder.call
    accumulator = program.fill()
    at = {"at": START + 5 * DAY} if se.Windowed in program.wrappers else {}
    record("compute", accumulator.compute, **at)
    if draw.chance(0.2):
        report = accumulator.compute(**at)
        record("to_dict", report.to_dict)
        record("to_frame", lambda: report.to_frame().to_csv())
        record("Prometheus", prometheus_text, lambda: report)
    record("bad batches", program.send_bad_batches, accumulator)
    evaluator = program.read_wrappers(accumulator)
    program.read_evaluator(evaluator)
    if program.task == "ranking":
        record("ranking forms", program.read_ranking_forms)
    elif program.kind is not se.Mistakes and draw.chance(0.5):
        record("unlabelled", program.read_unlabelled, evaluator)
    can_join = program.kind in (se.BinaryEvaluator, se.MulticlassEvaluator, WithYouden)
    if can_join and not program.is_large and draw.chance(0.5):
        record("late labels", draw.pick(program.run_joiner, program.run_monitor))
