import contextlib
import json
import os
import subprocess
import sys
import urllib.error
import urllib.request

from streameval.cli import main

TOKEN = "a=b+c/d=="
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
HOSTILE = '<b>"} 1&x=#猫'


@contextlib.contextmanager
def serving(path, *options, token=TOKEN):
    """The real command, on loopback. It gives the address and the process."""
    command = [sys.executable, "-m", "streameval", "monitor", "serve", path, "--port=0", *options]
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
