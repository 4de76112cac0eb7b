"""Simulated logs without ids, with times to the minute and rounded scores."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from streameval.inputs.rows import Categorical
from streameval.monitoring.ingest.overlaps import File, make_plan
from streameval.monitoring.store.row_hashes import NOT_STORED, RowHashes

START = 1_735_689_600  # 2025-01-01
SETTINGS = "--by", "g", "--label", "y", "--score", "p", "--time", "ts"
ROW = np.dtype([("ts", int), ("y", int), ("p", float), ("g", int)])
INDEPENDENT = "servers", "tiny", "many", "sorted", "outage", "consecutive", "dates", "same start", "schedule"
OVERLAPPING = "sliding", "contained", "concatenated", "rotated"
COPIES = "shuffled", "relabelled", "rescored"


class World(NamedTuple):
    """What the servers of one model have in common."""

    rows_per_minute: float
    positives: float
    digits: int
    slices: int
    is_skewed: bool

    @classmethod
    def draw(cls, random):
        choices = [0.05, 1, 10, 300], [0.01, 0.1, 0.5], [1, 2, 3], [1, 1, 3, 20], [False, True]
        return cls(*(values[random.integers(len(values))] for values in choices))

    def log(self, random, count):
        rows = np.zeros(count, ROW)
        rows["ts"] = START + np.cumsum(random.exponential(1 / self.rows_per_minute, count)).astype(int) * 60
        rows["y"], rows["g"] = random.random(count) < self.positives, random.integers(self.slices, size=count)
        rows["p"] = self.scores(random, rows["y"])
        return rows

    def scores(self, random, labels):
        logits = random.normal(2 * labels - (5 if self.is_skewed else 1), 1.2)
        return np.round(1 / (1 + np.exp(-logits)), self.digits)


def independent_logs(kind, random):
    """Return files by name, no row of which is the same event as another."""
    world, size = World.draw(random), int(random.choice([10, 60, 400, 2000]))
    count = {"many": 12, "tiny": 6}.get(kind, 3)
    sizes = random.integers(1, 6, count) if kind == "tiny" else random.integers(size // 2, size, count)
    logs = [world.log(random, size) for size in sizes]
    if kind == "consecutive":
        whole = world.log(random, size)
        whole = np.sort(whole, order=["ts", "p"]) if size % 400 == 0 else whole
        logs = np.split(whole, np.sort(random.choice(size - 1, 4, replace=False) + 1))
    outage = np.sort(random.choice(logs[0]["ts"], 2)) + random.choice([0, 10**9]) * np.array([0, 1])
    for rows in logs:
        if kind == "dates":
            rows["ts"] -= rows["ts"] % 86_400
        elif kind == "schedule":
            rows["ts"] = START + 60 * np.arange(len(rows))
        elif kind == "outage":
            rows["p"][(rows["ts"] >= outage[0]) & (rows["ts"] <= outage[1])] = 0.5
        elif kind == "same start":  # Each server answers the same few probes when it starts.
            rows[: size // 20] = logs[0][: size // 20]
        if kind == "sorted" or (kind == "dates" and size % 400 == 0):
            rows.sort(order=["ts", "p"])
    return {f"log.{number}.csv": logs[number] for number in random.permutation(len(logs))}


def overlapping_logs(kind, random, shortest=200):
    """Return the files that are ingested in turn, as pairs of a name and rows, and all the events."""
    rows = World.draw(random)._replace(digits=2 + random.integers(2)).log(random, 10 * shortest)
    if kind == "rotated":
        first, second = np.sort(random.choice(np.arange(1, len(rows) - 1), 2, replace=False))
        files = [("a.csv", rows[:first]), ("a.csv", rows[second : second + 1]), ("a.csv.1", rows[:second])]
        return [*files, ("a.csv", rows[second:]), ("a.csv.2.gz", rows[:second])], rows
    if kind == "sliding":
        step = int(random.integers(shortest, 3 * shortest))
        pieces = [rows[start : start + 2 * step] for start in range(0, len(rows) - step, step)]
    elif kind == "contained":
        pieces = [rows, rows[(start := random.integers(9 * shortest)) : start + shortest]]
    else:
        pieces = [*np.split(rows, [3 * shortest, 6 * shortest]), rows]
    return [(f"export{number}.csv", pieces[number]) for number in random.permutation(len(pieces))], rows


def copied_log(kind, random, count=2000):
    """Return a log, an independent one of the same period, and a changed copy of the first."""
    world = World.draw(random)._replace(digits=2 + random.integers(2))
    world = world._replace(rows_per_minute=min(world.rows_per_minute, 10))
    rows, other = world.log(random, count), world.log(random, count)
    copy = rows.copy()
    if kind == "shuffled":
        random.shuffle(copy)
    elif kind == "relabelled":
        copy["y"][random.choice(count, max(int(count * random.choice([0.001, 0.1, 1])), 1), False)] ^= 1
    else:
        copy["p"] = world.scores(random, copy["y"])
    return rows, other, copy


def as_frame(rows):
    return pd.DataFrame(rows).assign(g=lambda frame: "g" + frame.g.astype(str))


class Planner:
    """Keeps the rows that `make_plan` calls new, and replaces their rivals, as an ingest would."""

    def __init__(self):
        self.files, self.stored, self.refusals, self._clock = [], {}, 0, 1

    def add(self, name, rows):
        slices = Categorical(rows["g"], [f'{{"g":"{value}"}}' for value in range(rows["g"].max() + 1)])
        output, arrived = np.round(rows["p"] * 1000).astype(np.uint64), np.full(len(rows), NOT_STORED)
        new = File(name, RowHashes(rows["ts"], rows["y"], output, slices, arrived))
        plan = make_plan(new, 0, self.files, np.zeros(0, int))
        self.refusals += plan.resemblance is not None
        is_new = plan.repeats == NOT_STORED
        arrived[:] = np.where(is_new, self._clock + np.arange(len(rows)), plan.repeats)
        self._clock += len(rows)
        for rival in plan.rivals[plan.rivals != NOT_STORED].tolist():
            del self.stored[rival]
        self.stored.update(zip(arrived[is_new].tolist(), rows[is_new].tolist(), strict=True))
        self.files.append(new)

    def holds(self, *logs):
        return sorted(self.stored.values()) == sorted(np.concatenate(logs).tolist())
