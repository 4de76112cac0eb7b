import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.running import Printed, invoke

SAMPLES = {
    "a.csv": "y,p,w,name,z\n0,0.1,1,ham,-3\n1,0.2,2,spam,4\n",
    "b.csv": "w,p,y,z,name\n3,0.8,0,5,ham\n4,0.9,1,6,spam\n",
    "c.csv": "y,guess,cat,dog,7,odd\ncat,cat,.5,.3,.2,\n7,dog,.1,.6,.3,x\ndog,dog,0,1,0,\n",
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the command in this process, in a folder that has the sample files, and checks its exit status."""
    for name, text in SAMPLES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    return invoke


@pytest.fixture
def call(run):
    """Runs a line of words, after writing each keyword to the file `a.KEYWORD`.

    It returns the JSON, or else all that was printed on one line.
    """

    def call(line, status=0, **texts):
        for suffix, text in texts.items():
            Path(f"a.{suffix}").write_text(text, "utf-8")
        printed = run(*shlex.split(line), status=status)
        if "--json" in line and printed.stdout:
            return json.loads(printed.stdout)
        return " ".join((printed.stdout + printed.stderr).split())

    return call


@pytest.fixture
def pipe_into(run):
    """Runs the command as a separate process, so that its standard input is a real pipe."""

    def pipe_into(data, *arguments, status=0):
        command = [sys.executable, "-m", "streameval", *arguments]
        result = subprocess.run(command, input=data, capture_output=True)
        assert (result.returncode, b"Traceback" in result.stderr) == (status, False), result.stderr
        return Printed(result.stdout.decode(), result.stderr.decode())

    return pipe_into
