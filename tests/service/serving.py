import contextlib
import json
import os
import subprocess
import sys
import urllib.error
import urllib.request

from tests.store.killing import DIRECT

HOSTILE = '<b>"} 1&x=#猫'


@contextlib.contextmanager
def serving(path, *options, token=""):
    """The real command, on loopback. It gives the address and the process."""
    command = [sys.executable, "-m", "streameval", "monitor", "serve", path, "--port=0", *options]
    environment = os.environ | {"STREAMEVAL_TOKEN": token}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield process.stdout.readline().split()[-1], process
        finally:
            process.kill()


def ask(address, body=None, **headers):
    """The status and the answer, which is parsed if it is JSON."""
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    try:
        answer = DIRECT.open(
            urllib.request.Request(address, data, {"Content-Type": "application/json"} | headers)
        )
    except urllib.error.HTTPError as error:
        answer = error
    with answer:
        text = answer.read().decode()
        return answer.status, json.loads(text) if "json" in answer.headers["Content-Type"] else text
