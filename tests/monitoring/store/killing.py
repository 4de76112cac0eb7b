"""Workers for the tests of `kill -9`. A writer sends again only the batch that was not acknowledged."""

import multiprocessing
import os
import time
from pathlib import Path

import streameval as se

WRITERS = 4
# Its children start at once, and none inherits the threads of the tests.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        __name__,
        "sqlalchemy.dialects.postgresql",
        "sqlalchemy.dialects.sqlite",
        "streameval.cli.commands",
        "streameval.monitoring.service.app",
        "streameval.monitoring.monitor",
        "streameval.monitoring.store.postgres",
    ]
)


def acknowledged(log):
    return Path(log).stat().st_size if Path(log).exists() else 0


def write(location, log, calls):
    """Make the calls that the log does not have yet, and add a byte to it as each one returns."""
    monitor, file = se.Monitor(location), os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    for kind, rows in calls[acknowledged(log) :]:
        if kind == "predictions":
            monitor.add_predictions(rows["id"], rows["p"], time=rows["ts"], by={"g": rows["g"]})
        elif kind == "labels":
            monitor.add_labels(rows["id"], rows["y"], time=rows["lts"])
        else:
            (panes := monitor.template).update(rows["y"], rows["p"], time=rows["ts"], by={"g": rows["g"]})
            monitor.add(panes, source=rows["id"][0])
        os.write(file, b".")


def read(location):
    """Check that a reader never sees part of a batch, or fewer rows than before."""
    monitor, highest_count = se.Monitor(location), 0
    while True:
        result = monitor.between(None, None).compute()
        assert (
            highest_count
            <= (highest_count := result.overall["count"])
            == sum(report["count"] for report in result.values())
        )
        assert highest_count % 20 == 0
        time.sleep(0.05)  # Or it would take a core from the writers.


def settle(location):
    monitor = se.Monitor(location)
    while True:
        monitor.settle()
        time.sleep(0.05)


def create(location, barrier):
    """Make a monitor at the same moment as other processes do, or exit with 3 if one of them was faster."""
    barrier.wait()
    try:
        se.Monitor.create(location, se.BinaryEvaluator(), by=["g"], step="1d").close()
    except se.InputError as error:
        os._exit(3 if "exists already" in str(error) else 4)


def started(target, *arguments):
    (process := PROCESSES.Process(target=target, args=arguments, daemon=True)).start()
    return process


def calls_of(rows, writer, kinds=("predictions", "labels")):
    """Return one writer's calls, which have twenty rows each and are in the order of time."""
    batches = [rows[at : at + 20].to_dict("list") for at in range(20 * writer, len(rows), 20 * WRITERS)]
    return [(kind, batch) for batch in batches for kind in kinds]


def wait_until(condition):
    """The deadline only turns a hang into a failure."""
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)
