import pytest

import streameval as se


@pytest.fixture
def create(tmp_path):
    made = []

    def create(template=None, **settings):
        settings = {"by": ["g"], "step": "6h", "ttl": "1d"} | settings
        template = se.BinaryEvaluator() if template is None else template
        made.append(se.Monitor.create(tmp_path / f"{len(made)}.db", template, **settings))
        return made[-1]

    yield create
    for monitor in made:
        monitor.close()
