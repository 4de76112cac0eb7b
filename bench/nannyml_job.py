"""The whole job in NannyML, by its tutorial on realized performance. It runs in an environment of its own.

`python nannyml_job.py ROWS.parquet FOLDER` writes a page of charts and the numbers behind them.
"""

import os
import sys
from pathlib import Path

os.environ["NML_DISABLE_USAGE_LOGGING"] = "1"  # Otherwise every call reports to NannyML's makers.

import nannyml
import pandas as pd

METRICS = ["roc_auc", "average_precision", "f1", "precision", "recall", "specificity", "accuracy"]


def performance(rows: pd.DataFrame, reference_end: pd.Timestamp) -> nannyml.performance_calculation.Result:
    """Return each day's metrics, with alerts on the days that stray from those of the reference."""
    calculator = nannyml.PerformanceCalculator(
        metrics=METRICS,
        y_true="label",
        y_pred="prediction",
        y_pred_proba="score",
        timestamp_column_name="time",
        problem_type="classification_binary",
        chunk_period="D",
    )
    is_reference = rows["time"] < reference_end
    calculator.fit(rows[is_reference].reset_index(drop=True))
    return calculator.calculate(rows[~is_reference].reset_index(drop=True))


def main(path: Path, folder: Path) -> None:
    rows = pd.read_parquet(path)
    rows["prediction"] = (rows["score"] >= 0.5).astype(int)
    reference_end = rows["time"].min().floor("D") + pd.Timedelta(days=7)
    # The library has no slices, so each gets a calculator of its own.
    slices = [("all", rows), *rows.groupby("country")]
    results = {name: performance(part, reference_end) for name, part in slices}
    days = {name: result.to_df(multilevel=False) for name, result in results.items()}
    pd.concat(days, names=["country"]).to_csv(folder / "nannyml.csv")
    results["all"].plot().write_html(folder / "nannyml.html")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
