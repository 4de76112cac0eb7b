"""Interrupts an ingest at a chosen moment. Child processes import this, so it imports little."""

import os
import signal
from contextlib import contextmanager
from itertools import count

import sqlalchemy as sa

from streameval.evaluation import monitor_files
from tests.running import invoke


@contextmanager
def before_statement(number, action, holding=""):
    """Call `action` just before this process runs its nth SQL statement that holds some text."""
    numbers = count(1)

    def listener(connection, cursor, statement, *others):
        if holding in statement and next(numbers) == number:
            action()

    sa.event.listen(sa.Engine, "before_cursor_execute", listener)
    try:
        yield
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", listener)
    assert next(numbers) > number


def ingest_in_child(folder, location, line, barrier=None):
    """Ingest when all have reached the barrier, or without one, be killed in the third commit."""
    os.chdir(folder)
    monitor_files.ROWS_PER_COMMIT = 100
    if barrier:
        with before_statement(1, barrier.wait, "finished_files"):
            invoke("monitor", "ingest", location, *line.split())
    else:
        with before_statement(2, lambda: os.kill(os.getpid(), signal.SIGKILL), "UPDATE sources"):
            invoke("monitor", "ingest", location, *line.split())
