"""The rules of docs/development/architecture.md that the import contracts cannot check."""

import ast
import subprocess
import sys
from pathlib import Path

import click
import pytest

import streameval as se
from streameval.cli.commands import streameval as command
from streameval.core.spec import Spec
from streameval.evaluation.options import OPTIONS, flag_of, options_of
from tests.golden.recipes import RECIPES, cook

PACKAGE = Path(se.__file__).parent
ENGINE = "core/", "slicing/", "statistics/comparison/"
WRAPPERS = {
    "Sliced",
    "Windowed",
    "Resampled",
    "Compared",
    "SlicedTask",
    "WindowedTask",
    "JackknifeGroups",
    "JackknifeSample",
    "SliceStates",
    "PaneStates",
}


def unwrappings(source):
    """Yield the line of each test of a wrapper's type, and of each read of a wrapper's template."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Call(ast.Name("isinstance" | "issubclass")) | ast.Compare(ast.Call(ast.Name("type"))):
                if WRAPPERS & {name.id for name in ast.walk(node) if isinstance(name, ast.Name)}:
                    yield node.lineno
            case ast.Subscript(ast.Call(ast.Name("settings_of")), ast.Constant("template")):
                yield node.lineno
            case ast.Attribute(ast.Name("task") | ast.Attribute(attr="task" | "slices" | "panes"), "inner"):
                yield node.lineno


def test_no_code_above_the_engine_unwraps_a_wrapper_or_tests_its_type():
    found = {
        name: lines
        for path in PACKAGE.rglob("*.py")
        if (name := path.relative_to(PACKAGE).as_posix())
        and (lines := list(unwrappings(path.read_text("utf-8"))))
    }
    assert "slicing/selection.py" in found  # The search does see such code.
    assert {name: lines for name, lines in found.items() if not name.startswith(ENGINE)} == {}


def test_every_flag_of_every_command_comes_from_its_one_declaration():
    commands = [*command.commands.values(), *command.commands["monitor"].commands.values()]
    flags = {
        (each.declared_as, option.opts[0], option.help)
        for each in commands
        for option in each.params
        if isinstance(option, click.Option)
    }
    names = {name for option in OPTIONS.values() for name in option.commands}
    assert flags == {
        (name, flag_of(key), option.help) for name in names for key, option in options_of(name).items()
    }


@pytest.mark.parametrize("name", [name for name in RECIPES if name not in ("joiner", "rolling")])
def test_a_spec_builds_an_empty_accumulator_of_the_same_kind_and_settings(name):
    accumulator = cook(name)
    assert Spec.of(accumulator).build().to_bytes() == accumulator.fresh().to_bytes()


def test_importing_the_package_imports_no_large_library():
    program = "import sys, streameval; print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "streameval.evaluation.api" in modules
    assert {"scipy", "sqlalchemy", "pandas", "pyarrow", "matplotlib", "click", "jinja2"}.isdisjoint(modules)
