"""Fixtures for all the tests of the adapters."""

import sys

import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(scope="module", autouse=True)
def _one_thread():
    """Use one thread, since on data this small a pool's threads spend more time waiting than working."""
    with threadpool_limits(1):
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)
        yield
