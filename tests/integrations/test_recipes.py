"""Tests that run each program in the guide to training."""

import re

import pytest

from tests.examples import blocks_of, is_shown_as
from tests.integrations.launching import ROOT

DIGITS, *RECIPES = (
    block for block in blocks_of(ROOT / "docs" / "guides/training.md") if block.language == "py"
)


def package_of(recipe):
    match = re.search("lightning|transformers|accelerate|xgboost|lightgbm|sklearn", recipe.code)
    return match[0] if match else "torch"


# The frameworks advise on workers, and call each other's deprecated functions. Any other warning fails.
@pytest.mark.filterwarnings("ignore:.*many workers", "ignore:.*LeafSpec", "ignore::DeprecationWarning")
@pytest.mark.parametrize("recipe", RECIPES, ids=package_of)
def test_a_recipe_prints_what_the_guide_shows(recipe, tmp_path, monkeypatch, capsys):
    for package in {*re.findall(r"^(?:from|import) (\w+)", recipe.code, re.MULTILINE), package_of(recipe)}:
        pytest.importorskip(package)
    monkeypatch.chdir(tmp_path)
    exec(DIGITS.code + recipe.code, {"__name__": "recipe"})
    printed = capsys.readouterr().out
    assert is_shown_as(printed, recipe.output), printed
