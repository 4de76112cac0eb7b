"""The binary predictions that the benchmarks share."""

import numpy as np


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logits))


def predictions(rows: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(seed)
    labels = (random.random(rows) < 0.1).astype(np.int64)
    logits = 1.5 * random.normal(size=rows) + 2 * labels - 3
    return labels, sigmoid(logits).astype(np.float32)
