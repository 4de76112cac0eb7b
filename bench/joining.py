"""The command on labels and predictions in two shuffled files, against DuckDB's own join of those files."""

import compileall
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

import streameval
from bench.command import MILLION, WITH_PEAK, python
from bench.data import predictions
from bench.measure import Row, race

MEMORY_CAP = 10**9
# It only hands over the joined rows, and evaluates nothing.
PEER = """
import sys
import duckdb
import pyarrow as pa
folder = sys.argv[1]
connection = duckdb.connect(config={
    "memory_limit": "1GB",
    "temp_directory": f"{folder}/spill",
    "preserve_insertion_order": False,
    "autoinstall_known_extensions": False,
})
connection.execute("SET enable_progress_bar = false")
rows = connection.sql(f"SELECT label, score FROM '{folder}/scores.csv' JOIN '{folder}/labels.csv' USING (id)")
print(sum(map(len, pa.RecordBatchReader.from_stream(rows))))
"""


def write_files(folder: Path, rows: int, *, has_text_ids: bool) -> None:
    """Write the labels and the scores of the same ids, each in a random order of its own."""
    random = np.random.default_rng(0)
    ids = random.permutation(rows) * 37  # DuckDB has a shortcut for ids with no gaps.
    for name, values in zip(("label", "score"), predictions(rows, 0), strict=True):
        order = random.permutation(rows)
        keys = pa.array(ids[order])
        if has_text_ids:
            keys = pc.binary_join_element_wise("order", keys.cast(pa.string()), "-")
        table = pa.table({"id": keys, name: values[order]})
        csv.write_csv(table, folder / f"{name}s.csv", csv.WriteOptions(quoting_style="none"))


def all_rows(millions: int = 20, rounds: int = 2) -> Iterator[Row]:
    compileall.compile_dir(Path(streameval.__file__).parent, quiet=1)  # As pip does, and did for the peer.
    for kind in ("integer", "text"):
        with tempfile.TemporaryDirectory() as folder:
            write_files(Path(folder), millions * MILLION, has_text_ids=kind == "text")
            peaks: list[int] = []
            work = f"Two shuffled CSVs of {millions}M rows with {kind} ids"
            ours, peer = partial(evaluate, folder, peaks), partial(python, "-c", PEER, folder)
            yield race(f"{work}, joined and evaluated", ours, "DuckDB's join alone", peer, 1 / 2, rounds)
            yield Row(
                f"{work}, peak memory", f"{max(peaks) / 1e6:.0f} MB", "under 1 GB", max(peaks) < MEMORY_CAP
            )


def evaluate(folder: str, peaks: list[int]) -> None:
    """Run the command, and add its peak memory to `peaks`."""
    files = f"{folder}/scores.csv", "--labels", f"{folder}/labels.csv"
    printed = python(
        "-c", WITH_PEAK, "evaluate", *files, "--id", "id", "--label", "label", "--score", "score"
    )
    peaks.append(int(printed.split()[-1]))
