"""The AUC of the most recent events."""

import math

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import streameval as se
from tests import brute_force
from tests.checks import assert_close

events = st.tuples(st.integers(0, 1), st.sampled_from([0.0, -0.0, 0.5, math.inf]) | st.floats(-2, 2))


class AgainstBruteForce(RuleBasedStateMachine):
    @initialize(window=st.sampled_from([1, 2, 5, 40]))
    def start(self, window):
        self.auc, self.rows, self.window = se.RollingAUC(window), [], window

    @rule(event=events)
    def add_event(self, event):
        self.auc.update(*event)
        self.rows.append((*event, 1))

    @rule(batch=st.lists(events, max_size=20))
    def add_batch(self, batch):
        self.auc.update([label for label, _ in batch], [score for _, score in batch])
        self.rows += [(*event, 1) for event in batch]

    @rule(bad=st.sampled_from([(1, math.nan), (2, 0.5), ([1, 1], [0.5, None])]))
    def add_bad(self, bad):
        with pytest.raises(se.InputError):
            self.auc.update(*bad)

    @rule()
    def restart(self):
        self.auc = se.from_bytes(self.auc.copy().to_bytes())

    @invariant()
    def it_is_the_auc_of_the_last_events(self):
        rows = self.rows[-self.window :]
        expected = {"count": len(rows), "roc_auc": brute_force.curve_metrics(rows)["roc_auc"]}
        assert_close(self.auc.compute(), expected)
        assert self.auc.value == pytest.approx(expected["roc_auc"], nan_ok=True)


TestAgainstBruteForce = AgainstBruteForce.TestCase
TestAgainstBruteForce.settings = settings(stateful_step_count=25)


def test_it_does_not_merge_or_make_windows():
    with pytest.raises(se.MergeError, match="order of its events"):
        se.RollingAUC() + se.RollingAUC()
    with pytest.raises(se.InputError, match="does not merge"):
        se.Windowed(se.RollingAUC(), 1, 1)
