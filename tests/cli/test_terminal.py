"""Progress, Ctrl-C and closed pipes."""

import os
import signal
import subprocess
import sys

import pytest

pty = pytest.importorskip("pty")

COMMAND = [sys.executable, "-m", "streameval", "evaluate", "--label", "y", "--score", "p"]


@pytest.mark.parametrize(("path", "shown"), [("rows.csv", "100%"), ("-", "2,000 rows")])
def test_a_terminal_gets_a_progress_bar(tmp_path, path, shown):
    (tmp_path / "rows.csv").write_bytes(rows := b"y,p\n" + b"0,0.1\n1,0.9\n" * 1000)
    screen, terminal = pty.openpty()
    subprocess.run(
        [*COMMAND, path], cwd=tmp_path, input=rows, stdout=subprocess.PIPE, stderr=terminal, check=True
    )
    assert shown in os.read(screen, 1 << 16).decode()
    os.close(screen), os.close(terminal)


def test_ctrl_c_ends_quietly():
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    # A shell starts background jobs with the signal ignored.
    heed = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen([*COMMAND, "-"], **pipes, preexec_fn=heed) as process:
        process.stdin.write(b"y,p\n" + b"0,0.1\n" * 2_000_000)  # It returns once the command is reading.
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=60), process.returncode) == ((b"", b""), 130)


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([*COMMAND, "-"], input=b"y,p\n0,0.1\n", stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.stderr, result.returncode) == (b"", 141)
