"""Tests of `OnDevice` against the template that it wraps. Where there is a GPU, they run on it too."""

import math
import pickle
import subprocess
import sys

import numpy as np
import pytest

import streameval as se
from tests.checks import assert_close, filled
from tests.laws.subjects import Total

torch = pytest.importorskip("torch")

from torch._subclasses.fake_tensor import FakeTensorMode  # noqa: E402

from streameval.integrations import device_sums, on_device  # noqa: E402
from streameval.integrations.torch import OnDevice  # noqa: E402


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    torch.manual_seed(0)
    with torch.device(request.param):
        yield request.param


def multiclass(width, kind="logit", **settings):
    return se.MulticlassEvaluator(width, score_type=kind, curves=False, **settings)


def binary():
    return torch.randint(2, (9,)), torch.rand(9, requires_grad=True)


def tokens(width=2100, kind=torch.float32):
    labels = torch.randint(width, (3, 5)).masked_fill(torch.rand(3, 5) < 0.3, -100)
    logits = torch.randn(3, 5, width).mul(2).round().to(kind)  # With ties, also for the top.
    return labels[:, 1:], logits.masked_fill((labels.roll(-1, 1) < 0)[..., None], math.nan)[:, :-1]


def pixels():
    return torch.randint(5, (2, 3, 4), dtype=torch.uint8), torch.randn(2, 4, 3, 4).round()


def probabilities():
    return torch.randint(6, (9,)), torch.randn(9, 6).softmax(1)


def extremes():
    logits = torch.tensor([[math.inf, 0, 1], [800, -math.inf, 0], [0, -math.inf, -math.inf], [0.2, 0.3, 0.9]])
    return torch.tensor([0, 2, 0, 1]), logits


# Each case has a template, a function that makes its positional arguments, and one that makes its keywords.
CASES = {
    "binary": (se.BinaryEvaluator(), binary, lambda: {"sample_weight": torch.rand(9).double()}),
    "half": (
        se.BinaryEvaluator(score_type="logit"),
        lambda: (torch.rand(9) > 0.5, torch.randn(9).half()),
        dict,
    ),
    "curves": (se.MulticlassEvaluator(6), probabilities, dict),
    "probabilities": (multiclass(6, "probability", top_k=[2]), probabilities, dict),
    "tokens": (multiclass(2100, ignore_label=-100, top_k=[3, 900]), tokens, dict),
    "bfloat16": (multiclass(2100, ignore_label=-100), lambda: tokens(kind=torch.bfloat16), dict),
    "pixels": (multiclass(4, class_axis=1, ignore_label=4, top_k=[2]), pixels, dict),
    "raw": (multiclass(4, "raw", class_axis=1, ignore_label=4), pixels, dict),
    "extremes": (multiclass(3), extremes, dict),
    "one row": (multiclass(3), lambda: (torch.tensor(1), torch.randn(3)), dict),
    "no rows": (multiclass(3), lambda: (torch.zeros(0, dtype=torch.int64), torch.zeros(0, 3)), dict),
    "named": (multiclass([7, 3, 5]), lambda: (torch.tensor([3, 7]), torch.randn(2, 3)), dict),
    "loss": (se.LogLoss(6), probabilities, dict),
    "matrix": (se.ConfusionMatrix(), lambda: (torch.randint(3, (9,)), torch.randint(3, (9,))), dict),
    "multilabel": (se.MultilabelEvaluator(3), lambda: (torch.randint(2, (9, 3)), torch.rand(9, 3)), dict),
    "ranking": (se.RankingEvaluator(), binary, lambda: {"query_id": torch.randint(4, (9,))}),
    "sliced": (
        se.Sliced(se.LogLoss(6)),
        probabilities,
        lambda: {"by": {"a": torch.randint(2, (9,)), "b": [*"xyz" * 3]}},
    ),
    "windowed": (se.Windowed(se.LogLoss(), 1e10, keep=None), binary, dict),
    "compared": (
        se.Compared(se.LogLoss(6), ["a", "b"]),
        lambda: (probabilities()[0], {"a": probabilities()[1], "b": probabilities()[1]}),
        lambda: {"unit": torch.arange(9)},
    ),
    "user": (Total(), binary, dict),
}


def flat_report(accumulator):
    windowed = hasattr(accumulator, "window")
    return (accumulator.window(1e10) if windowed else accumulator).compute().to_dict()


@pytest.mark.parametrize("small", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_it_gives_the_hosts_results(case, small, device, monkeypatch):
    if small:
        monkeypatch.setattr(on_device, "_MAX_QUEUED_BATCHES", 2)
        for name in ("_ACCELERATOR_CHUNK_SCORES", "_CPU_CHUNK_SCORES"):
            monkeypatch.setattr(device_sums, name, 12)
    template, arguments, keywords = CASES[case]
    host, wrapped = template.fresh(), OnDevice(template)
    for _ in range(5):
        batch, named = arguments(), keywords()
        wrapped.update(*batch, **named)
        if case == "user":  # This accumulator takes no tensors.
            host.update(*[tensor.detach().cpu().numpy() for tensor in batch], **named)
        else:
            host.update(*batch, **named)
        for argument in batch:  # The caller may use its tensors again.
            for tensor in argument.values() if isinstance(argument, dict) else [argument]:
                tensor.detach().zero_()
    assert flat_report(wrapped) == pytest.approx(flat_report(host), rel=1e-12, abs=1e-15, nan_ok=True)
    if case != "windowed":
        assert getattr(wrapped.compute(), "notes", None) == getattr(host.compute(), "notes", None)


@pytest.mark.parametrize("case", CASES)
def test_update_never_waits(case, device):
    template, arguments, keywords = CASES[case]
    wrapped = OnDevice(template)
    with FakeTensorMode():
        for _ in range(3):
            wrapped.update(*arguments(), **keywords())
        with pytest.raises((se.InputError, RuntimeError)):  # So this mode does catch a wait.
            se.LogLoss().update(*binary())
    assert (wrapped.nbytes > template.nbytes) == (case != "no rows")
    if device == "cuda":
        batch, named, wrapped = arguments(), keywords(), OnDevice(template)
        torch.cuda.set_sync_debug_mode("error")
        try:
            wrapped.update(*batch, **named)
        finally:
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize(
    ("template", "bad", "problem"),
    [
        (se.BinaryEvaluator(), (1, 1.5), r"y_score\[0\] is 1.5"),
        (multiclass(3), (7, [0.0, 1.0, 2.0]), r"y_true\[0\] is 7"),
        (multiclass(3), (-1, [0.0, 1.0, 2.0]), r"y_true\[0\] is -1"),
        (multiclass(3), (1, [0.0, 1.0, math.nan]), r"y_score\[0, :\] holds nan"),
        (multiclass(3, "raw"), (1, [0.0, math.nan, 2.0]), "holds nan"),
        (multiclass(3), (0, [math.inf, math.inf, 0.0]), "several logits of"),
        (multiclass(3), (0, [-math.inf] * 3), "only logits of"),
        (multiclass(3, "probability"), (0, [0.5, 0.6, -0.1]), "holds -0.1, which is not a probability"),
        (multiclass(3, "probability"), (0, [0.5, 0.6, 0.1]), "sums to 1.2"),
    ],
)
def test_a_bad_batch_is_dropped_whole_and_the_others_are_kept(template, bad, problem, device):
    good, wrapped = (1, 0.5 if np.ndim(bad[1]) == 0 else [0.25, 0.5, 0.25]), OnDevice(template)
    for rows in ([good], [bad, good], [good]):
        wrapped.update(*map(torch.tensor, zip(*rows, strict=True)))
    with pytest.raises(se.InputError, match=f"Batch 2 was dropped whole: .*{problem}"):
        wrapped.compute()
    assert wrapped.compute()["count"] == 2


def test_the_update_that_flushes_keeps_its_own_batch(device, monkeypatch):
    monkeypatch.setattr(on_device, "_MAX_QUEUED_BYTES", 1)
    wrapped = filled(OnDevice(se.LogLoss()), torch.ones(2), torch.full((2,), 7.0))
    with pytest.raises(se.InputError, match="Batch 1 was"):
        wrapped.update(*binary())
    assert wrapped.compute()["count"] == 9


@pytest.mark.parametrize(
    ("template", "shapes"),
    [(se.LogLoss(), [(4,), (5,)]), (multiclass(3), [(4,), (4, 5)]), (multiclass(3), [(2, 3), (3, 2, 3)])],
)
def test_a_wrong_shape_is_refused_at_once(template, shapes, device):
    wrapped = OnDevice(template)
    with pytest.raises(se.InputError, match="has shape"):
        wrapped.update(*map(torch.zeros, shapes))
    assert wrapped.compute()["count"] == 0


def test_queued_rows_are_copied_merged_saved_and_forgotten(device):
    batch = probabilities()
    host = filled(se.MulticlassEvaluator(6), *batch)

    def queued():
        return filled(OnDevice(host), *batch)

    loaded = queued()
    loaded.load_state_dict(queued().state_dict())
    for duplicate in (queued().copy(), pickle.loads(pickle.dumps(queued())), loaded, queued().to_host()):
        assert_close(duplicate.compute(), host.compute())
    assert (queued().confusion_matrix() == host.confusion_matrix()).all()
    assert (queued() + queued()).compute()["count"] == 2 * queued().step(*batch)["count"] == 18
    assert se.Sliced(queued()).step(*batch, by={"g": "a"})["g", "a"]["count"] == 9
    loaded.update(batch[0], -batch[1])
    loaded.reset()
    assert loaded.compute()["count"] == 0


def test_its_state_opens_without_torch(tmp_path):
    filled(OnDevice(se.LogLoss()), *binary()).save(tmp_path / "state")
    code = "import sys; sys.modules['torch'] = None\n"
    code += "import streameval as se; print(se.load('state').compute()['count'])"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "9\n"
