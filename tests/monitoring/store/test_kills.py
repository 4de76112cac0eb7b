import random
import time

from tests.monitoring.store import killing
from tests.monitoring.store.killing import acknowledged, calls_of, started, wait_until
from tests.monitoring.store.traffic import DAY, START, assert_holds, location_of, traffic

KILLS = 60
KINDS = ["state"], ["predictions", "labels"], ["predictions", "labels"], ["labels", "predictions"]


def test_every_acknowledged_row_counts_once_through_many_kills(create, tmp_path):
    monitor, rows, chance = create(step="1d", ttl="2d"), traffic(4000, days=16), random.Random(0)
    location, logs = location_of(monitor), [tmp_path / f"writer {writer}" for writer in range(len(KINDS))]
    calls = [calls_of(rows, writer, kinds) for writer, kinds in enumerate(KINDS)]
    jobs = [(killing.write, location, *job) for job in zip(logs, calls, strict=True)]
    jobs += [(killing.read, location), (killing.settle, location)]
    processes, exit_codes = [started(*job) for job in jobs], []
    try:
        for kill in range(KILLS):
            due = 0.9 * kill / KILLS * sum(map(len, calls))  # This spreads the kills over the work.
            wait_until(lambda due=due: sum(map(acknowledged, logs)) >= due)
            time.sleep(chance.random() / 200)
            (process := processes[at := chance.randrange(len(jobs))]).kill()
            process.join()
            exit_codes.append(process.exitcode)
            processes[at] = started(*jobs[at])
        for process in processes[: len(logs)]:
            process.join(120)
        assert [process.exitcode for process in processes] == [0] * len(logs) + [None] * 2
    finally:
        for process in processes:
            process.kill()
            process.join()
    assert set(exit_codes) - {0} == {-9}
    assert_holds(monitor, rows)
    monitor.settle()
    assert monitor.status()["settled_until"].timestamp() > START + 8 * DAY
    assert_holds(monitor, rows)
