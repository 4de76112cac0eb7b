"""Workers for the tests of `kill -9`. A writer sends again each batch that was not acknowledged."""

import json
import multiprocessing
import os
import time
import urllib.request
import warnings
from http.client import HTTPException
from pathlib import Path

import streameval as se

WRITERS = 4
TOKEN = "a=b+c/d=="
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# Its children start at once, and none inherits the threads of the tests.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["streameval", __name__])


def post(address, route, body):
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {TOKEN}"}
    with DIRECT.open(
        urllib.request.Request(f"{address}/{route}", json.dumps(body).encode(), headers), timeout=60
    ) as answer:
        return json.load(answer)


def acknowledged(folder, writer):
    path = Path(folder) / f"writer {writer}"
    return path.stat().st_size if path.exists() else 0


def write(folder, writer, batches, address=None):
    """Send batches in step with the other writers, whose rows would be late if this one got far ahead."""
    warnings.simplefilter("ignore")
    monitor = None if address else se.Monitor(Path(folder) / "0.db")
    log = os.open(Path(folder) / f"writer {writer}", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    while (done := acknowledged(folder, writer)) < len(batches):
        if min(acknowledged(folder, other) for other in range(WRITERS)) < done - 1:
            time.sleep(0.002)
            continue
        rows = batches[done]
        if address:
            try:
                post(
                    address,
                    "predictions",
                    {"ids": rows["id"], "scores": rows["p"], "time": rows["ts"], "by": {"g": rows["g"]}},
                )
                post(address, "labels", {"ids": rows["id"], "labels": rows["y"], "time": rows["lts"]})
            except (OSError, ValueError, HTTPException):
                time.sleep(0.05)
                continue
        elif writer:
            monitor.add_predictions(rows["id"], rows["p"], time=rows["ts"], by={"g": rows["g"]})
            monitor.add_labels(rows["id"], rows["y"], time=rows["lts"])
        else:
            (panes := monitor.template).update(rows["y"], rows["p"], time=rows["ts"], by={"g": rows["g"]})
            monitor.add(panes, source=f"batch {done}")
        os.write(log, b".")


def read(folder):
    """Check that a reader never sees part of a batch, part of a settled pane, or fewer rows than before."""
    monitor, highest_count = se.Monitor(Path(folder) / "0.db"), 0
    while True:
        result = monitor.between(None, None).compute()
        assert (
            highest_count
            <= (highest_count := result.overall["count"])
            == sum(report["count"] for report in result.values())
        )
        assert highest_count % 20 == 0
        time.sleep(0.01)  # Or it would take a core from the writers.


def settle(folder):
    monitor = se.Monitor(Path(folder) / "0.db")
    while True:
        monitor.settle()
        time.sleep(0.01)


def started(target, *arguments):
    (process := PROCESSES.Process(target=target, args=arguments, daemon=True)).start()
    return process


def batches_of(rows, writer):
    """Return one writer's batches, which have twenty rows each and are in the order of time."""
    return [rows[at : at + 20].to_dict("list") for at in range(20 * writer, len(rows), 20 * WRITERS)]
