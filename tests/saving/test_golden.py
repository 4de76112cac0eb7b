"""Files that a release wrote open in every later one. Add golden files; never change them."""

import math
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import streameval as se
from streameval.core.evaluator import read_state
from streameval.core.wrapping import group_accumulator
from streameval.saving.encoding import StreamedArray
from streameval.saving.migrations import current_version
from streameval.slicing.sliced import each_slice
from tests.checks import assert_close, filled
from tests.golden.monitor import recorded
from tests.golden.recipes import PICKLED, RECIPES, cook, feed, result_of

GOLDEN = Path(__file__).parents[1] / "golden"
FOLDERS = sorted(GOLDEN.glob("v*/"))
SINCE_FORMAT_2 = ("top_class", "row_rates", "label_losses")
# These fields may change with the algorithm. The recorded results show that they open whole.
ALGORITHM_FIELDS = ("trees", "distinct", "disagreements")
CROWDED_RECIPES = ("adaptive", "crowded", "sliced-adaptive")


def in_one_order(run):
    """Sort a run by score and weight, since the order of tied rows depends on the processor's sort."""
    columns = [column for column in (run["weights"], run["scores"]) if column is not None]
    columns = [
        np.concatenate(list(column.pieces())) if isinstance(column, StreamedArray) else column
        for column in columns
    ]
    return [column[np.lexsort(columns)] for column in columns]


def leaves(accumulator):
    """Return the state with each slice or pane by itself, since a table's layout depends on its history."""
    state = read_state(accumulator) if isinstance(accumulator, se.Sliced | se.Windowed) else None
    if isinstance(accumulator, se.Sliced):
        return {"overall": accumulator.overall, **dict(each_slice(accumulator))}
    if isinstance(accumulator, se.Windowed):
        panes = {
            pane: group_accumulator(accumulator, state.panes.state(pane)) for pane in state.panes.positions
        }
        return {"tallies": [state.first_kept, state.dropped, sorted(state.row_counts.items())], **panes}
    if isinstance(accumulator, se.ConfusionMatrix):  # Its history decides how it numbers its labels.
        return [accumulator.classes, accumulator.confusion_matrix(), dict(accumulator.compute())]
    if isinstance(accumulator, se.LabelJoiner):  # Before format 3, the joined labels were not saved.
        state = accumulator._dump()
        return state | {"labels": len(state["labels"])}
    return accumulator._dump()


def assert_same_tree(found, expected):
    if isinstance(expected, dict) and expected.keys() == {"scores", "weights"}:
        found, expected = in_one_order(found), in_one_order(expected)
    if isinstance(expected, se.Accumulator):
        found, expected = leaves(found), leaves(expected)
    if isinstance(expected, dict):
        ignored = {*ALGORITHM_FIELDS, *(key for key in SINCE_FORMAT_2 if key in found and found[key] is None)}
        found, expected = (
            {key: tree[key] for key in tree if key not in ignored} for tree in (found, expected)
        )
        assert list(found) == list(expected)
        found, expected = list(found.values()), list(expected.values())
    if isinstance(expected, list):
        for ours, theirs in zip(found, expected, strict=True):
            assert_same_tree(ours, theirs)
    elif isinstance(expected, np.ndarray | float):
        np.testing.assert_allclose(found, expected, rtol=1e-12)
    else:
        assert found == expected


def each_file(names=RECIPES):
    paths = sorted(path for path in GOLDEN.glob("v*/*.state") if path.stem in names)
    return pytest.mark.parametrize("path", paths, ids=lambda path: f"{path.parent.name}/{path.stem}")


def comparable(values, path):
    """Leave out the intervals of an earlier format, which lacks what today's are made from."""
    is_current = path.parent.name == f"v{current_version()}"
    return {key: value for key, value in values.items() if is_current or not key.startswith("high/")}


@each_file([path.stem for path in GOLDEN.glob("v*/*.state")])
def test_a_golden_file_opens_whole(path):
    loaded, expected = se.load(path), recorded(path)
    assert_close(found := result_of(loaded), comparable(expected, path))
    assert_same_tree(loaded, cook(path.stem))
    for key in expected.keys() - comparable(expected, path).keys():  # Bounds have since widened some.
        assert not found[key] < expected[key] - 2e-3, key
        assert math.isnan(expected[key]) or not math.isnan(found[key]), key


@each_file(RECIPES.keys() - CROWDED_RECIPES)
def test_a_golden_file_goes_on_and_merges_with_new_state(path):
    def assert_alike(ours, theirs):
        ours, theirs = result_of(ours), comparable(result_of(theirs), path)
        assert_close(
            ours, {key: theirs[key] for key in theirs if key in recorded_keys or ours[key] == ours[key]}
        )

    name, recorded_keys = path.stem, recorded(path)
    assert_alike(feed(se.load(path), name, again=True), feed(cook(name), name, again=True))
    if name not in ("joiner", "rolling"):  # These never merge.
        new = feed(RECIPES[name][0].fresh(), name, again=True)
        assert_alike(se.load(path) + new, cook(name) + new)
        assert_alike(new + se.load(path), new + cook(name))


@each_file(CROWDED_RECIPES)
def test_a_golden_file_of_crowded_scores_goes_on_and_merges_within_true_bounds(path):
    _, labels, scores, *rest = RECIPES[name := path.stem]
    truth = filled(se.BinaryEvaluator(exact=True), labels, scores, *rest[:1]).compute()
    for doubled in (feed(se.load(path), name), se.load(path) + cook(name), cook(name) + se.load(path)):
        report = getattr(doubled, "overall", doubled).compute()
        assert report["weight"] == pytest.approx(2 * truth["weight"])
        for key in ("roc_auc", "average_precision", "ks"):
            assert report.bounds[key][0] - 1e-12 <= truth[key] <= report.bounds[key][1] + 1e-12


def test_the_golden_monitor_takes_new_state(tmp_path):
    path = shutil.copy(GOLDEN / "monitors" / "v1.db", tmp_path)
    template = se.BinaryEvaluator(pos_label="späm", max_bins=16)
    with se.Monitor(path) as monitor:
        before = monitor.between(None, None)
        panes = se.Windowed(se.Sliced(template, cross=True), 20, None)
        panes.update(["späm", "ham"], [0.9, 0.1], time=30, by={"a": "1", "b": "ham"})
        monitor.add(panes, source="new")
        expected = before + panes.between(None, None)
        assert_close(monitor.between(None, None).compute().to_dict(), expected.compute().to_dict())
        assert expected.overall.compute()["count"] == before.overall.compute()["count"] + 2


@pytest.mark.parametrize("name", PICKLED)
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_golden_pickle_opens_and_merges(folder, name):
    loaded, cooked = pickle.loads((folder / f"{name}.pickle").read_bytes()), cook(name)
    assert type(loaded) is type(cooked)
    if name != "joiner":
        loaded, cooked = loaded + cooked, cooked + cooked
    assert_close(result_of(loaded), result_of(cooked))


def test_every_kind_has_a_golden_file_in_the_current_format():
    kinds = {type(se.load(path)).__name__ for path in (GOLDEN / f"v{current_version()}").glob("*.state")}
    public = {name for name in se.__all__ if se.Accumulator in getattr(getattr(se, name), "__mro__", ())[1:]}
    assert kinds >= public
