import multiprocessing
import pickle
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import streameval as se
from tests.checks import filled, model_scores, report_of, sigmoid


class Tagged(se.Accumulator):
    """A user's accumulator, whose state has every storable type."""

    def __init__(self, width=2):
        super().__init__(width=width)
        self.sums = np.zeros((width, 2), np.float32).T
        self.by_tag = {}
        self.narrow = np.float32(0.1)
        self.others = {"$array": [None, True], "range": (-np.inf, np.inf), "empty": np.zeros((0, 3))}

    def update(self, tag):
        self.sums += 1
        self.by_tag[tag] = self.by_tag.get(tag, 0) + 1

    def _merge(self, other):
        self.sums += other.sums
        self.by_tag = dict(Counter(self.by_tag) + Counter(other.by_tag))

    def compute(self):
        return self.sums.tolist(), self.by_tag, repr(self.others), type(self.narrow)


def test_a_users_accumulator_gets_everything_from_three_methods(tmp_path):
    original = filled(filled(Tagged(3), 7), ("a", 1.5))
    original.save(tmp_path / "state")
    for clone in (se.load(tmp_path / "state"), pickle.loads(pickle.dumps(original)), original.copy()):
        assert clone.compute() == original.compute()
        assert filled(clone + original, 7).compute()[:2] == ([[5] * 3] * 2, {7: 3, ("a", 1.5): 2})
    assert original.step("b")[1] == {"b": 1}
    assert (original.nbytes, repr(original)) == (28, "Tagged(width=3)")
    original.reset()
    assert original.compute() == Tagged(3).compute()


def test_state_that_would_not_come_back_whole_is_refused_and_the_old_file_stays(tmp_path):
    accumulator = filled(Tagged(), 1)
    accumulator.save(tmp_path / "state")
    accumulator.by_tag = Counter()
    with pytest.raises(TypeError, match="Cannot store a Counter"):
        accumulator.save(tmp_path / "state")
    assert [se.load(path).by_tag for path in tmp_path.iterdir()] == [{1: 1}]


def test_a_setting_that_is_not_passed_on_is_an_error_rather_than_a_default():
    class Forgetful(Tagged):
        def __init__(self, width=2, scale=1):
            super().__init__(width)

    with pytest.raises(TypeError, match=r"super\(\).__init__\(scale=scale\)"):
        Forgetful(scale=5).fresh()


@pytest.mark.parametrize(
    "merging",
    [
        lambda: se.merge([]),
        lambda: se.merge(se.LogLoss()),
        lambda: se.merge(["shard.state"]),
        lambda: se.LogLoss().merge(None),
        lambda: se.ScoreBuffer() + se.ScoreHistogram(),
        lambda: se.BinaryEvaluator() + se.BinaryEvaluator(exact=True),
        lambda: se.LogLoss().load_state_dict(se.LogLoss(score_type="logit").state_dict()),
        lambda: sum([filled(se.LogLoss(), 1, 0.5, 3e307)] * 2),
    ],
)
def test_what_cannot_merge_says_so(merging):
    with pytest.raises(se.MergeError, match=r"\.\n[A-Z]"):
        merging()


@pytest.mark.parametrize("kind", [se.BinaryEvaluator, se.ConfusionMatrix])
def test_parts_with_different_negative_labels_do_not_merge(kind):
    one, other = (
        filled(kind(pos_label=1), label, label if kind is se.ConfusionMatrix else 0.5) for label in (2, 3)
    )
    with pytest.raises(se.MergeError, match="labels 1 and 3 into 1 and 2"):
        one.merge(se.from_bytes(other.to_bytes()))
    assert one.compute()["count"] == 1


def test_a_checkpoint_of_something_else_is_refused():
    with pytest.raises(se.FormatError, match="state_dict"):
        se.LogLoss().load_state_dict({"weights": b""})


def test_the_weight_limit_counts_rows_that_are_still_buffered():
    loss = filled(se.LogLoss(), [1], [0.5], 3e307)
    with pytest.raises(se.InputError, match="total weight"):
        loss.update([1], [0.5], 3e307)
    assert loss.compute()["weight"] == 3e307


def test_shards_from_other_processes_merge_to_the_one_process_result():
    labels, logits = model_scores(200_000)
    scores = sigmoid(logits)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        shards = pool.map(
            filled, [se.BinaryEvaluator()] * 3, np.array_split(labels, 3), np.array_split(scores, 3)
        )
        assert se.merge(shards).compute().bounds == report_of(labels, scores).bounds


class ByGroup(se.Accumulator):
    def __init__(self, template):
        super().__init__(template=template)
        self.template, self.groups = template, {}

    def update(self, group, *batch):
        self.groups.setdefault(group, self.template.fresh()).update(*batch)

    def _merge(self, other):
        for group, part in other.groups.items():
            self.groups.setdefault(group, self.template.fresh()).merge(part)

    def compute(self):
        return {group: part.compute()["tp"] for group, part in self.groups.items()}


def test_an_accumulator_may_hold_others():
    groups = filled(filled(ByGroup(se.BinaryEvaluator(threshold=0.1)), "a", 1, 0.2), "b", [1, 1], [0.2, 0.3])
    assert (groups + se.from_bytes(groups.to_bytes())).compute() == {"a": 2, "b": 4}
    with pytest.raises(se.MergeError):
        groups.merge(ByGroup(se.BinaryEvaluator()))


def test_a_subclass_of_an_evaluator_keeps_its_own_attributes():
    class Counting(se.BinaryEvaluator):
        def __init__(self, **settings):
            super().__init__(**settings)
            self.calls = 0

        def update(self, *batch):
            super().update(*batch)
            self.calls += 1

    counting = filled(Counting(exact=True), 1, 0.9)
    assert [
        (clone.calls, clone.compute()["tp"])
        for clone in (counting.copy(), se.from_bytes(counting.to_bytes()))
    ] == [(1, 1)] * 2


def test_settings_that_cannot_rebuild_an_accumulator_are_an_error():
    class Doubling(Tagged):
        def __init__(self, width):
            super().__init__(2 * width)

    for action in (Doubling(1).fresh, Doubling(1).to_bytes):
        with pytest.raises(TypeError, match="exactly its arguments, unchanged"):
            action()


def test_a_subclass_may_fix_a_setting_but_not_load_state_that_had_another(monkeypatch):
    class Preset(se.LogLoss):
        def __init__(self):
            super().__init__(score_type="logit")

    preset = filled(Preset(), 1, 2.0)
    data = preset.copy().to_bytes()
    assert se.from_bytes(data).compute() == preset.compute()
    monkeypatch.setattr(Preset, "__init__", lambda self: se.LogLoss.__init__(self))
    with pytest.raises(se.FormatError, match="saved with score_type='logit', which Preset does not take"):
        se.from_bytes(data)


def test_a_merge_adds_up_the_skipped_rows():
    one, other = se.BinaryEvaluator(missing="skip"), se.BinaryEvaluator(missing="skip")
    one.update([0, None], [0.1, 0.2])
    other.update([1, 1], [None, None])
    assert (one + other).compute()["skipped"] == 3
