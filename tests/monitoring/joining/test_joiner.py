import copy
import math
import time
from collections import Counter

import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import streameval as se
from tests.checks import more_examples
from tests.interrupts import full_disk

TTL = 4
ids, delays = st.sampled_from([1, 2, 3, 4, "1", "x"]), st.integers(-6, 3)


class Log(se.Accumulator):
    def __init__(self):
        super().__init__()
        self.rows = []

    def update(self, y_true, y_score, *, time, by):
        columns = (np.atleast_1d(column).tolist() for column in (y_true, y_score, time, by["g"]))
        self.rows += zip(*columns, strict=True)

    def _merge(self, other):
        self.rows += other.rows

    def compute(self):
        return sorted(self.rows)


class Model:
    """The rules of docs/guides/late-labels.md, one event at a time."""

    def __init__(self, default):
        self.default, self.clock, self.pairs, self.scored = default, -math.inf, [], 0
        self.predictions, self.labels, self.joined, self.defaulted, self.counts = {}, {}, {}, {}, Counter()

    def advance(self, moment):
        self.clock = max(self.clock, moment)
        for key, (score, made, group) in list(self.predictions.items()):
            if made + TTL <= self.clock:
                del self.predictions[key]
                self.counts["expired" if self.default is None else "defaulted"] += 1
                if self.default is not None:
                    self.pairs.append((self.default, score, made, group))
                    self.defaulted[key] = (None, made + TTL)
        for known in (self.labels, self.joined, self.defaulted):
            for key in [key for key in known if known[key][1] + TTL <= self.clock]:
                del known[key]
                self.counts["unmatched"] += known is self.labels

    def add(self, side, key, entry):
        """Raises ValueError for a correction."""
        key = str(key)
        self.advance(entry[1])
        if side is self.labels and (self.labels | self.joined).get(key, entry)[0] != entry[0]:
            raise ValueError(key)
        if key in self.defaulted and side is self.labels:
            self.counts["unmatched"] += 1
        elif key in side or key in self.joined or key in self.defaulted:
            self.counts["duplicates"] += 1
        else:
            side[key] = entry
            self.scored += side is self.predictions
        if key in self.labels and key in self.predictions:
            label, _ = self.labels.pop(key)
            self.pairs.append((label, *self.predictions.pop(key)))
            self.joined[key] = (label, self.clock)
        self.advance(self.clock)


class AgainstBruteForce(RuleBasedStateMachine):
    @initialize(default=st.sampled_from([None, 0]))
    def start(self, default):
        self.joiner = se.LabelJoiner(Log(), TTL, default_label=default, scores=se.ScoreDistribution())
        self.model = Model(default)

    def times(self, batch):
        return [max(self.model.clock, 0) + row[1] for row in batch]

    @rule(
        batch=st.lists(st.tuples(ids, delays, st.sampled_from([0.2, 0.9]), st.sampled_from("ab")), max_size=4)
    )
    def predict(self, batch):
        times, keys, scores, groups = self.times(batch), *([row[at] for row in batch] for at in (0, 2, 3))
        if len(batch) == 1:
            self.joiner.add_predictions(keys[0], scores[0], time=times[0], by={"g": groups[0]})
        else:
            self.joiner.add_predictions(keys, scores, time=times, by={"g": groups})
        for key, *entry in zip(keys, scores, times, groups, strict=True):
            self.model.add(self.model.predictions, key, entry)

    @rule(batch=st.lists(st.tuples(ids, delays, st.integers(0, 1)), max_size=4))
    def label(self, batch):
        times, keys, labels = self.times(batch), *([row[at] for row in batch] for at in (0, 2))
        model = copy.deepcopy(self.model)
        try:
            for key, *entry in zip(keys, labels, times, strict=True):
                model.add(model.labels, key, entry)
        except ValueError as correction:
            with pytest.raises(se.InputError, match=f"the id '{correction}' already has the label"):
                self.joiner.add_labels(keys, labels, time=times)
        else:
            self.joiner.add_labels(keys, labels, time=times)
            self.model = model

    @rule(delay=delays)
    def advance(self, delay):
        (moment,) = self.times([(None, delay)])
        self.joiner.advance(moment)
        self.model.advance(moment)

    @rule(key=ids)
    def predict_badly(self, key):
        with pytest.raises(se.InputError, match="not a probability"):
            self.joiner.add_predictions(
                [key, "new"], [0.5, 7], time=self.times([(0, 0), (0, 9)]), by={"g": "a"}
            )

    @rule()
    def restart(self):
        self.joiner = se.from_bytes(self.joiner.copy().to_bytes())

    @invariant()
    def it_follows_the_rules(self):
        model = self.model
        waiting = {"joined": len(model.pairs), "pending": len(model.predictions), "early": len(model.labels)}
        assert +Counter(self.joiner.compute()) == model.counts + Counter(waiting)
        assert self.joiner.target.compute() == sorted(model.pairs)
        assert self.joiner.scores.compute()["count"] == model.scored


TestAgainstBruteForce = AgainstBruteForce.TestCase
TestAgainstBruteForce.settings = more_examples(3, stateful_step_count=30)


def test_a_missing_label_is_not_a_negative():
    joiner = se.LabelJoiner(se.BinaryEvaluator(), "1h")
    joiner.add_predictions(["a", "b", "c"], [1, 0, 1], by={"unused": 1.5})
    joiner.add_labels(["c", "a"], [0, 1])
    report = joiner.target.compute()
    assert (report["accuracy"], report["count"], joiner.compute()["pending"]) == (0.5, 2, 1)


def monitor(**options):
    def hourly(template):
        return se.Windowed(se.Sliced(template, max_slices=2), "1h", "1d")

    return se.LabelJoiner(
        hourly(se.BinaryEvaluator()), "2h", scores=hourly(se.ScoreDistribution()), **options
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda j: j.add_predictions([7, 8], [0.5, 0.5], time=9, by={"g": "a"}), "3 predictions would wait"),
        (lambda j: j.add_labels([7, 8], [0, 0], time=9), "3 labels would wait"),
        (lambda j: j.add_predictions([2, 7], [0.5, 2], time=9, by={"g": "a"}), r"y_score\[1\] is 2"),
        (lambda j: j.add_predictions([2, 7], [0.5] * 2, time=9, by={"g": ["b", "c"]}), "max_slices"),
        (lambda j: j.add_predictions(7, 0.5, time=9), "dict of columns"),
        (lambda j: j.add_labels([1, 7], [1, "yes"], time=9), r"y_true\[1\] is 'yes'"),
        (lambda j: j.add_labels([1, None], [1, 1], time=9), r"ids\[1\] is None"),
        (lambda j: j.add_labels([1, 2], [1, 0], time=9), "already has the label 1"),
        (lambda j: j.add_labels([1, 7], [1], time=9), "2 ids"),
        (lambda j: j.add_labels(1, 1, time=time.time() * 1000), "milliseconds"),
        (lambda j: j.advance(time.time() * 1000), "milliseconds"),
    ],
)
def test_a_refused_call_loses_nothing(call, message):
    joiner = monitor(max_pending=2)
    joiner.add_predictions(1, 0.5, time=0, by={"g": "a"})
    joiner.add_labels(2, 1, time=0)
    before = joiner.to_bytes()
    with pytest.raises(se.InputError, match=message):
        call(joiner)
    assert joiner.to_bytes() == before


def test_a_restart_ends_with_the_numbers_of_an_unbroken_run():
    def run(restart_at):
        random, joiner = np.random.default_rng(0), monitor(default_label=0)
        target = joiner.target
        for step in range(40):
            keys = 50 * step + np.arange(50)
            joiner.add_predictions(keys, random.random(50), time=600 * step, by={"g": keys % 2})
            joiner.add_labels(keys[::3] - 200, random.integers(0, 2, 17), time=600 * step)
            state = joiner.state_dict()
            if step == restart_at:
                joiner.reset()
                joiner.load_state_dict(state)
        return joiner.compute(), [result.to_json() for _, _, result in target.history()], joiner.to_bytes()

    assert run(restart_at=17) == run(restart_at=None)


def test_a_default_that_the_target_refuses_expires_and_blocks_nothing():
    joiner = se.LabelJoiner(se.Sliced(se.LogLoss(), max_slices=2), 5, default_label=0)
    joiner.add_predictions([1, 2, 3], [0.5] * 3, time=0, by={"g": ["a", "b", "a"]})
    joiner.target.update(1, 0.5, by={"g": "behind the joiner's back"})
    joiner.advance(5)
    report = joiner.compute()
    assert (report["joined"], report["expired"], joiner.target.compute().overall["count"]) == (2, 1, 3)
    assert "max_slices" in report.notes[0]


def test_scores_per_class_wait_too():
    joiner = se.LabelJoiner(se.MulticlassEvaluator(["a", "b", "c"]), "1h")
    joiner.add_predictions([1, 2], np.eye(3)[:2])
    joiner.add_predictions(3, [0.1, 0.2, 0.7])
    joiner = se.from_bytes(joiner.to_bytes())
    joiner.add_labels(3, "c")
    joiner.add_labels([1, 2], ["a", "a"])
    assert joiner.target.confusion_matrix().tolist() == [[1, 1, 0], [0, 0, 0], [0, 0, 1]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": se.Sliced(se.Windowed(se.LogLoss(), "1h", "1d"))}, "longer than the target's keep"),
        ({"target": se.ScoreDistribution()}, "target holds"),
        ({"scores": se.BinaryEvaluator()}, "scores holds"),
        ({"default_label": "no"}, "default_label is 'no'"),
    ],
)
def test_settings_that_cannot_work_are_refused(options, message):
    with pytest.raises(se.InputError, match=message):
        se.LabelJoiner(**{"target": se.BinaryEvaluator(), "ttl": "7d"} | options)


@pytest.mark.parametrize("labels_time", [60, None], ids=["one file after the other", "no time"])
def test_a_replay_out_of_order_gets_advice(labels_time):
    joiner = se.LabelJoiner(se.BinaryEvaluator(), ttl="3d", default_label=0)
    joiner.add_predictions([1, 2], [0.9, 0.1], time=[0, 5 * 86400])
    joiner.add_labels([1], [1], time=labels_time)
    assert "To replay history" in joiner.compute().notes[0]


def test_a_replay_in_chunks_with_the_labels_first_joins_every_pair_within_ttl():
    random = np.random.default_rng(0)
    predicted = random.uniform(0, 1000, 2000)
    labelled, joiner = predicted + random.uniform(0, 130, 2000), se.LabelJoiner(se.LogLoss(), ttl=100)
    for chunk in range(60):
        for add, times in ((joiner.add_labels, labelled), (joiner.add_predictions, predicted)):
            ids = [at for at in times.argsort() if times[at] // 20 == chunk]
            add(ids, [1] * len(ids), time=times[ids])
    assert joiner.compute()["joined"] == (labelled - predicted < 100).sum()


def test_a_clock_that_meets_a_full_disk_can_be_moved_again():
    joiner = se.LabelJoiner(se.BinaryEvaluator(exact=True, max_memory="100kB"), ttl=100, default_label=0)
    joiner.add_predictions(np.arange(50_000), np.linspace(0, 1, 50_000), time=0)
    with full_disk(), pytest.raises(OSError, match="This call changed nothing"):
        joiner.advance(200)
    assert (joiner.compute()["pending"], joiner.target.compute()["count"]) == (50_000, 0)
    joiner.advance(200)
    assert (joiner.compute()["pending"], joiner.target.compute()["count"]) == (0, 50_000)


@pytest.mark.parametrize("windows", ["none", "outside", "inside"])
def test_a_slice_too_many_is_refused_with_its_prediction_and_not_with_its_label(windows):
    target = se.Windowed(se.LogLoss(), 10, None) if windows == "inside" else se.LogLoss()
    target = se.Sliced(target, max_slices=3)
    joiner = se.LabelJoiner(se.Windowed(target, 10, None) if windows == "outside" else target, ttl=100)
    with pytest.raises(se.InputError, match=r"by\['g'\]\[3\] is 'd', one slice more than max_slices"):
        joiner.add_predictions(range(4), [0.5] * 4, by={"g": list("abcd")}, time=1)
    joiner.add_predictions(range(3), [0.5] * 3, by={"g": list("abc")}, time=1)
    for version in (joiner, joiner.copy(), se.from_bytes(joiner.to_bytes())):
        with pytest.raises(se.InputError, match="one slice more"):
            version.add_predictions(3, 0.5, by={"g": "d"}, time=1)
    if windows == "outside":  # Each pane has its own limit.
        joiner.add_predictions(3, 0.5, by={"g": "d"}, time=11)
    joiner.add_labels(range(3), [0, 1, 1], time=2)
    assert joiner.compute()["joined"] == 3


def test_a_prediction_that_expires_frees_its_slice():
    joiner = se.LabelJoiner(se.Sliced(se.LogLoss(), max_slices=1), ttl=10)
    joiner.add_predictions(1, 0.5, by={"g": "a"}, time=0)
    joiner.add_predictions(2, 0.5, by={"g": "b"}, time=20)
    joiner.add_labels(2, 1, time=20)
    assert list(joiner.target.compute()) == [("g", "b")]


def test_a_third_label_is_refused_when_it_comes_and_not_with_its_prediction():
    joiner = se.LabelJoiner(se.BinaryEvaluator(pos_label="fraud"), ttl=10)
    joiner.add_labels([1, 2], ["fraud", "ok"], time=0)
    with pytest.raises(se.InputError, match=r"y_true\[1\] is 'OK', a third label"):
        joiner.add_labels([3, 4], ["ok", "OK"], time=0)
    joiner.add_predictions([1, 2, 3, 4], [0.9, 0.1, 0.5, 0.5], time=0)
    assert (joiner.compute()["joined"], joiner.compute()["pending"]) == (2, 2)
