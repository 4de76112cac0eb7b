import os
import shutil
from itertools import groupby
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis.internal.conjecture import providers

from streameval.comparison import assignment, sample
from streameval.core import engine
from streameval.evaluators import confusion_matrix, one_vs_rest, ranking, sheet_table, summarized, two_class
from streameval.formulas import class_scores, items
from streameval.inputs import wide_scores
from streameval.summaries import (
    binning,
    cell_rows,
    class_rows,
    exact_blocks,
    open_queries,
    runs,
    sheet,
    sorted_rows,
    spilled_run,
    tree,
)

pytest.register_assert_rewrite(
    "tests.checks", "tests.interrupts", "tests.findings.worlds", "tests.pages.looking", "tests.store.traffic"
)

settings.register_profile(
    "quick", max_examples=10, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile(
    "brief", settings.get_profile("quick"), max_examples=5, phases=[Phase.explicit, Phase.generate]
)
settings.register_profile("deep", settings.get_profile("quick"), max_examples=1000, derandomize=False)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

if settings().derandomize:
    # Hypothesis also draws on the literals of whichever modules a worker has imported, which no seed fixes.
    providers._get_local_constants = lambda: providers._local_constants

USUAL_CROWDING = tree._CROWDED
PASSED = "streameval/passed"  # The key in pytest's cache.


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail any test that would be skipped.")
    parser.addoption("--not-passed", action="store_true", help="Leave out the tests that passed last time.")
    parser.addoption("--every", type=int, default=1, metavar="N", help="Run every Nth case of each test.")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.path.parent.name in ("integrations", "service"):  # So that a cluster or a server starts once.
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
    yield  # xdist adds the group to each test's id.
    if config.getoption("--not-passed", False):
        passed = set(config.cache.get(PASSED, []))
        items[:] = [item for item in items if item.nodeid not in passed]
    every, kept = config.getoption("--every", 1), []
    # Each test starts at another case, so that between them they try every one.
    for at, (_, group) in enumerate(groupby(items, lambda item: item.nodeid.partition("[")[0])):
        cases = list(group)
        kept += cases[at % min(every, len(cases)) :: every]
    items[:] = kept


def pytest_terminal_summary(terminalreporter, config):
    if hasattr(config, "cache") and not hasattr(config, "workerinput"):
        config.cache.set(PASSED, [report.nodeid for report in terminalreporter.stats.get("passed", [])])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _fail_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_if_skipped((yield), collector.config)


def _fail_if_skipped(report, config):
    if report.skipped and config.getoption("--no-skips", False):
        report.outcome, report.longrepr = "failed", f"Skipped under --no-skips: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("STREAMEVAL_TEST_DATA")
    if not folder:
        pytest.skip("set STREAMEVAL_TEST_DATA to the folder of public prediction files")
    return Path(folder)


@pytest.fixture
def tiny(monkeypatch):
    """Shrink every buffer, so that a few rows take the paths that millions would."""
    monkeypatch.setattr(summarized, "ROOM", 100)
    monkeypatch.setattr(confusion_matrix, "_ROOM", 60)
    monkeypatch.setattr(ranking, "_ROOM", 100)
    monkeypatch.setattr(one_vs_rest, "_MOST_ROOM_PER_CLASS", 60)
    monkeypatch.setattr(class_scores, "_CHUNK", 8)
    monkeypatch.setattr(wide_scores, "_PIECE", 10)
    monkeypatch.setattr(wide_scores, "_MANY_CLASSES", 3)
    monkeypatch.setattr(class_rows, "_TILE_ROWS", 3)
    monkeypatch.setattr(class_rows, "_TILE_COLUMNS", 2)
    monkeypatch.setattr(engine, "_MOST_EVENT_VALUES", 9)
    monkeypatch.setattr(exact_blocks, "_PAGE", 3)
    monkeypatch.setattr(runs, "_LEAST_WINDOW", 4)
    monkeypatch.setattr(runs, "_MOST_WINDOW", 12)
    monkeypatch.setattr(runs, "_MOST_FILES", 2)
    monkeypatch.setattr(spilled_run, "_LEAST_SHARE", 1)
    monkeypatch.setattr(spilled_run, "_PIECE", 3)
    monkeypatch.setattr(items, "_CHUNK", 40)
    monkeypatch.setattr(items, "_WIDE_CHUNK", 40)
    monkeypatch.setattr(open_queries, "_LEAST_LOOSE", 450)
    monkeypatch.setattr(sample, "MOST_KEPT", 12)
    monkeypatch.setattr(cell_rows, "_LONG", 3)
    monkeypatch.setattr(tree, "_CROWDED", 0.5)
    monkeypatch.setattr(tree, "_WIDE_AUC", 0)
    monkeypatch.setattr(tree, "_MARGINS", {})
    monkeypatch.setattr(sheet, "_MOST_AT_ONCE", 8)
    monkeypatch.setattr(sheet_table, "_SHEET_ENTRIES", 24)
    monkeypatch.setattr(sheet_table, "_WORTH_REMEMBERING", 19)
    monkeypatch.setattr(two_class, "_LEAST_TABLE_ROOM", 150)
    for module in (assignment, binning, cell_rows, runs, sorted_rows):
        monkeypatch.setattr(module, "CHUNK", 4)


@pytest.fixture
def ordinary_bins(tiny, monkeypatch):
    """Undo the part of `tiny` that takes a few rows for a tight cluster, in which their order matters."""
    monkeypatch.setattr(tree, "_CROWDED", USUAL_CROWDING)


OFFLINE = (
    "--disable-background-networking --disable-component-update --disable-sync --disable-quic --no-first-run"
)


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    from selenium import webdriver

    if not (chromium := shutil.which("chromium")) or not (driver := shutil.which("chromedriver")):
        pytest.skip("install chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    flags = ["--headless", "--hide-scrollbars", "--disable-gpu", "--disable-dev-shm-usage", *OFFLINE.split()]
    flags += [
        f"--user-data-dir={tmp_path_factory.mktemp('profile')}",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
    for flag in flags:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser
