"""Tests that run each program in the guide to training."""

import re

import pytest

from tests.examples import RELEASED, blocks_of, is_shown_as
from tests.integrations.launching import ROOT

(DIGITS, *RECIPES), (RELEASED_DIGITS, *RELEASED_RECIPES) = (
    [block for block in blocks_of(folder / "training.md") if block.language == "py"]
    for folder in (ROOT / "docs" / "guides", RELEASED)
)
# The frameworks advise on workers, and call each other's deprecated functions. Any other warning fails.
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*many workers", "ignore:.*LeafSpec", "ignore::DeprecationWarning"
)


def package_of(recipe):
    match = re.search("lightning|transformers|accelerate|xgboost|lightgbm|sklearn", recipe.code)
    return match[0] if match else "torch"


@pytest.fixture
def output_of(tmp_path, monkeypatch, capsys):
    def run(setup, recipe):
        imported = re.findall(r"^(?:from|import) (\w+)", recipe.code, re.MULTILINE)
        for package in {*imported, package_of(recipe)}:
            pytest.importorskip(package)
        monkeypatch.chdir(tmp_path)
        exec(setup.code + recipe.code, {"__name__": "recipe"})
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("recipe", RECIPES, ids=package_of)
def test_a_recipe_prints_what_the_guide_shows(recipe, output_of):
    printed = output_of(DIGITS, recipe)
    assert is_shown_as(printed, recipe.output), printed


@pytest.mark.parametrize("recipe", RELEASED_RECIPES, ids=package_of)
def test_a_recipe_of_an_earlier_release_still_learns(recipe, output_of):
    assert 0.9 < float(output_of(RELEASED_DIGITS, recipe).split()[-1]) <= 1
