import pytest

import streameval as se
from streameval.evaluation import monitor_files
from tests.monitoring.ingest.logs import SETTINGS
from tests.monitoring.store.traffic import location_of
from tests.running import invoke


@pytest.fixture(autouse=True)
def _in_a_folder_with_small_commits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(monitor_files, "ROWS_PER_COMMIT", 250)


@pytest.fixture
def monitor(new_location):
    invoke("monitor", "init", location := new_location(), *SETTINGS, "--step", "1d")
    with se.Monitor(location) as monitor:
        yield monitor


@pytest.fixture
def command(monitor):
    """Runs a line such as "ingest a.csv" on the monitor, and returns all that it printed on one line."""

    def command(line, **more):
        name, *words = line.split()
        return " ".join("".join(invoke("monitor", name, location_of(monitor), *words, **more)).split())

    return command
