"""Runs the service's heavy steps in the background, and knows which of them are failing or stuck."""

import itertools
import logging
import threading
import time
from collections.abc import Callable, Mapping

from streameval.errors import Error

EVERY_SECONDS = 60.0
OVERDUE_SECONDS = 600.0  # What a step prepared is not served once it is this old.
LOG = logging.getLogger("streameval.monitoring.service")


Steps = Mapping[str, Callable[[], object]]


class Worker:
    """Runs some named steps again and again. Other threads may ask how they are doing.

    Each group of steps runs in order in a thread of its own, so it cannot hold up another group. A group
    begins after the first round of the one before it.
    """

    def __init__(self, *groups: Steps) -> None:
        self._groups, names = groups, [name for steps in groups for name in steps]
        self._succeeded_at = dict.fromkeys(names, time.monotonic())
        self._has_failed = dict.fromkeys(names, False)

    def start(self, group: int = 0) -> None:
        """Begin to work, until the process ends."""
        if group < len(self._groups):
            threading.Thread(target=self._run_forever, args=(group,), daemon=True).start()

    def _run_forever(self, group: int) -> None:
        """Begin a round at once and then every minute. After a long one, rest for a quarter of its time."""
        for number in itertools.count():
            start = time.monotonic()
            self.run_once(group)
            if number == 0:
                self.start(group + 1)
            took = time.monotonic() - start
            time.sleep(max(EVERY_SECONDS - took, min(took / 4, EVERY_SECONDS)))

    def run_once(self, group: int = 0) -> None:
        """Run each step of a group, whatever became of the ones before it."""
        for name, step in self._groups[group].items():
            try:
                step()
            except Exception as error:
                self._has_failed[name] = True
                LOG.error("The step %r failed. %s", name, error, exc_info=not isinstance(error, Error))
            else:
                self._succeeded_at[name], self._has_failed[name] = time.monotonic(), False

    def ages(self) -> dict[str, float]:
        """Return the seconds since each step last succeeded, or since the start if it never has."""
        return {name: time.monotonic() - moment for name, moment in self._succeeded_at.items()}

    def overdue_steps(self) -> list[str]:
        """Return the steps that have not succeeded for a long time, as none does if the worker is stuck."""
        return [name for name, age in self.ages().items() if age > OVERDUE_SECONDS]

    def failing_steps(self) -> list[str]:
        """Return the steps that failed when they last ran, or that are overdue."""
        overdue = self.overdue_steps()
        return [name for name, has_failed in self._has_failed.items() if has_failed or name in overdue]
