"""Writes predictions.csv and labels.csv: six days of simulated payments, and their chargebacks."""

from pathlib import Path

import numpy as np
import pandas as pd

ROWS = 300
random, folder = np.random.default_rng(0), Path(__file__).parent
risk = random.normal(-0.5, 2, ROWS)
times = pd.Timestamp("2026-03-01", tz="UTC") + pd.to_timedelta(np.arange(ROWS) * 6 * 1440 // ROWS, "min")
rows = pd.DataFrame({"id": range(ROWS), "ts": times, "country": random.choice(["DE", "US"], ROWS)})
rows.assign(p=(1 / (1 + np.exp(-risk))).round(3)).to_csv(folder / "predictions.csv", index=False)
frauds = rows[random.logistic(size=ROWS) < risk]
frauds[["id"]].assign(y=1, lts=frauds.ts + pd.Timedelta(hours=6)).to_csv(folder / "labels.csv", index=False)
