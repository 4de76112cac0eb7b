import pytest

import streameval as se


@pytest.fixture
def create(new_location):
    """Makes monitors in each kind of database in turn."""
    made = []

    def create(template=None, **settings):
        settings = {"by": ["g"], "step": "6h", "ttl": "1d"} | settings
        template = se.BinaryEvaluator() if template is None else template
        made.append(se.Monitor.create(new_location(), template, **settings))
        return made[-1]

    yield create
    for monitor in made:
        monitor.close()
