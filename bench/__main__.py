"""`python -m bench [GROUP...]` prints the table."""

import os
import platform
import sys
from collections.abc import Iterator
from importlib.metadata import version

from bench import (
    accuracy,
    alerts,
    binary,
    cells,
    command,
    coverage,
    entities,
    findings,
    gate,
    growth,
    intervals,
    job,
    joining,
    monitor,
    monitoring,
    multiclass,
    ranking,
    regression,
    scale,
    slices,
    training,
    verdicts,
)
from bench.measure import Row, markdown


def targets() -> Iterator[Row]:
    """Yield the rows of the first table in docs/reference/benchmarks.md, which take a few minutes."""
    yield from slices.all_rows()
    yield from binary.bounded()
    yield from intervals.cost()
    yield from binary.torch_batches()
    yield from monitoring.single_events()
    yield from cells.many_slices()
    yield from command.large_csv()
    yield from job.all_rows()
    yield from monitor.dashboard_rows()


GROUPS = {
    "targets": targets,
    "slices": slices.all_rows,
    "speed": binary.speed,
    "adaptive": binary.adaptive,
    "memory": binary.memory,
    "accuracy": accuracy.all_rows,
    "multiclass": multiclass.all_rows,
    "training": training.all_rows,
    "ranking": ranking.all_rows,
    "regression": regression.all_rows,
    "entities": entities.all_rows,
    "monitoring": monitoring.all_rows,
    "cells": cells.all_rows,
    "intervals": intervals.all_rows,
    "coverage": coverage.all_rows,
    "verdicts": verdicts.all_rows,
    "findings": findings.all_rows,
    "gate": gate.all_rows,
    "monitor": monitor.all_rows,
    "alerts": alerts.all_rows,
    "command": command.all_rows,
    "join": joining.all_rows,
    "growth": growth.all_rows,
    "scale": scale.all_rows,
    "spark": scale.spark,
}
PACKAGES = (
    "numpy",
    "scors",
    "rapidstats",
    "polars",
    "torch",
    "torchmetrics",
    "river",
    "scikit-learn",
    "pytrec-eval-terrier",
    "pandas",
    "pyarrow",
    "pyspark",
    "duckdb",
    "seqeval",
)

if __name__ == "__main__":  # The simulation's workers import this module.
    chosen = sys.argv[1:] or list(GROUPS)
    if not set(chosen) <= set(GROUPS):
        sys.exit(f"The groups are: {', '.join(GROUPS)}.")
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {versions}\n")
    for line in markdown(row for group in chosen for row in GROUPS[group]()):
        print(line, flush=True)
