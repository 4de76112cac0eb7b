"""Whether intervals hold the truth as often as they claim, by seeded simulation.

Each trial compares two models that are equally good, so it also counts false positives.
"""

import math
import multiprocessing
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata

import streameval as se
from bench.measure import Row

TRIALS = int(os.environ.get("TRIALS", 1000))
BINARY = ("roc_auc", "average_precision", "log_loss", "f1")
Draw = tuple[np.ndarray, np.ndarray, np.ndarray, dict[str, np.ndarray]]


def binary(random: Any, rows: int, *, positive: float = 0.2, lead: float = 0.0, per_unit: int = 1) -> Draw:
    """The rows of a unit share their label, and most of their noise."""

    def noise() -> np.ndarray:
        return 0.8 * random.normal(size=rows // per_unit).repeat(per_unit) + 0.6 * random.normal(size=rows)

    labels, shared = (random.random(rows // per_unit) < positive).repeat(per_unit), noise()
    a, b = (1 / (1 + np.exp(1.5 - (1.2 + own) * labels - 0.8 * shared - 0.6 * noise())) for own in (0, lead))
    return labels, a, b, {"unit": np.arange(rows) // per_unit} if per_unit > 1 else {}


def in_order(random: Any, rows: int) -> Draw:
    labels, a, b, _ = binary(random, rows)
    order = np.lexsort((a, labels))
    return labels[order], a[order], b[order], {}


def discrete(random: Any, rows: int) -> Draw:
    labels, a, b, _ = binary(random, rows)
    return labels, *(np.floor(5 * own) / 5 + 0.1 for own in (a, b)), {}


def weighted(random: Any, rows: int) -> Draw:
    return *binary(random, rows)[:3], {"sample_weight": random.exponential(size=rows)}


def classes(random: Any, rows: int) -> Draw:
    labels = random.choice(4, rows, p=[0.4, 0.3, 0.2, 0.1])
    shared = 1.5 * np.eye(4)[labels] + 0.8 * random.normal(size=(rows, 4))
    return labels, *(shared + 0.6 * random.normal(size=(rows, 4)) for _ in "ab"), {}


def queries(random: Any, rows: int) -> Draw:
    grades = random.choice(3, (rows, 20), p=[0.75, 0.15, 0.1])
    shared = 0.7 * grades + 0.8 * random.normal(size=grades.shape)
    return grades, *(shared + 0.6 * random.normal(size=grades.shape) for _ in "ab"), {}


class Scenario(NamedTuple):
    name: str
    draw: Callable[[Any, int], Draw]
    rows: int
    shards: int = 1
    template: se.Accumulator = se.BinaryEvaluator()
    keys: tuple[str, ...] = BINARY


CLASSES = se.MulticlassEvaluator(4, score_type="raw", curves=False), ("f1_macro",)
RANKING = se.RankingEvaluator(k=10), ("ndcg_at_10",)
SCENARIOS = [
    Scenario("2,000 independent rows", binary, 2000),
    Scenario("60,000 independent rows", binary, 60_000),
    Scenario("60,000 rows sorted by label and score", in_order, 60_000),
    Scenario("60,000 rows of five distinct scores", discrete, 60_000),
    Scenario("4,000 weighted rows", weighted, 4000),
    Scenario("10,000 rows in units of ten", partial(binary, per_unit=10), 10_000),
    Scenario("60,000 rows of five scores, in 30 shards", discrete, 60_000, 30),
    Scenario("2,000 rows of four classes", classes, 2000, 1, *CLASSES),
    Scenario("300 queries", queries, 300, 1, *RANKING),
    Scenario("150 queries, in 50 shards", queries, 150, 50, *RANKING),
    Scenario("2,000 rows, 1% positive", partial(binary, positive=0.01), 2000),
]


def compared(scenario: Scenario, draw: Draw) -> Any:
    labels, a, b, named = draw
    shards = [se.Compared(scenario.template, ["a", "b"]) for _ in range(scenario.shards)]
    for shard, rows in zip(shards, np.array_split(np.arange(len(labels)), len(shards)), strict=True):
        shard.update(
            labels[rows], {"a": a[rows], "b": b[rows]}, **{name: own[rows] for name, own in named.items()}
        )
    return se.merge(shards).compute()


def truth_of(scenario: Scenario) -> se.Report:
    """From a sample 200 times the size of a trial's, or more."""
    evaluator, random = scenario.template.fresh(), np.random.default_rng(10**9)
    for _ in range(200):
        labels, a, _, named = scenario.draw(random, max(scenario.rows, 2000))
        evaluator.update(labels, a, named.get("sample_weight"))
    return evaluator.compute()


def trial(number: int, truth: dict[str, float], seed: int) -> list[list[float]]:
    """For each key: whether it is covered, whether the models seem to differ, and whether a note warns."""
    scenario = SCENARIOS[number]
    result = compared(scenario, scenario.draw(np.random.default_rng([number, seed]), scenario.rows))
    warns = any(note.startswith(("The intervals may", "There are no")) for note in result["a"].notes)
    found = []
    for key in scenario.keys:
        ends = [own.intervals[key] for own in result.values() if not math.isnan(own.intervals[key][0])]
        covered = np.mean([low <= truth[key] <= high for low, high in ends]) if ends else math.nan
        found.append([covered, result.difference(key).verdict != "unclear", warns])
    return found


def delong_rejects(labels: np.ndarray, a: np.ndarray, b: np.ndarray) -> bool:
    """By midranks, with none of streameval's code."""
    gaps = []
    for side in (labels, ~labels):
        ours, theirs = (rankdata(own)[side] - rankdata(own[side]) for own in (a, b))
        gaps.append((ours - theirs) / (~side).sum())
    return abs(gaps[0].mean()) > 1.959964 * math.sqrt(sum(own.var(ddof=1) / len(own) for own in gaps))


def power_trial(seed: int) -> tuple[bool, bool]:
    draw = binary(np.random.default_rng([10**6, seed]), 60_000, lead=0.02)
    return compared(SCENARIOS[1], draw).difference("roc_auc").verdict == "better", delong_rejects(*draw[:3])


def all_rows() -> Iterator[Row]:
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for number, (scenario, truth) in enumerate(
            zip(SCENARIOS, pool.map(truth_of, SCENARIOS), strict=True)
        ):
            trials = pool.map(partial(trial, number, dict(truth)), range(TRIALS), chunksize=25)
            covered, false, warned = 100 * np.nanmean(list(trials), axis=0).T
            is_right = (np.abs(covered - 95) <= 2).all() and (false <= 7).all()
            figures = (
                f"{', '.join(f'{own:.1f}' for own in covered)}; {', '.join(f'{own:.1f}' for own in false)}"
            )
            yield Row(
                f"{scenario.name}: {', '.join(scenario.keys)}",
                figures + f"; a note warns in {warned[0]:.0f}%" * bool(warned[0] > 5),
                "coverage of 93 to 97, and false positives of 7 at most; or a warning",
                bool(is_right or warned[0] > 95),
            )
        ours, theirs = 100 * np.mean(list(pool.map(power_trial, range(TRIALS), chunksize=25)), axis=0)
        yield Row(
            "Power on AUC, 60,000 rows",
            f"{ours:.1f}%",
            "within 5 points",
            theirs - ours <= 5,
            f"DeLong: {theirs:.1f}%",
        )
