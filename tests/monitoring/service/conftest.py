import pytest

import streameval as se
from tests.monitoring.service.serving import HOSTILE, serving, wait_for_steps
from tests.monitoring.store.traffic import DAY, START, label, predict, traffic


@pytest.fixture(scope="session")
def broken(tmp_path_factory):
    """A served monitor in which one slice is noise on the last of six days, and its rows."""
    rows, path = traffic(24_000), tmp_path_factory.mktemp("broken") / "m.db"
    rows["g"] = rows.g.replace("7", HOSTILE)
    is_dead = (rows.ts >= START + 5 * DAY) & (rows.g == HOSTILE)
    rows.loc[is_dead, "p"] = rows.p[is_dead].to_numpy()[::-1]
    with se.Monitor.create(path, se.BinaryEvaluator(), by=["g"], step="6h", ttl="1d") as monitor:
        predict(monitor, rows)
        label(monitor, rows)
        monitor.settle()
    with serving(path, "--reference=3d") as (address, _):
        wait_for_steps(address)
        yield address, rows
