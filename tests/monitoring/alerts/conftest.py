import pytest

import streameval as se
from streameval.inputs import times
from streameval.monitoring.alerts import metric_history
from streameval.monitoring.store.store import Store
from tests.monitoring.alerts import days
from tests.monitoring.alerts.outage import broken_monitor, listening
from tests.monitoring.store.traffic import location_of


@pytest.fixture(scope="session")
def broken_original(tmp_path_factory):
    with broken_monitor(tmp_path_factory.mktemp("broken") / "original.db") as monitor:
        metric_history.refresh(Store(location_of(monitor)), "1d")  # So that no test's first check has to.
        yield monitor


@pytest.fixture
def broken(broken_original, new_location):
    """A monitor that has a broken slice and has never been checked, in each kind of database in turn."""
    broken_original.copy(location := new_location())
    with se.Monitor(location) as monitor:
        yield monitor


@pytest.fixture
def broken_file(broken_original, tmp_path):
    """The same in SQLite only, for a test that does not depend on the database."""
    broken_original.copy(tmp_path / "fraud.db")
    with se.Monitor(tmp_path / "fraud.db") as monitor:
        yield monitor


@pytest.fixture
def webhook(monkeypatch):
    pytest.importorskip("apprise")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with listening() as webhook:
        yield webhook


@pytest.fixture
def monitor(new_location):
    with days.new_monitor(new_location()) as opened:
        yield opened


@pytest.fixture
def local(tmp_path):
    """A monitor on SQLite alone, for a test whose SQL another test runs on both databases."""
    with days.new_monitor(tmp_path / "local.db") as opened:
        yield opened


@pytest.fixture
def set_clock(monkeypatch):
    """A function that sets the clock to a time in days, so that a test can span weeks."""
    return lambda day: monkeypatch.setattr(times, "now", lambda: days.START + day * days.DAY)
