"""The server under many connections and large bodies."""

import contextlib
import http.client
import json
import os
import resource
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import streameval as se
from tests.monitoring.service.serving import TOKEN, serving

HEADERS = {"Content-Type": "application/json", "Authorization": f"Bearer {TOKEN}"}
TOO_LARGE = {"error": "The body is over 16 MB.\nSend smaller batches."}
MEGABYTE = b" " * 10**6
LABEL = b'{"ids": [1], "labels": [1]}'


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("server") / "m.db"
    se.Monitor.create(path, se.BinaryEvaluator(), step="1d", ttl="2d").close()
    return path


@pytest.fixture(scope="module")
def served(path):
    with serving(path) as served:
        yield served


def connect(address):
    """The timeout only turns a hang into a failure."""
    return contextlib.closing(http.client.HTTPConnection(urlsplit(address).netloc, timeout=30))


def post(connection, body, **headers):
    """A body that is a list is sent in chunks, unless a header gives its length."""
    connection.request("POST", "/labels", body, HEADERS | headers)
    response = connection.getresponse()
    return response.status, json.load(response)


def open_idle_connections(stack, address, count):
    connections = [stack.enter_context(connect(address)) for _ in range(count)]
    for connection in connections:
        connection.request("GET", "/health")
        assert json.load(connection.getresponse()) == {"status": "ok"}
    return connections


def test_idle_connections_stay_open_and_block_nobody(served):
    count = 1100  # This is more than `select` can watch.
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] < 4 * count:
        pytest.skip("The limit on open files is too low.")
    with contextlib.ExitStack() as stack:
        first, *_, last = open_idle_connections(stack, served[0], count)
        assert post(first, LABEL)[0] == post(last, LABEL)[0] == 200


def test_idle_connections_make_way_when_open_files_run_short(path):
    limited = ["sh", "-c", 'ulimit -n 200 && exec "$@"', "sh", sys.executable]
    command = [*limited, "-m", "streameval", "monitor", "serve", path, "--port=0"]
    environment = os.environ | {"STREAMEVAL_TOKEN": TOKEN}
    with contextlib.ExitStack() as stack:
        process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, env=environment))
        stack.callback(process.kill)
        address = process.stdout.readline().split()[-1].decode()
        uploading = stack.enter_context(connect(address))
        uploading.request("POST", "/labels", LABEL[:5], HEADERS | {"Content-Length": str(len(LABEL))})
        first, *_, last = open_idle_connections(stack, address, 60)
        assert first.sock.recv(1) == b""
        assert post(last, LABEL)[0] == 200
        uploading.send(LABEL[5:])
        assert uploading.getresponse().status == 200


@pytest.mark.parametrize("is_chunked", [False, True])
@pytest.mark.parametrize("size", [16_000_000, 16_000_001, 33_000_000])
def test_a_body_over_the_limit_gets_the_message_and_keeps_its_connection(served, size, is_chunked):
    body = LABEL.ljust(size)
    with connect(served[0]) as connection:
        status, answer = post(connection, [body] if is_chunked else body)
        assert status == 200 if size == 16_000_000 else (status, answer) == (413, TOO_LARGE)
        assert post(connection, LABEL)[0] == 200


@pytest.mark.skipif(shutil.which("curl") is None, reason="It needs curl.")
@pytest.mark.parametrize("options", [[], ["-H", "Transfer-Encoding: chunked"]], ids=["whole", "chunked"])
def test_curl_gets_the_message(served, options):
    headers = [f"-H{name}: {value}" for name, value in HEADERS.items()]
    command = [
        "curl",
        "-s",
        "--noproxy",
        "*",
        *headers,
        *options,
        "--data-binary",
        "@-",
        f"{served[0]}/labels",
    ]
    answer = subprocess.run(command, input=MEGABYTE * 33, capture_output=True, check=True)
    assert json.loads(answer.stdout) == TOO_LARGE


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
@pytest.mark.parametrize("headers", [{}, {"Content-Length": str(300 * 10**6)}], ids=["chunked", "whole"])
def test_a_huge_body_is_not_kept(served, headers):
    address, process = served
    folder = Path("/proc", str(process.pid))

    def bytes_held():
        resident = int((folder / "statm").read_text().split()[1]) * resource.getpagesize()
        file_sizes = []
        for file in (folder / "fd").iterdir():
            with contextlib.suppress(FileNotFoundError):  # The server may close it meanwhile.
                file_sizes.append(file.stat().st_size)
        return resident + sum(file_sizes)

    def body():
        before = bytes_held()
        yield from [MEGABYTE] * 299
        assert bytes_held() - before < 100 * 10**6
        yield MEGABYTE

    with connect(address) as connection:
        assert post(connection, body(), **headers) == (413, TOO_LARGE)


@pytest.mark.parametrize("start", [b"1;", b"0\r\n"], ids=["chunk size", "trailer"])
def test_a_line_between_chunks_may_not_go_on_forever(served, start):
    address = urlsplit(served[0])
    with socket.create_connection((address.hostname, address.port), timeout=30) as connection:
        connection.sendall(b"POST /labels HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n" + start)
        with pytest.raises(ConnectionError):
            connection.sendall(MEGABYTE * 30)
