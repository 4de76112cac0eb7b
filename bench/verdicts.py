"""Whether intervals and verdicts hold on few rows, awkward scores and any order, by seeded simulation."""

import math
import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import NormalDist

import numpy as np

import streameval as se
from bench.coverage import TRIALS
from bench.data import sigmoid
from bench.measure import Row

SMALL, LARGE = (20, 50, 200), 60_000  # The last is past the rows that a `Compared` keeps.
TRUE_VALUES = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
RATES = ("accuracy", "recall", "specificity")
KEYS = ("roc_auc", "average_precision", "log_loss", "f1", "accuracy")


def covers(rows: int, truth: float, seed: int) -> list[float]:
    """Return whether the intervals of the AUC and of each rate hold the truth, or nan where there is none."""
    random = np.random.default_rng([rows, round(1000 * truth), seed])
    labels, noise = random.random(rows) < 0.4, random.normal(size=rows)
    z, found = NormalDist().inv_cdf(truth), []
    for keys, gap in ((["roc_auc"], math.sqrt(2) * z), (RATES, 2 * z)):
        report = se.Resampled(se.BinaryEvaluator()).step(labels, sigmoid(noise + gap * (labels - 0.5)))
        ends = (report.intervals[key] for key in keys)
        found += [math.nan if math.isnan(low) else low <= truth <= high for low, high in ends]
    return found


# Each turns logits into scores. `chosen` marks 60% of the rows, which are the same for every model.
SHAPES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "smooth scores": lambda logits, chosen: sigmoid(logits),
    "scores rounded to tenths": lambda logits, chosen: sigmoid(logits).round(1).clip(0.05, 0.95),
    "a 60% tie": lambda logits, chosen: np.where(chosen, 0.3, sigmoid(logits)),
    "a 60% tight cluster": lambda logits, chosen: np.where(chosen, 0.3 + 1e-7 * logits, sigmoid(logits)),
}


def equal_models(rows: int, shape: str, models: int, seed: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return labels, and the scores of models that are equally good."""
    random = np.random.default_rng([rows, models, seed])
    labels, chosen = random.random(rows) < 0.4, random.random(rows) < 0.6
    shared = 1.2 * labels - 1 + 0.8 * random.normal(size=rows)
    return labels, {
        f"model {at}": SHAPES[shape](shared + 0.6 * random.normal(size=rows), chosen) for at in range(models)
    }


def false_verdicts(rows: int, shape: str, models: int, seed: int) -> list[bool]:
    """Return, for each key, whether any challenger is called better or worse."""
    labels, scores = equal_models(rows, shape, models, seed)
    result = se.Compared(se.BinaryEvaluator(), list(scores)).step(labels, scores)
    return [any(result.difference(key, name).verdict != "unclear" for name in [*scores][1:]) for key in KEYS]


def change_of_p(rows: int, shape: str, seed: int) -> float:
    """Return the most that a p-value moves when the rows are sorted, or shuffled into 7 shards."""
    labels, scores = equal_models(rows, shape, 2, seed)
    shuffled = np.random.default_rng(seed).permutation(rows)
    p_values = []
    for parts in ([np.arange(rows)], [np.lexsort((scores["model 0"], labels))], np.array_split(shuffled, 7)):
        shards = [se.Compared(se.BinaryEvaluator(), list(scores)) for _ in parts]
        for shard, part in zip(shards, parts, strict=True):
            shard.update(labels[part], {name: column[part] for name, column in scores.items()})
        result = se.merge(shards).compute()
        p_values.append([result.difference(key).p_value for key in KEYS])
    return float(np.ptp(p_values, axis=0).max())


def _percentages(shares: np.ndarray) -> str:
    return ", ".join(f"{100 * share:.1f}" for share in shares)


def all_rows() -> Iterator[Row]:
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:

        def mean(trial: Callable[[int], object], trials: int = TRIALS) -> np.ndarray:
            return np.nanmean(np.array([*pool.map(trial, range(trials), chunksize=25)], float), axis=0)

        for rows in SMALL:
            covered = np.mean([mean(partial(covers, rows, truth), TRIALS // 4) for truth in TRUE_VALUES], 0)
            name = f"Mean coverage at {rows} rows, true values 0.5 to 0.99: roc_auc, {', '.join(RATES)}"
            yield Row(name, _percentages(covered), "93 to 98", bool((abs(covered - 0.955) <= 0.025).all()))
        covered = np.array([mean(partial(covers, rows, 0.999))[0] for rows in SMALL])
        name = "Coverage of an AUC of 0.999 at 20, 50 and 200 rows"
        yield Row(name, _percentages(covered), "at least 90", bool(covered.min() >= 0.9))
        for shape, models in [*((shape, 2) for shape in SHAPES), ("smooth scores", 5)]:
            for rows in (*SMALL, LARGE):
                # Large trials are slow, and the limit allows for the noise of fewer.
                trials, most = (TRIALS, 7) if rows == LARGE else (3 * TRIALS, 6)
                false = mean(partial(false_verdicts, rows, shape, models), trials)
                name = f"False verdicts on {models} models, {rows:,} rows, {shape}: {', '.join(KEYS)}"
                yield Row(name, _percentages(false), f"at most {most}", bool(100 * false.max() <= most))
        for shape in [*SHAPES][:-1]:
            moved = max(
                max(pool.map(partial(change_of_p, rows, shape), range(10))) for rows in (200, 200_000)
            )
            name = f"Largest change of a p-value with order and sharding, {shape}"
            yield Row(name, f"{moved:.0e}", "under 1e-06", moved < 1e-6)
