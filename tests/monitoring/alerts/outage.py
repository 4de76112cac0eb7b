"""A monitor in which one slice fails and is mended, and a webhook on loopback that hears of it."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import streameval as se
from tests.monitoring.store.traffic import DAY, START, traffic

MARKUP = r"<b>@everyone</b> <!here> *[a](b)* :fire: \n &amp; 猫"
BROKEN_FROM, FOUND_AT, MENDED_AT = (START + days * DAY for days in (9, 12, 20))


def add_days(monitor, first, days, *, is_broken=False, shift=0, version=None):
    """Add rows whose labels come at once. In a broken slice, they have nothing to do with the scores."""
    rows = traffic(600 * days, days, seed=first, first=first).replace({"g": {"7": MARKUP}})
    if is_broken:
        rows.loc[rows.g == MARKUP, "y"] = rows.y[rows.g == MARKUP].to_numpy()[::-1]
    time = rows.ts + shift
    monitor.add_predictions(rows.id, rows.p, time=time, by={"g": rows.g}, model_version=version)
    monitor.add_labels(rows.id, rows.y, time=time, on_conflict="replace")
    monitor.settle()


def broken_monitor(location, **details):
    monitor = se.Monitor.create(location, se.BinaryEvaluator(), by=["g"], step="1d", ttl="1h")
    add_days(monitor, 0, 9, **details)
    add_days(monitor, 9, 3, is_broken=True, **details)
    return monitor


def mend(monitor):
    """Correct the labels of the broken days, and add healthy ones up to `MENDED_AT`."""
    add_days(monitor, 9, 3)
    add_days(monitor, 12, 8)


class Webhook(ThreadingHTTPServer):
    """It keeps the JSON that it has accepted. While `may_answer` is clear, it leaves requests waiting."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"json://{self.address}/secret-path"
        self.messages, self.requests, self.status = [], 0, 200
        self.may_answer = threading.Event()
        self.may_answer.set()

    @property
    def events(self):
        """The start of each title, such as "Opened: Incident 1"."""
        return [message["title"].partition(" in ")[0] for message in self.messages]

    def handle_error(self, request, client_address):
        """A sender that was killed cannot be answered."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message, status = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server.status
        self.server.requests += 1
        self.server.may_answer.wait(120)
        if status == 200:
            self.server.messages.append(message)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(b"ok")

    def log_message(self, *arguments):
        pass


@contextmanager
def listening():
    with Webhook() as webhook:
        threading.Thread(target=webhook.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield webhook
        finally:
            webhook.may_answer.set()
            webhook.shutdown()
