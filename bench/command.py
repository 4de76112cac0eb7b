"""The command, as a whole process."""

import compileall
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa
from pyarrow import csv

import streameval
from bench.data import predictions
from bench.measure import Row, race

MILLION = 1_000_000
EVALUATE = ("evaluate", "--label=label", "--score=score", "--")
PEER = """
import sys
import pandas as pd
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score
rows = pd.read_csv(sys.argv[1], usecols=["label", "score"])
print([metric(rows.label, rows.score) for metric in (roc_auc_score, average_precision_score, log_loss)])
"""
WITH_PEAK = """
import atexit
from bench.measure import peak_bytes
from streameval.cli import main
atexit.register(lambda: print(peak_bytes()))
main()
"""


def python(*arguments: object) -> str:
    return subprocess.check_output([sys.executable, *map(str, arguments)], text=True)


def write_csv(path: Path, millions: int) -> None:
    schema = pa.schema({"id": pa.int64(), "label": pa.int64(), "score": pa.float32()})
    with csv.CSVWriter(path, schema) as writer:
        for seed in range(millions):
            ids = pa.array(range(seed * MILLION, (seed + 1) * MILLION))
            writer.write(pa.table([ids, *predictions(MILLION, seed)], schema=schema))


def compile_package() -> None:
    """Compile streameval, as pip does and did for the peers."""
    compileall.compile_dir(Path(streameval.__file__).parent, quiet=1)


def large_csv() -> Iterator[Row]:
    compile_package()
    with tempfile.TemporaryDirectory() as folder:
        write_csv(path := Path(folder, "rows.csv"), 10)
        ours, peer = partial(python, "-m", "streameval", *EVALUATE, path), partial(python, "-c", PEER, path)
        yield race("A CSV of 10M rows, whole process", ours, "pandas and scikit-learn", peer, 14, rounds=3)


def all_rows() -> Iterator[Row]:
    compile_package()
    with tempfile.TemporaryDirectory() as folder:
        for millions in (10, 100):
            write_csv(path := Path(folder, "rows.csv"), millions)
            peak = int(python("-c", WITH_PEAK, *EVALUATE, path).split()[-1]) / 1e6
            yield Row(f"A CSV of {millions}M rows, peak memory", f"{peak:.0f} MB", "under 400 MB", peak < 400)
    ours, peer = partial(python, "-m", "streameval", "--help"), partial(python, "-c", "import numpy")
    yield race("`streameval --help`", ours, "`import numpy`", peer, 1 / 2, rounds=15)
