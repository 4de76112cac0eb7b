"""Tests that run each program in the guide to training."""

import re

import pytest

from tests.checks import blocks
from tests.integrations.launching import ROOT

DIGITS, *RECIPES = blocks(ROOT / "docs" / "guides/training.md", "py")


def package_of(recipe):
    match = re.search("lightning|transformers|accelerate|xgboost|lightgbm|torch", recipe)
    return match[0] if match else "sklearn"


# The frameworks advise on workers, and call each other's deprecated functions. Any other warning fails.
@pytest.mark.filterwarnings("ignore:.*many workers", "ignore:.*LeafSpec", "ignore::DeprecationWarning")
@pytest.mark.parametrize("recipe", RECIPES, ids=package_of)
def test_a_recipe_runs_and_learns(recipe, tmp_path, monkeypatch, capsys):
    for package in {*re.findall(r"^(?:from|import) (\w+)", recipe, re.MULTILINE), package_of(recipe)}:
        pytest.importorskip(package)
    monkeypatch.chdir(tmp_path)
    exec(DIGITS + recipe, {"__name__": "recipe"})
    assert 0.9 < float(capsys.readouterr().out.split()[-1]) <= 1
