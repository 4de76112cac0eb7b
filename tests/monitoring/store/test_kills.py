import random
import time

from tests.monitoring.store import killing
from tests.monitoring.store.killing import WRITERS, acknowledged, batches_of, started
from tests.monitoring.store.traffic import DAY, START, assert_holds, traffic


def test_every_acknowledged_row_counts_once_through_a_hundred_kills(create, tmp_path):
    monitor, rows, chance = create(step="1d", ttl="2d"), traffic(8000, days=16), random.Random(0)
    jobs = [(killing.write, tmp_path, writer, batches_of(rows, writer)) for writer in range(WRITERS)]
    jobs += [(killing.read, tmp_path), (killing.settle, tmp_path)]
    processes, deadline = [started(*job) for job in jobs], time.monotonic() + 240
    try:
        for kill in range(100):
            while acknowledged(tmp_path, chance.randrange(WRITERS)) < 0.9 * kill:  # Spread over the work.
                assert time.monotonic() < deadline
                time.sleep(0.001)
            time.sleep(chance.random() / 200)
            (process := processes[at := chance.randrange(len(jobs))]).kill()
            process.join()
            assert process.exitcode in (-9, 0)
            processes[at] = started(*jobs[at])
        for process in processes[:WRITERS]:
            process.join(120)
        assert [process.exitcode for process in processes] == [0] * WRITERS + [None] * 2
    finally:
        for process in processes:
            process.kill()
            process.join()
    status = monitor.status()
    assert status["settled_until"].timestamp() > START + 8 * DAY
    assert status["duplicates"] > 0
    assert_holds(monitor, rows)
