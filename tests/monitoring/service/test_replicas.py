"""Two replicas of the real service, which are killed under their clients, as their database is."""

import contextlib
import random
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException

import pytest

import streameval as se
from tests import postgres
from tests.monitoring.service.serving import ask, serve
from tests.monitoring.store.killing import WRITERS, calls_of, started, wait_until
from tests.monitoring.store.traffic import assert_holds, query, traffic


@pytest.fixture(scope="module")
def server(needs_postgres):
    # With these settings a kill loses the last ten seconds of any client that does not ask for more.
    with postgres.running_server(fsync="off", synchronous_commit="off", wal_writer_delay="10s") as server:
        yield server


class Replica:
    def __init__(self, location, log):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.location, self.log, self.address = location, log, f"http://127.0.0.1:{self.port}"
        self.start()

    def start(self):
        self.process = started(serve, self.location, self.port, self.log)
        wait_until(lambda: not self.process.is_alive() or answer_of(f"{self.address}/health")[0] == 200)

    def kill(self):
        self.process.kill()
        self.process.join()
        assert self.process.exitcode == -9, self.log.read_text()


def answer_of(address, body=None):
    try:
        return ask(address, body)
    except (OSError, HTTPException):
        return None, None


def body_of(route, rows):
    if route == "labels":
        return {"ids": rows["id"], "labels": rows["y"], "time": rows["lts"]}
    return {"ids": rows["id"], "scores": rows["p"], "time": rows["ts"], "by": {"g": rows["g"]}}


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_every_acknowledged_row_counts_once_through_kills(kind, request, tmp_path):
    databases = [request.getfixturevalue("server")] if kind == "postgres" else []
    location = databases[0].new_url() if databases else str(tmp_path / "m.db")
    rounds, calls_per_round = 24 if databases else 6, 16
    rows, chance = traffic(10 * rounds * calls_per_round, days=16), random.Random(0)
    se.Monitor.create(location, se.BinaryEvaluator(), by=["g"], step="1d").close()
    permits, has_ended, statuses = threading.Semaphore(0), threading.Event(), []

    def send(writer):
        """Send each batch until it is acknowledged, and never after that."""
        calls, own_chance = calls_of(rows, writer), random.Random(writer)
        own_chance.shuffle(calls)
        for route, batch in calls:
            permits.acquire()
            while not has_ended.is_set():
                status, answer = answer_of(
                    f"{own_chance.choice(replicas).address}/{route}", body_of(route, batch)
                )
                statuses.append(status)
                if status == 200:
                    assert (answer["added"], answer["duplicates"]) in [(20, 0), (0, 20)]
                    break
                assert status in (None, 503), answer
                time.sleep(0.02)

    def wait_for_answers(count):
        wait_until(
            lambda: (
                statuses.count(200) >= count or any(client.done() and client.result() for client in clients)
            )
        )

    with contextlib.ExitStack() as stack:
        replicas = []
        for _ in range(2):
            replicas.append(Replica(location, tmp_path / "log"))
            stack.callback(replicas[-1].kill)
        pool = stack.enter_context(ThreadPoolExecutor(WRITERS))
        stack.callback(permits.release, len(rows))
        stack.callback(has_ended.set)
        clients, victims = [pool.submit(send, writer) for writer in range(WRITERS)], replicas + databases
        for number in range(rounds):
            permits.release(calls_per_round)  # So that the clients are busy at every kill.
            wait_for_answers(number * calls_per_round + chance.randint(1, 6))
            time.sleep(chance.random() / 100)
            (victim := victims[number % len(victims)]).kill()
            victim.start()
        wait_for_answers(rounds * calls_per_round)

    assert set(statuses) == {200, None, *(503 for _ in databases)}
    with se.Monitor(location) as monitor:
        assert_holds(monitor, rows)
        assert sorted(query(monitor, "SELECT id FROM scored_rows").id) == sorted(rows.id)
        assert monitor.status().items() >= {"joined": len(rows), "early": 0, "conflicts": 0}.items()
    log = (tmp_path / "log").read_text()
    assert (postgres.PASSWORD in log, "Traceback" in log) == (False, False), log


def test_a_replica_outlives_its_database_and_shows_no_password(server, tmp_path):
    se.Monitor.create(location := server.new_url(), se.BinaryEvaluator(), by=["g"]).close()
    ((_, batch), _), replica = calls_of(traffic(20), 0), Replica(location, tmp_path / "log")
    requests = [(route, body_of(route, batch)) for route in ("predictions", "labels")]
    requests = [("health", None), ("", None), *requests, ("", None), ("report", None), ("metrics", None)]
    try:
        server.kill()
        try:
            failures = [ask(f"{replica.address}/{route}", body) for route, body in requests]
        finally:
            server.start()
        answers = [ask(f"{replica.address}/{route}", body) for route, body in requests]
    finally:
        replica.kill()
    assert [status for status, _ in failures + answers] == [503] * len(requests) + [200] * len(requests)
    assert (failures[0][1], answers[0][1]) == ({"status": "failing"}, {"status": "ok"})
    assert "Check that the server runs" in failures[2][1]["error"]
    assert "streameval monitor ingest" in answers[1][1]
    assert answers[-2][1]["metrics"]["count"] == 20
    assert postgres.PASSWORD not in f"{failures} {answers} {replica.log.read_text()}"
