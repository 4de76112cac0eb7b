import dataclasses
import os
from itertools import count, groupby
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis.internal.conjecture import providers

from streameval._tuning import TUNING, Tuning
from tests import postgres

pytest.register_assert_rewrite(
    "tests.browser",
    "tests.checks",
    "tests.interrupts",
    "tests.statistics.findings.worlds",
    "tests.monitoring.store.traffic",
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

os.environ.pop("STREAMEVAL_TOKEN", None)  # A developer may have set it for a monitor of their own.

PASSED = "streameval/passed"  # The key in pytest's cache.
TINY = Tuning(
    buffer_bytes=100,
    label_buffer_bytes=60,
    ranking_buffer_bytes=100,
    max_buffer_bytes_per_class=60,
    min_table_buffer_bytes=150,
    max_event_values=9,
    chunk_rows=4,
    class_score_chunk=8,
    wide_score_chunk=10,
    ranking_chunk=40,
    top_k_ranking_chunk=40,
    curve_page_blocks=3,
    transpose_tile_rows=3,
    transpose_tile_columns=2,
    min_merge_rows=4,
    max_merge_rows=12,
    max_spill_files=2,
    min_rows_read_per_file=1,
    spill_chunk_rows=3,
    grouped_state_entries=24,
    max_merge_entries=8,
    large_group_rows=3,
    min_entries_to_cache=19,
    crowded_bin_share=0.5,
    wide_auc_bounds=0,
    tree_auc_margin=0,
    tree_ap_margin=0,
    many_classes=3,
    min_unsorted_items=450,
    max_kept_scores=12,
    min_rows_to_cache_pane=2,
)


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
    for name, value in dataclasses.asdict(TINY).items():
        monkeypatch.setattr(TUNING, name, value)


@pytest.fixture
def ordinary_bins(tiny, monkeypatch):
    """Undo the part of `tiny` that takes a few rows for a tight cluster, in which their order matters."""
    monkeypatch.setattr(TUNING, "crowded_bin_share", Tuning().crowded_bin_share)


@pytest.fixture(scope="session")
def needs_postgres():
    pytest.importorskip("psycopg")
    if not postgres.programs():
        pytest.skip("install PostgreSQL")


@pytest.fixture(scope="session")
def postgres_server(needs_postgres):
    with postgres.running_server(fsync="off") as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def new_location(request, tmp_path):
    """Gives a new place for a monitor on each call. A test that uses it runs on both databases."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres_server").new_url
    numbers = count()
    return lambda: str(tmp_path / f"{next(numbers)}.db")


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    from tests.browser import running_browser

    with running_browser(tmp_path_factory.mktemp("profile")) as browser:
        yield browser
