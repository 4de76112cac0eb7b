"""Random choices, and the random rows that the library's and the command's programs share."""

import random
from typing import NamedTuple

import numpy as np

DAY = 86_400
START = 1_711_584_000  # 2024-03-28. The six days from here hold a Monday, a new month and a clock change.
NOW = START + 14 * DAY
CLASSES = ["cat", "dog", "emu"]


class Draw(random.Random):
    """The source of all of one program's random choices and arrays."""

    def __init__(self, seed: str):
        super().__init__(seed)
        self.arrays = np.random.default_rng(self.getrandbits(64))

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def pick(self, *options):
        return self.choice(options)

    def some(self, probability: float, **options: list) -> dict:
        """Return keyword arguments, each present with this probability and with one of its listed values."""
        return {name: self.choice(values) for name, values in options.items() if self.chance(probability)}

    def split(self, rows: np.ndarray, count: int) -> list[np.ndarray]:
        """Cut the rows at random places into this many parts, of which some may be empty."""
        return np.split(rows, np.sort(self.arrays.integers(len(rows) + 1, size=count - 1)))


class Rows(NamedTuple):
    """One data set, in time order. Multiclass scores and multilabel arrays have a column for each class."""

    labels: np.ndarray
    scores: dict[str, np.ndarray]  # Of the models "old" and "new".
    weight: np.ndarray
    country: np.ndarray
    device: np.ndarray
    user: np.ndarray
    query: np.ndarray
    time: np.ndarray


def make_rows(draw: Draw, task: str, size: int, score_type: str) -> Rows:
    """Return rows for a "binary", "multiclass", "multilabel" or "ranking" task."""
    arrays = draw.arrays
    query = np.arange(size) // (6 if task == "ranking" else 1)  # A query has one weight, slice and time.
    time = START + np.sort(arrays.integers(6 * DAY, size=size))[query * (size // (query[-1] + 1))]
    country = arrays.choice(["BR", "DE", "US"], size)[query]
    weight = draw.pick(arrays.integers(4, size=size), arrays.exponential(size=size))[query]

    if task == "multiclass":
        labels = arrays.choice(3, size, p=draw.pick([0.3, 0.3, 0.4], [0.8, 0.17, 0.03], [0.5, 0.5, 0]))
        signal = np.eye(3)[labels]
    elif task == "ranking":
        labels = signal = arrays.choice(4, size, p=[0.65, 0.2, 0.1, 0.05])
    else:
        prevalence = draw.pick(0.5, 0.5, 0.3, 0.3, 0.3, 0.2, 0.2, 0.03, 0.03, 0)
        labels = signal = (arrays.random(size if task == "binary" else (size, 3)) < prevalence).astype(int)
    is_broken = (time > START + 3 * DAY) & ((country == "BR") | draw.chance(0.3))  # To give findings.
    signal = (signal.T * np.where(is_broken, draw.pick(2, 0, -2), 2)).T

    texture = draw.pick("smooth", "smooth", "ties", "clusters", "saturated", "float32")
    scores = {}
    for model, noise in (("old", 1.3), ("new", 0.9)):
        values = signal - 1 + arrays.normal(scale=noise, size=signal.shape)
        if texture == "ties":
            values = values.round()
        elif texture == "clusters":
            values = values.round() + arrays.normal(scale=1e-9, size=signal.shape)
        elif texture == "saturated":
            values = values * 20
        if score_type == "probability":
            odds = np.exp(values)
            values = odds / (odds.sum(axis=1, keepdims=True) if task == "multiclass" else 1 + odds)
        scores[model] = values.astype(np.float32) if texture == "float32" else values
    device, user = arrays.choice(["ios", "web"], size)[query], query // draw.pick(2, 5)
    return Rows(labels, scores, weight, country, device, user, query, time)


def predicted_labels(scores: np.ndarray) -> np.ndarray:
    """Return the class numbers that binary or multiclass scores predict."""
    return scores.argmax(axis=1) if scores.ndim == 2 else (scores >= 0.5).astype(int)
