import pytest

from streameval.summaries import tree

USUAL_CROWDING = tree._CROWDED


@pytest.fixture
def ordinary_bins(tiny, monkeypatch):
    """Undo the part of `tiny` that takes a few rows for a tight cluster, in which their order matters."""
    monkeypatch.setattr(tree, "_CROWDED", USUAL_CROWDING)
