import contextlib
import json
import os
import subprocess
import sys
import time
import urllib.error
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from streameval.cli import main

TOKEN = "a=b+c/d=="
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
HOSTILE = '<b>"} 1&x=#猫'


# The command, with a worker that does not wait a minute between its rounds.
HURRIED = """
import streameval.cli, streameval.monitoring.service.worker as worker
worker.EVERY_SECONDS = 0.2
streameval.cli.main()
"""


@contextlib.contextmanager
def serving(path, *options, token=TOKEN, program=None):
    """The real command, on loopback, or a `program` that ends in it. It gives the address and the process."""
    start = ["-c", program] if program else ["-m", "streameval"]
    command = [sys.executable, *start, "monitor", "serve", path, "--port=0", *options]
    environment = os.environ | {"STREAMEVAL_TOKEN": token}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield process.stdout.readline().split()[-1], process
        finally:
            process.kill()


def serve(location, port, log):
    """The real command too, as a target for `started`, which is much quicker than a new Python."""
    os.environ["STREAMEVAL_TOKEN"] = TOKEN
    for descriptor in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT), descriptor)
    sys.argv[1:] = ["monitor", "serve", location, f"--port={port}"]
    main()


def ask(address, body=None, **headers):
    """The status and the answer, which is parsed if it is JSON. A header that is None is not sent."""
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {TOKEN}"} | headers
    headers = {name: value for name, value in headers.items() if value is not None}
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    try:
        answer = DIRECT.open(urllib.request.Request(address, data, headers), timeout=120)
    except urllib.error.HTTPError as error:
        answer = error
    with answer:
        text = answer.read().decode()
        return answer.status, json.loads(text) if "json" in answer.headers["Content-Type"] else text


def samples(address, *names):
    """The samples of a scrape, or of the metrics with these names."""
    text = ask(f"{address}/metrics?{'&'.join(f'name[]={name}' for name in names)}")[1]
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def wait_for_round(address):
    """Wait until every step of the worker has succeeded since this call, as if it had begun a round now."""
    wait_for_steps(address, time.monotonic())
    wait_for_steps(address, time.monotonic())


def wait_for_steps(address, since=None, patience=120):
    """Wait until every step has succeeded since a time, or else since the start."""

    def are_done():
        before = time.monotonic()
        ages = {
            sample.labels["step"]: sample.value
            for sample in samples(address, "streameval_worker_age_seconds")
        }
        if since is None:  # Until it has run, the last step is the oldest.
            return ages["deliver"] < ages["settle"] - 1e-4
        return before - max(ages.values()) > since

    deadline = time.monotonic() + patience
    while not are_done():
        assert time.monotonic() < deadline
        time.sleep(0.05)
