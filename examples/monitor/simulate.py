"""Fills a new monitor with two weeks of simulated card payments, up to now.

Four days ago, the model's scores for Brazil on Android turned to noise. Only frauds get a label, as a
chargeback up to two days later. Pass the path of a new file, or the URL of a PostgreSQL database.
"""

import sys
import time
from pathlib import Path

import numpy as np

import streameval as se

DAY, PER_DAY = 86_400, 30_000
COUNTRIES = {"US": 0.4, "DE": 0.2, "BR": 0.15, "FR": 0.1, "JP": 0.1, "MX": 0.05}

location = sys.argv[1]
if "://" not in location:
    Path(location).parent.mkdir(parents=True, exist_ok=True)
monitor = se.Monitor.create(
    location, se.BinaryEvaluator(max_bins=4096), by=["country", "device"], cross=True, default_label=0
)
random, now = np.random.default_rng(0), time.time()
for age in range(13, -1, -1):
    when = (now // DAY - age + random.random(PER_DAY)) * DAY
    ids = np.arange(PER_DAY) + age * PER_DAY
    country = random.choice(list(COUNTRIES), PER_DAY, p=list(COUNTRIES.values()))
    device = random.choice(["android", "ios", "web"], PER_DAY)
    risk = random.normal(-4.5, 2, PER_DAY)
    scores = 1 / (1 + np.exp(-risk - random.normal(0, 0.3, PER_DAY)))
    is_broken = (age <= 4) & (country == "BR") & (device == "android")
    scores[is_broken] = random.permutation(scores[is_broken])

    past = when < now
    by = {"country": country[past], "device": device[past]}
    monitor.add_predictions(ids[past], scores[past], time=when[past], by=by)
    known = when + random.uniform(0, 2 * DAY, PER_DAY)
    charged_back = (random.logistic(size=PER_DAY) < risk) & (known < now)
    monitor.add_labels(ids[charged_back], np.ones(charged_back.sum()), time=known[charged_back])
    monitor.settle()

print(monitor.changes("1d", reference="7d"))
