"""Detects accumulators that hold the same rows, such as a shard that was passed twice.

Equal states are not proof. Two small confusion matrices are often equal, and so are two shards of a model
that gives every row one score. So a fingerprint also says how likely other rows are to give the same state.
That estimate reads the state by the field names of the file format. It errs on the high side, so that shards
of different rows are not called duplicates.
"""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from streameval._types import Array, State
from streameval.core.accumulator import Accumulator, dump_state
from streameval.core.user_adapter import schema_of
from streameval.saving.encoding import StreamedArray

_NEGLIGIBLE_CHANCE = 1e-6
# Where ties are rare, each score is taken to recur as if it had been rounded to two places.
_CHANCE_OF_SAME_SCORE = 0.01
_SAMPLE_SIZE = 1000
_SCORE_FIELDS = ("lowest", "highest", "scores", "score")
# The stored state of an evaluator is recognized by these fields.
_CLASSIFIER_FIELDS = {"labels", "skipped", "weight", "weighted"}
_RANKING_FIELDS = {"means", "open", "unanswered"}


class Fingerprint(NamedTuple):
    """A digest of a state, and the chance that a shard of other rows has the same digest."""

    digest: bytes
    chance: float


def duplicate_groups(parts: Iterable[Accumulator | Fingerprint]) -> list[list[int]]:
    """Return the positions of each group of accumulators whose states are equal, and not by chance.

    Only one accumulator is needed in memory at a time, and you may pass its `fingerprint` in its place. The
    state of a user's class is never in a group, since nothing says how likely it is to recur.

    >>> from streameval import BinaryEvaluator, ConfusionMatrix
    >>> scores, counts = BinaryEvaluator(), ConfusionMatrix()
    >>> scores.update([0, 1, 0, 1], [0.1, 0.8, 0.3, 0.6])
    >>> counts.update([0, 1, 0, 1], [0, 1, 1, 1])
    >>> duplicate_groups([scores, scores.fresh(), scores.copy()]), duplicate_groups([counts, counts.copy()])
    ([[0, 2]], [])
    """
    fingerprints = [part if isinstance(part, Fingerprint) else fingerprint(part) for part in parts]
    groups: dict[bytes, list[int]] = defaultdict(list)
    for position, entry in enumerate(fingerprints):
        groups[entry.digest].append(position)

    def is_beyond_chance(group: list[int]) -> bool:
        if (chance := fingerprints[group[0]].chance) == 0:
            return True
        # The more shards there are, the more ways there are for some of them to match.
        ways = math.comb(len(fingerprints), len(group))
        return math.log(ways) + (len(group) - 1) * math.log(chance) < math.log(_NEGLIGIBLE_CHANCE)

    return [group for group in groups.values() if len(group) > 1 and is_beyond_chance(group)]


def fingerprint(accumulator: Accumulator) -> Fingerprint:
    """Return a digest of an accumulator's state, with the chance that other rows give the same digest."""
    digest, chance = hashlib.sha256(type(accumulator).__name__.encode()), 1.0
    class_count = len(schema_of(accumulator).columns)
    for name, value in _walk_fields("", accumulator):
        digest.update(repr(name).encode())
        if not isinstance(value, dict):
            for chunk in _as_bytes(name, value):
                digest.update(chunk)
        elif value.keys() >= _CLASSIFIER_FIELDS or value.keys() >= _RANKING_FIELDS:
            # The parts of a state describe the same rows, so their chances do not multiply.
            chance = min([chance, *_match_chances(value, class_count)])
    return Fingerprint(digest.digest(), chance)


def _walk_fields(name: object, value: Any) -> Iterator[tuple[object, Any]]:
    """Yield every dict and every leaf value of a nested state, each with the name of its field."""
    if isinstance(value, Accumulator):
        yield from _walk_fields(name, dump_state(value))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _walk_fields(name, item)
    else:
        yield name, value
        if isinstance(value, dict):
            for key, item in value.items():
                yield from _walk_fields(key, item)


def _as_bytes(name: object, value: object) -> Iterator[bytes]:
    """Yield the bytes to hash for the value of the field `name`."""
    if not isinstance(value, StreamedArray | np.ndarray | float):
        yield repr(value).encode()
        return
    for chunk in value.pieces() if isinstance(value, StreamedArray) else [np.asarray(value)]:
        # Round each sum, since its last bits depend on the order of the rows. Scores and counts do not.
        is_sum = chunk.dtype.kind == "f" and name not in _SCORE_FIELDS and (chunk != chunk.round()).any()
        with np.errstate(over="ignore"):
            data = (chunk.astype(np.float32) if is_sum else chunk).tobytes()
        yield data


def _match_chances(state: State, class_count: int) -> Iterator[float]:
    """Yield the chance of a match for each part of one evaluator's state that can tell rows apart."""
    is_weighted = bool(np.any(state.get("weighted", False)))

    def row_counts(weights: Array) -> Array:
        # A sum of weights does not say how many rows it has, so it counts as one.
        return np.asarray(weights > 0 if is_weighted else weights, float)

    has_scores = False
    for name, part in _walk_fields("", state):
        if name in ("bins", "classes") and isinstance(part, dict) and "lowest" in part:  # Binned scores.
            has_scores = True
            yield _chance_of_same_score_counts(row_counts(part["negative"]), row_counts(part["positive"]))
        elif name in ("", "runs", "classes") and isinstance(part, dict) and "positive" in part:  # Exact ones.
            negative, positive = _sample_scores(part["negative"]), _sample_scores(part["positive"])
            has_scores |= len(negative) + len(positive) > 0
            yield _chance_of_same_rows(negative, positive)
    if cells := state.get("cells"):  # A confusion matrix.
        order = np.argsort(cells["truth"], kind="stable")
        starts = np.flatnonzero(np.diff(cells["truth"][order])) + 1
        yield _chance_of_same_counts(np.split(row_counts(cells["weights"])[order], starts))
    if outcomes := state.get("label_outcomes"):
        by_label = outcomes["sums"][:-1]  # The last entry is the total of all labels.
        yield _chance_of_same_counts(row_counts(by_label).reshape(-1, 2))
    if queries := state.get("open"):  # The items of a ranking's queries that may yet get more.
        scores, is_relevant = queries["score"][:_SAMPLE_SIZE], queries["grade"][:_SAMPLE_SIZE] > 0
        yield _chance_of_same_rows(scores[~is_relevant], scores[is_relevant])
        hits_by_rank = state["means"]["hits"] * state["means"]["queries"]
        yield _chance_of_same_counts([np.unique(hits_by_rank.round())])
    if not has_scores and _scores_vary(state, class_count):
        counts: Array = state["count"] if "count" in state else state.get("counted", 0)
        yield _chance_of_same_distinct_scores(int(np.sum(counts)))


def _sample_scores(runs: State | list[State]) -> Array:
    """Return some of the scores of one class, from the sorted runs that hold them."""
    samples = [np.zeros(0)]
    for run in runs if isinstance(runs, list) else [runs]:
        scores = run["scores"]
        for chunk in scores.pieces() if isinstance(scores, StreamedArray) else [scores]:
            samples.append(chunk[:: max(scores.size // _SAMPLE_SIZE, 1)].copy())
    return np.concatenate(samples)


def _chance_of_same_rows(negative_scores: Array, positive_scores: Array) -> float:
    """Return the chance that another shard has the same scores in each class."""
    distinct, codes = np.unique(np.concatenate([negative_scores, positive_scores]), return_inverse=True)
    by_class = np.split(codes, [len(negative_scores)])
    return _chance_of_same_score_counts(*(np.bincount(part, minlength=len(distinct)) for part in by_class))


def _chance_of_same_score_counts(negatives: Array, positives: Array) -> float:
    """Return the chance that another shard has the same count of each class at each distinct score."""
    rows = negatives + positives
    untied = int(np.sum(rows == 1))
    chance = _chance_of_same_counts([negatives, positives])
    return min(chance, _chance_of_same_distinct_scores(untied)) if 2 * untied >= rows.sum() else chance


def _chance_of_same_distinct_scores(count: int) -> float:
    """Return the chance that another shard has the same `count` distinct scores.

    A single score is no evidence, since the model may give it to every row.
    """
    return _CHANCE_OF_SAME_SCORE**count if count > 1 else 1.0


def _chance_of_same_counts(counts_by_class: Iterable[Array]) -> float:
    """Return the chance that another shard has the same counts.

    A count of n varies by about its square root, so it recurs with a chance of at most 1 / sqrt(2 pi n). The
    largest count of each class is left out, since stratified shards have the same total for each class.
    """
    free_counts = np.concatenate([np.sort(counts[counts >= 1])[:-1] for counts in counts_by_class])
    return math.exp(-0.5 * np.log(2 * np.pi * free_counts).sum())


def _scores_vary(state: State, class_count: int) -> bool:
    """Return whether the mean losses show that the rows got different scores, none of them 0 or 1.

    If every row gave its true class the same probability, the Brier score would follow from the log loss.
    """
    if (cells := state.get("cells")) and len(np.unique(cells["prediction"])) < 2:
        return False
    if losses := state.get("losses"):
        if np.any(losses["saturated"]):
            return False
        if np.all(losses["weight"] == 1) and not np.any(state["weighted"]):  # Each class has one row.
            return not np.allclose(np.exp(-losses["log_loss"]).sum(axis=-1), 1)
        log_loss, brier = losses["log_loss"], losses["brier"]
    elif (losses := state.get("class_losses")) and class_count > 1 and not losses["clipped"]:
        # The other classes are taken to share the rest evenly.
        log_loss, brier = losses["means"][0], losses["means"][1] * (1 - 1 / class_count)
    else:
        return False
    is_constant = np.allclose(brier, np.expm1(-log_loss) ** 2, rtol=1e-4, atol=1e-12)
    return bool(np.all(np.isfinite(log_loss))) and not is_constant
