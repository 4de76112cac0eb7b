"""Simulated card payments, in which one segment may go to noise. The benchmarks use them too."""

import numpy as np

DAY = 86_400
COUNTRIES = np.array(["US", "IN", "GB", "FR", "BR", *(f"C{number}" for number in range(15))])
DEVICES = np.array(["ios", "android", "web"])
DEAD = ("country", "device"), ("BR", "android")


def fraud(seed, per_day=100_000, days=12, dead_from=10, uneven=False):
    """Labels, scores and keywords. 1.4% are positive, and BR on android is 2% of the rows.

    If `uneven`, days differ a hundredfold in size, and countries fiftyfold in their base rate.
    """
    random, shares = np.random.default_rng(seed), 1 / np.arange(1, 21)
    sizes = (2 * per_day * 10 ** random.uniform(-2, 0, days)).astype(int) if uneven else per_day
    rows = len(day := np.arange(days).repeat(sizes))
    country, device = random.choice(20, rows, p=shares / shares.sum()), random.choice(3, rows)
    logits = random.normal(-6, 2, rows) + (1.2 if uneven else 0.1) * (country % 5)
    labels, scores = random.logistic(size=rows) < logits, 1 / (1 + np.exp(random.normal(-logits, 0.3)))
    is_dead = (day >= dead_from) & (country == 4) & (device == 1)
    scores[is_dead] = random.permutation(scores[is_dead])
    by = {"country": COUNTRIES[country], "device": DEVICES[device], "app": random.integers(0, 2, rows)}
    return labels, scores.astype(np.float32), {"time": day * DAY, "by": by}
