"""The examples of an earlier release's docs still run, and print the same.

tests/golden/docs-0.2.0 has the code blocks of each page of that release, unchanged. Those that need a
framework run in tests/integrations. The `curl` commands are left out, since the service now needs a token.
"""

import shlex
import shutil
import sys
from pathlib import Path

import pytest

from tests.checks import blocks
from tests.examples import RELEASED
from tests.running import invoke, run_command, run_script

ROOT = Path(__file__).parents[1]
PAGES = sorted(RELEASED.glob("*.md"))
# The changelog lists each of these: a finding's interval allows for more, and copies of a state are refused.
CORRECTED = ("-0.393 to -0.281", "-0.396 to -0.278")
REFUSED = "streameval merge monday.state tuesday.state"


def commands(page):
    return [line for line in "".join(blocks(page, "sh")).splitlines() if line.startswith("streameval ")]


@pytest.fixture(autouse=True)
def _in_a_clone(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_python_examples_print_what_they_did(page):
    (script := Path("page.py")).write_text("".join(blocks(page, "python")), "utf-8")
    assert run_script(script) == "".join(blocks(page, "text")).replace(*CORRECTED)


def test_the_other_examples_for_frameworks_are_still_in_the_guides():
    """The tests of the guides run them. If one leaves its guide, run it as test_spark.py does with two."""
    for page, numbers in {"extending.md": [0], "many-workers.md": [0], "monitor.md": [0, 1]}.items():
        released, current = (blocks(folder / page, "py") for folder in (RELEASED, ROOT / "docs" / "guides"))
        assert {released[number] for number in numbers} <= set(current)


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_commands_end_in_a_report(page):
    for command in commands(page):
        arguments = shlex.split(command)[1:]
        if command.startswith(REFUSED):
            assert "--allow-duplicates" in invoke(*arguments, status=2).stderr
            arguments.append("--allow-duplicates")
        printed = run_command(*arguments)
    assert "accuracy" in printed or "ndcg" in printed
