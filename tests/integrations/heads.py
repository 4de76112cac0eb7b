"""A table of sentences with two outputs each, which Dask and Spark must evaluate as one process does."""

import numpy as np
import pandas as pd

import streameval as se
from tests.checks import assert_close, filled
from tests.laws.entity_cases import TAGS

_RANDOM = np.random.default_rng(0)
_LENGTHS = _RANDOM.integers(9, size=200)
SENTENCES = pd.DataFrame(
    {name: [_RANDOM.choice(TAGS, length).tolist() for length in _LENGTHS] for name in ("tags", "guess")}
    | {"intent": _LENGTHS % 3, "heard": _RANDOM.integers(3, size=200), "app": _LENGTHS % 2}
)
HEADS = se.Sliced(se.Collection({"slots": se.EntityEvaluator(), "intent": se.ConfusionMatrix()}))
COLUMNS_OF_HEADS = {"members": {"slots": ("tags", "guess"), "intent": ("intent", "heard")}, "by": "app"}


def assert_heads_are_as_in_one_process(found):
    batch = {"slots": (SENTENCES.tags, SENTENCES.guess), "intent": (SENTENCES.intent, SENTENCES.heard)}
    expected = filled(HEADS.fresh(), batch, by=SENTENCES[["app"]])
    assert_close(found.compute().to_dict(), expected.compute().to_dict())
