import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from streameval import cli
from streameval.cli.commands import streameval


@pytest.fixture
def call(tmp_path, monkeypatch):
    """In this process, which is much quicker."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli, "_end", sys.exit)

    def call(line, status=0, **texts):
        for suffix, text in texts.items():
            Path(f"a.{suffix}").write_text(text)
        result = CliRunner().invoke(streameval, shlex.split(line), catch_exceptions=False)
        assert (result.exit_code, "unexpected" in result.stderr) == (status, False), result.output
        return json.loads(result.stdout) if "--json" in line else " ".join(result.output.split())

    return call


@pytest.fixture
def run(tmp_path):
    (tmp_path / "a.csv").write_text("y,p,w,name,z\n0,0.1,1,ham,-3\n1,0.2,2,spam,4\n")
    (tmp_path / "b.csv").write_text("w,p,y,z,name\n3,0.8,0,5,ham\n4,0.9,1,6,spam\n")

    (tmp_path / "c.csv").write_text(
        "y,guess,cat,dog,7,odd\ncat,cat,.5,.3,.2,\n7,dog,.1,.6,.3,x\ndog,dog,0,1,0,\n"
    )

    def run(*arguments, status=0, stdin=None):
        command = [sys.executable, "-m", "streameval", *arguments]
        result = subprocess.run(command, cwd=tmp_path, input=stdin, capture_output=True)
        result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
        assert (result.returncode, "Traceback" in result.stderr) == (status, False), result.stderr
        return result

    return run
