"""A whole job against NannyML: from a file of predictions, by day and by slice, to a page and its numbers."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from bench.command import compile_package, python
from bench.data import predictions
from bench.measure import Row, race

ROWS, DAYS, COUNTRIES = 1_000_000, 28, 10
METRICS = ["roc_auc", "average_precision", "f1", "precision", "recall", "specificity", "accuracy"]
OPTIONS = "--label label --score score --time time --window 1d --by country --reference 7d --timezone UTC"
# `make bench` creates this environment, since NannyML brings 2 GB of packages that nothing else needs.
PEER_PYTHON = os.environ.get("NANNYML_PYTHON", Path(__file__).parents[1] / ".venv-nannyml/bin/python")


def write_rows(path: Path) -> None:
    random, (labels, scores) = np.random.default_rng(1), predictions(ROWS)
    times = np.datetime64("2024-03-04", "ms") + np.sort(random.integers(0, DAYS * 86_400_000, ROWS))
    countries = [f"country {code}" for code in random.integers(0, COUNTRIES, ROWS).tolist()]
    pd.DataFrame({"time": times, "country": countries, "label": labels, "score": scores}).to_parquet(path)


def check_same_numbers(ours: dict, theirs: pd.DataFrame) -> None:
    """Check each metric of each day, for all rows and for each country. Binned ones must be in our bounds."""
    reports = {}
    for window in ours["windows"]:
        day = window["start"][:10]
        reports |= {("all", day): window} | {(part["value"], day): part for part in window["slices"]}
    assert len(reports) == len(theirs) == DAYS * (COUNTRIES + 1)
    for row in theirs.to_dict("records"):
        report = reports[row["country"], row["chunk_key"]]
        for key in METRICS:
            low, high = report["bounds"].get(key, [report["metrics"][key]] * 2)
            assert high - low < 1e-3, (key, report)
            assert low - 1e-12 <= row[f"{key}_value"] <= high + 1e-12, (key, row)


def all_rows() -> Iterator[Row]:
    compile_package()
    with tempfile.TemporaryDirectory() as name:
        folder, path = Path(name), Path(name, "rows.parquet")
        write_rows(path)

        def ours() -> None:
            outputs = ("--html", folder / "streameval.html", "--json")
            printed = python("-m", "streameval", "evaluate", path, *OPTIONS.split(), *outputs)
            (folder / "streameval.json").write_text(printed)

        def peer() -> None:
            # -I keeps the modules in this folder from hiding the peer's own.
            script = Path(__file__).with_name("nannyml_job.py")
            subprocess.run([PEER_PYTHON, "-I", script, path, folder], check=True)

        work = f"1M rows by day and by {COUNTRIES} slices, from a file to a page, whole process"
        row = race(work, ours, "NannyML", peer, 1, rounds=2)
        our_numbers = json.loads((folder / "streameval.json").read_text())
        check_same_numbers(our_numbers, pd.read_csv(folder / "nannyml.csv"))
        yield row
