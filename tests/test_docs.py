"""The examples in the README, the docs and examples/ run, and print what they are shown to print.

tests/examples.py says how to write an example on a page.
"""

import re
import shlex
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import ModuleType

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import streameval as se
from tests.checks import blocks
from tests.examples import blocks_of, is_shown_as, run_bash, run_python, run_shell
from tests.running import run_script

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Work in a folder that has a copy of examples/, as a reader's clone does."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(block.runs_here for block in blocks_of(page))],
    ids=lambda page: page.name,
)
def test_examples_print_what_the_page_shows(page, folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", module := ModuleType("__main__"))
    for block in blocks_of(page):
        if not block.runs_here:
            continue
        printed = run_python(block, module) if block.language == "python" else run_shell(block)
        shown = block.output or ("" if block.language == "python" else "...")
        if not is_shown_as(printed, shown):
            assert printed == shown, block.place  # This fails, and shows the difference.


def is_accounted_for(block, page):
    if block.comment == "not an example":
        return block.language in ("text", "json")
    if not block.comment.startswith("tested in "):
        return block.runs_here
    tester = ROOT / block.comment.removeprefix("tested in ")
    if tester.suffix == ".py":
        return tester.exists() and page.name in tester.read_text("utf-8")
    commands = [line.partition("#")[0].strip() for line in block.code.splitlines()]
    return set(commands) <= set(tester.read_text("utf-8").splitlines())


def test_every_block_of_code_is_run_by_some_test():
    assert [
        block.place for page in PAGES for block in blocks_of(page) if not is_accounted_for(block, page)
    ] == []


def test_every_page_is_listed_in_the_overview_and_in_the_sites_contents():
    docs = ROOT / "docs"
    names = {page.relative_to(docs).with_suffix("").as_posix() for page in PAGES[1:]} - {"index"}
    assert names - set(re.findall(r"\]\(([^)#]*)\.md", (docs / "index.md").read_text("utf-8"))) == set()
    assert names - set((docs / "contents.rst").read_text("utf-8").split()) == set()


@pytest.mark.parametrize(
    ("first_day", "last_day", "status", "verdict"),
    [(9, 11, 0, "Passed: delta_roc_auc"), (12, 15, 1, "clearly falls short in country = BR")],
)
def test_the_ci_job_stops_only_a_worse_release_and_shows_why(folder, first_day, last_day, status, verdict):
    yaml = pytest.importorskip("yaml")
    (job,) = yaml.safe_load(blocks(ROOT / "docs" / "guides/release-gate.md", "yaml")[0])["jobs"].values()
    scripts = {step.get("name"): step.get("run") for step in job["steps"]}
    payments = pd.read_csv("examples/payments.csv", parse_dates=["time"])  # The model fails on day 12.
    day = payments.time.dt.day
    released, new = payments[day < 9], payments[day.between(first_day, last_day)]
    se.evaluate(released, label="fraud", score="score", by="country", intervals=True, save="baseline.state")
    new.to_csv("predictions.csv")

    gate = run_bash(scripts["Gate the release"])
    assert gate.returncode == status, gate.stderr
    assert run_bash(scripts["Show the verdict"], GITHUB_STEP_SUMMARY="summary.md").returncode == 0
    assert verdict in (folder / "summary.md").read_text("utf-8")
    assert se.load("new.state").compute().overall["count"] == len(new)


def test_links_lead_to_a_page_and_a_heading():
    broken = []
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            path = page.parent / target if target else page
            text = path.read_text("utf-8", errors="replace") if path.exists() else ""
            headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            if not text or anchor not in ["", *anchors]:
                broken.append(f"{page.name}: {target}#{anchor}")
    assert broken == []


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
        ("simulate_predictions.py", "payments.csv"),
        ("simulate_predictions.py", "rides.csv"),
        ("simulate_predictions.py", "answers.csv"),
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
