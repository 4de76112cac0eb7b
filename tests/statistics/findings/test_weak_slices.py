import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import streameval as se
from tests.statistics.findings.worlds import assert_rare, rows_of, trials


def sliced(slices, seed=0, template=None):
    """Also each slice's rows. `slices` has their arguments of `rows_of`."""
    random, whole = np.random.default_rng(seed), se.Sliced(template or se.BinaryEvaluator())
    rows = {name: rows_of(random, *arguments) for name, arguments in slices.items()}
    for name, batch in rows.items():
        whole.update(*batch, by={"g": name})
    return whole, rows


def test_a_slice_is_held_to_the_mean_of_the_others_by_their_sizes():
    whole, rows = sliced({"a": (1000, 0.1), "b": (3000, 0.6), "weak": (1000, 0.3, 0.5)})
    aucs = {name: roc_auc_score(*batch) for name, batch in rows.items()}
    (finding,) = se.weak_slices(whole)
    assert (finding.value, finding.start, finding.end, finding.rows) == ("weak", None, None, 1000)
    assert [finding.observed, finding.expected] == pytest.approx(
        [aucs["weak"], (aucs["a"] + 3 * aucs["b"]) / 4]
    )
    assert str(finding).startswith("ROC AUC is lower in g = weak: ")


def test_equal_aucs_with_unequal_base_rates_and_sizes_are_not_flagged():
    slices = {at: (int(150 / rate), rate) for at, rate in enumerate(np.geomspace(0.02, 0.7, 12))}
    worlds = (sliced(slices, seed)[0] for seed in range(trials()))
    assert_rare([bool(se.weak_slices(world, alpha=0.1, min_effect=0)) for world in worlds], 0.1)


def test_a_large_weak_slice_hides_no_other():
    slices = {"a": (3000,), "b": (3000,), "large": (30_000, 0.3, 0.3), "small": (600, 0.3, 0.35)}
    large, small = se.weak_slices(sliced(slices)[0])
    assert (large.value, small.value) == ("large", "small")
    assert "in the others that were not found first" in str(small)


@pytest.mark.parametrize(("skill", "weak"), [(1.5, ["worst"]), (1.0, ["worst", "middle"])])
def test_a_slice_that_beats_the_average_is_not_weak(skill, weak):
    whole, _ = sliced(
        {"worst": (20_000, 0.3, 0.35), "middle": (20_000, 0.3, skill), "best": (20_000, 0.3, 2)}
    )
    assert [finding.value for finding in se.weak_slices(whole)] == weak


def test_gaps_between_groups():
    whole = se.Sliced(se.BinaryEvaluator())
    for name, shift in (("a", 0), ("b", 0), ("c", 0), ("eager", 0.2)):
        labels, scores = rows_of(np.random.default_rng(0), 2000)
        whole.update(labels, (scores + shift).clip(0, 1), by={"g": name})
    assert [finding.value for finding in se.weak_slices(whole, "fpr")] == ["eager"]
    assert sorted(finding.value for finding in se.weak_slices(whole, "recall")) == ["a", "b", "c"]
    assert se.weak_slices(whole, "recall").notes[-1].endswith("are held to: g = eager.")
    (first,) = se.weak_slices(whole, "selection_rate")
    assert (first.value, first.observed) == ("eager", np.mean(scores + 0.2 >= 0.5))
    assert se.weak_slices(whole) == []


def test_any_key_works_through_resampled():
    whole, _ = sliced(
        {"a": (900,), "b": (900,), "weak": (900, 0.3, 0)}, 0, se.Resampled(se.BinaryEvaluator())
    )
    for key in ("average_precision", "log_loss", "f1"):
        (finding,) = se.weak_slices(whole, key)
        assert (finding.value, finding.observed) == ("weak", whole.compute()["g", "weak"][key])


def test_what_went_untested_is_said():
    findings = se.weak_slices(sliced({"a": (900,), "b": (900,), "thin": (50, 0.3, -3)})[0])
    assert str(findings).startswith("No findings: ROC AUC is not clearly lower in any of 2 slices.")
    assert findings.notes[1].endswith(": g = thin.")
    for whole in (sliced({"a": (900,)})[0], sliced({})[0]):
        assert str(se.weak_slices(whole)).startswith("Nothing could be tested")
    with pytest.raises(se.InputError, match="has no slices"):
        se.weak_slices(se.BinaryEvaluator())
