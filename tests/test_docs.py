"""The examples in the README, the docs and examples/ run, and print what they are shown to print."""

import re
import shlex
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import streameval as se
from tests.checks import blocks
from tests.running import run_command, run_script

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def commands(page):
    found = (
        [line for line in own.splitlines() if line.startswith("streameval ")] for own in blocks(page, "sh")
    )
    return [*filter(None, found)]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Work in a folder that has a copy of examples/, as a reader's clone does."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
@pytest.mark.filterwarnings("error")
def test_python_examples_print_what_the_page_shows(page, folder):
    (script := folder / "page.py").write_text("".join(blocks(page, "python")), "utf-8")
    assert run_script(script) == "".join(blocks(page, "text"))


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_commands_print_a_report(page, folder):
    for block in commands(page):
        assert re.search("accuracy|ndcg", [run_command(*shlex.split(own)[1:]) for own in block][-1])


def test_links_lead_to_a_page_and_a_heading():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            text = (page.parent / target if target else page).read_text(errors="replace")
            headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings
            ]


@pytest.mark.parametrize(
    "accumulator",
    [
        se.BinaryEvaluator(missing="skip", at_fpr=[0.01], at_top=[0.01], beta=[2, 0.5]),
        se.MulticlassEvaluator(9, top_k=[5], ordinal=True),
        se.MultilabelEvaluator(2),
        se.RankingEvaluator(k=[10, None]),
    ],
    ids=lambda a: type(a).__name__,
)
def test_every_report_key_is_defined(accumulator):
    page = (ROOT / "docs" / "reference" / "metrics.md").read_text()
    assert [key for key in accumulator.compute() if f"`{key}`" not in page] == []


def test_the_demo_prints_scikit_learns_auc_and_draws_the_readmes_figure(folder):
    rows = pd.read_csv(ROOT / "examples" / "breast_cancer_predictions.csv")
    auc = roc_auc_score(rows.diagnosis == "malignant", rows.probability)
    printed = subprocess.check_output([sys.executable, "examples/demo.py"], text=True)  # It forks workers.
    assert re.search(rf"roc_auc +{auc:.6f}", printed)
    for place in (folder, ROOT / "docs" / "images"):
        assert f"AUC {auc:.3f}" in (place / "demo.svg").read_text("utf-8")


@pytest.mark.parametrize(
    ("script", "name"),
    [
        ("make_predictions.py", "breast_cancer_predictions.csv"),
        ("monitor/make_logs.py", "monitor/labels.csv"),
    ],
)
def test_a_script_makes_each_shipped_file(folder, script, name):
    (made := folder / "examples" / name).unlink()
    run_script(f"examples/{script}")
    pd.testing.assert_frame_equal(pd.read_csv(made), pd.read_csv(ROOT / "examples" / name), atol=5e-3)


def test_training_resumes_in_mid_epoch_as_if_unbroken(folder, request):
    torch = pytest.importorskip("torch")
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)  # On busy cores, threads make so small a network many times slower.
    shown = [
        shlex.split(line)[1:] for line in blocks(ROOT / "docs" / "guides/training.md", "sh")[0].splitlines()
    ]
    unbroken, (stopped, resumed) = (
        run_script("examples/train_digits.py"),
        (run_script(*command) for command in shown),
    )
    assert stopped + resumed == unbroken
    assert "step 25:" in stopped
    assert "epoch 1, training: count=1408" in resumed
    assert float(re.findall(r"validation: .* accuracy=(\S+)", unbroken)[-1]) > 0.8
