"""Simulated predictions of every kind of model, good and bad, in one frame."""

import numpy as np
import pandas as pd


def predictions(rows, seed=0):
    """Return six days of rows. The columns are named for how their predictions relate to the labels."""
    random, row = np.random.default_rng(seed), np.arange(rows)
    y, target = (random.random(rows) < 0.3) * 1, random.normal(10, 2, rows)
    good = 1 / (1 + np.exp(1.5 - 2 * y - random.normal(size=rows)))
    classes, rare = random.choice(3, rows, p=[0.6, 0.25, 0.15]), (random.random(rows) < 0.05) * 1
    scores = random.random((rows, 3)) + 0.5 * np.eye(3)[classes]
    names = np.array(["a", "b", "c"])
    return pd.DataFrame(
        {
            **{"y": y, "not_y": 1 - y, "other_y": random.permutation(y), "zero": 0},
            **{"good": good, "inverted": 1 - good, "random": random.random(rows), "constant": 0.5},
            **{"rare": rare, "eager": rare | (random.random(rows) < 0.2)},
            **{
                "class": names[classes],
                "shuffled_class": random.permutation(names[classes]),
                "commonest": "a",
            },
            **dict(zip(names.tolist(), (scores / scores.sum(axis=1, keepdims=True)).T, strict=True)),
            **{"target": target, "close": target + random.normal(size=rows)},
            **{"too_high": target + 10, "negated": -target},
            "weight": random.exponential(size=rows),
            "group": np.array(["x", "y", "z"])[row % 3],
            "query": row // 10,
            "day": pd.Timestamp("2026-03-01", tz="UTC") + pd.to_timedelta(row * 6 // rows, "D"),
        }
    )
