"""A save that fails or is killed leaves the old file or the new one."""

import os
import subprocess
import sys
import time

import pytest

import streameval as se
from tests.golden.recipes import cook

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")

SAVER = """
import sys, numpy as np, streameval as se
buffer = se.ScoreBuffer()
while True:
    buffer.update(np.arange(1_000_000) % 2, np.arange(1_000_000.0))
    buffer.save(sys.argv[1])
    print(flush=True)
"""


def bytes_drafted(folder):
    try:
        return sum(draft.stat().st_size for draft in folder.glob(".*.tmp"))
    except FileNotFoundError:
        return 0


def test_a_process_killed_while_saving_leaves_a_whole_file(tmp_path):
    caught_writing = 0
    for attempt in range(20):
        folder = tmp_path / str(attempt)
        folder.mkdir()
        with subprocess.Popen(
            [sys.executable, "-c", SAVER, folder / "state"], stdout=subprocess.PIPE
        ) as saver:
            try:
                saver.stdout.readline()
                deadline = time.monotonic() + 10
                while bytes_drafted(folder) <= attempt * 500_000:
                    assert time.monotonic() < deadline
            finally:
                saver.kill()
        count = se.load(folder / "state").compute()["count"]
        assert count > 0
        assert count % 1_000_000 == 0
        caught_writing += bytes_drafted(folder) > 0
        if caught_writing == 5:
            break
    assert caught_writing


@posix_only
def test_a_write_that_fails_leaves_the_old_file_and_no_draft(tmp_path):
    cook("buffer").save(tmp_path / "state")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))"
    run = subprocess.run(
        [sys.executable, "-c", limit + SAVER, tmp_path / "state"], capture_output=True, text=True
    )
    assert "File too large" in run.stderr
    assert [se.load(path).compute()["count"] for path in tmp_path.iterdir()] == [60]


@posix_only
def test_saving_again_keeps_links_and_permissions(tmp_path):
    se.LogLoss().save(tmp_path / "state")
    (tmp_path / "state").chmod(0o600)
    (tmp_path / "link").symlink_to("state")
    cook("log-loss").save(tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "state").stat().st_mode & 0o777 == 0o600
    assert se.load(tmp_path / "state").compute()["count"] == 60


@posix_only
def test_only_a_regular_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe"):
        with pytest.raises(se.InputError, match="not a regular file"):
            se.LogLoss().save(path)


def test_a_missing_folder_is_reported_under_the_callers_path(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent.{1,2}state'$"):
        se.LogLoss().save(tmp_path / "absent" / "state")


def test_a_save_waits_for_a_reader_that_holds_the_file(tmp_path, monkeypatch):
    """Only Windows refuses to replace an open file, so its refusal is imitated."""

    def replace(draft, target):
        if refusals:
            raise refusals.pop()
        os.replace(draft, target)  # noqa: PTH105

    monkeypatch.setattr(type(tmp_path), "replace", replace)
    refusals = [PermissionError()] * 3
    se.LogLoss().save(tmp_path / "state")
    assert (type(se.load(tmp_path / "state")), refusals) == (se.LogLoss, [])
