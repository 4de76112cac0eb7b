"""Simulated traffic in 131 slices, with labels that take up to 30 days. The benchmarks use it too."""

from dataclasses import dataclass, field

import numpy as np
from scipy import special

DAY = 86_400
START = 1_735_516_800  # This is Monday, 30 December 2024.
COUNTRIES = np.array(["US", "IN", "GB", "FR", "BR", *(f"C{number}" for number in range(15))])
DEVICES = np.array(["ios", "android", "web"])
BY = "country", "device", "app"
DEAD = ("country", "device"), ("BR", "android")  # It has 2% of the rows.
PATTERNS = (
    *("harder weekends", "a daily wobble", "a wobble in each slice", "rows in bursts"),
    *("a moving mix", "mistakes labelled first"),
)
SLIDE, SLIDE_DAYS = 0.05, 90
MIX_MOVES_ON = 35
_BURST = 3


@dataclass
class Traffic:
    """Each day's rows depend only on the seed and the day, so a run can be continued in several ways."""

    seed: int
    patterns: tuple = ()
    rows: int = 30_000  # On a weekday. A weekend has 60% of that.
    failure: str | None = None  # It begins at `fails_at`, in days.
    fails_at: float = np.inf
    mean_delay: float = 9
    _labels: dict = field(default_factory=dict, repr=False)

    def day(self, day):
        """Return a day's ids, times, slices, scores, labels and the times of the labels."""
        random, has = np.random.default_rng([self.seed, day]), self.patterns.__contains__
        is_weekend, burst = day % 7 >= 5, _BURST if has("rows in bursts") else 1
        count = round(self.rows * (0.6 if is_weekend else 1) * random.lognormal(0, 0.05) / burst)
        shares = 1 / np.arange(1, 21) / np.sum(1 / np.arange(1, 21))
        shares[[0, 4]] += np.array([-1, 1]) * (0.06 - shares[4])
        if has("a moving mix"):  # Over ten days, a hard country takes most of the largest one's share.
            shares[[0, 1]] += np.array([-0.24, 0.24]) * np.clip((day - MIX_MOVES_ON) / 10, 0, 1)
        country, device = random.choice(20, count, p=shares), random.integers(0, 3, count)
        app, when = random.integers(0, 2, count), day + random.random(count)

        auc = np.where(country == 1, 0.74, np.where(country == 0, 0.9, 0.86))
        auc -= 0.05 * is_weekend * has("harder weekends")
        auc += random.normal(0, 0.015) * has("a daily wobble")
        auc += random.normal(0, 0.02, (20, 3))[country, device] * has("a wobble in each slice")
        has_failed = when >= self.fails_at
        if self.failure == "slide":
            auc -= SLIDE * np.clip((when - self.fails_at) / SLIDE_DAYS, 0, 1)
        base_rate = np.where(country == 1, 0.3, 0.2)
        labels = random.random(count) < base_rate
        gap = np.sqrt(2) * special.ndtri(auc.clip(0.5, 0.995))
        signal = random.normal(size=count) + gap * (labels - base_rate)
        delay = random.exponential(self.mean_delay, count)
        if self.failure == "dead slice":  # The scores keep their distribution, so only the labels can tell.
            is_dead = has_failed & (country == 4) & (device == 1)
            signal[is_dead] = random.permutation(signal[is_dead])
        if has("mistakes labelled first"):
            delay[labels & (signal < 0.7)] /= 3
        scores = special.expit(signal + special.logit(base_rate))
        if self.failure == "constant scores":
            scores[has_failed] = 0.2
        columns = when, country, device, app, scores, labels, when + delay.clip(max=30)
        when, country, device, app, scores, labels, label_time = (column.repeat(burst) for column in columns)
        by = dict(zip(BY, (COUNTRIES[country], DEVICES[device], app), strict=True))
        return 10**9 + day * 10**6 + np.arange(len(when)), when, by, scores, labels.astype(int), label_time

    def deliver(self, monitor, day):
        """Add the predictions and the labels that come in the course of one day."""
        ids, when, by, scores, _, _ = self.day(day)
        kept = when < (self.fails_at if self.failure == "stalled predictions" else np.inf)
        if kept.any():
            by = {name: values[kept] for name, values in by.items()}
            monitor.add_predictions(ids[kept], scores[kept], time=START + when[kept] * DAY, by=by)
        for earlier in range(max(day - 30, 0), day + 1):
            if earlier not in self._labels:
                ids, *_, labels, label_time = self.day(earlier)
                self._labels[earlier] = ids, labels, label_time
        self._labels.pop(day - 31, None)
        ids, labels, label_time = map(np.concatenate, zip(*self._labels.values(), strict=True))
        kept = (label_time // 1 == day) & (
            label_time < (self.fails_at if self.failure == "stalled labels" else np.inf)
        )
        if kept.any():
            monitor.add_labels(ids[kept], labels[kept], time=START + label_time[kept] * DAY)
