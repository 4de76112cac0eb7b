"""Writes the simulated files that the manual's examples read: payments.csv, rides.csv and answers.csv.

No row is real. Each file has a flaw planted in it, so that the examples have something to find.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, logit


def payments(random, count=5600, fraud_rate=0.2):
    """Two weeks of card payments, with the scores of two fraud models.

    `score` is the model in production, which fails in Brazil from 12 March. `candidate` is a better model
    everywhere but in Germany.
    """
    seconds = np.sort(random.integers(0, 14 * 86_400, count))
    time = pd.Timestamp("2026-03-02") + pd.to_timedelta(seconds, unit="s")
    country = random.choice(["BR", "DE", "US"], count, p=[0.3, 0.2, 0.5])
    fraud = (random.random(count) < fraud_rate).astype(int)
    shared_noise = random.normal(size=count)  # The same payments are hard for both models.

    def scores(separation, is_blind):
        noise = 0.8 * shared_noise + 0.6 * random.normal(size=count)
        signal = noise + separation * np.where(is_blind, 0, fraud)
        return expit(separation * signal - separation**2 / 2 + logit(fraud_rate)).round(4)

    return pd.DataFrame(
        {
            "id": np.arange(1, count + 1),
            "time": time.strftime("%Y-%m-%dT%H:%MZ"),
            "country": country,
            "amount": random.lognormal(3.5, 1, count).round(2),
            "fraud": fraud,
            "score": scores(2.0, (country == "BR") & (time >= "2026-03-12")),
            "candidate": scores(np.where(country == "DE", 1.3, 2.5), False),
        }
    )


def rides(random, count=900):
    """The lengths of taxi rides, as two models predicted them. `predicted` is too low in Rome."""
    city = random.choice(["Lima", "Oslo", "Rome"], count)
    expected = random.gamma(9, 4, count)
    return pd.DataFrame(
        {
            "city": city,
            "minutes": expected + random.normal(0, 3, count),
            "predicted": expected + random.normal(0, 1, count) - 4 * (city == "Rome"),
            "candidate": expected + random.normal(0, 1, count),
        }
    ).round(1)


def answers(random, count=600):
    """A language model's answers to multiple-choice questions, under an old and a new prompt.

    Each has a judge's rating from 1 to 5. The new prompt is better, and law is hard for both. Some replies
    to the old prompt have no answer, mostly on hard questions.
    """
    subject = random.choice(["history", "law", "maths"], count)
    ease = random.normal(size=count) - 1.2 * (subject == "law")
    correct = random.integers(0, 4, count)
    letters = np.array(list("ABCD"), dtype=object)
    table = {"question": np.arange(1, count + 1), "subject": subject, "correct": letters[correct]}
    for prompt, skill in (("old", 1.2), ("new", 1.5)):
        is_right = random.random(count) < expit(1.5 * ease + skill)
        table[prompt] = letters[np.where(is_right, correct, (correct + random.integers(1, 4, count)) % 4)]
        rating = 2 + skill + 0.7 * ease + random.normal(0, 0.7, count)
        table[f"{prompt}_rating"] = rating.round().clip(1, 5).astype(int)
    table["old"][random.random(count) < expit(-3.5 - 1.5 * ease)] = None
    table["seconds"] = (random.lognormal(0, 0.4, count) * np.where(subject == "maths", 1.5, 1)).round(2)
    return pd.DataFrame(table)


for simulate in (payments, rides, answers):
    path = Path(__file__).with_name(f"{simulate.__name__}.csv")
    simulate(np.random.default_rng(0)).to_csv(path, index=False)
