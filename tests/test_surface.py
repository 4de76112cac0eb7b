"""What a release offered stays. `python -m tests.test_surface` adds new lines to surface.txt; none may go."""

import importlib
import inspect
import tempfile
from pathlib import Path

import pytest

import streameval as se
from streameval.cli.commands import streameval as command
from streameval.monitoring.report import Query
from streameval.monitoring.service import app, intake
from streameval.monitoring.store.database import Database
from streameval.monitoring.store.store import Store
from tests.golden import monitor as golden
from tests.golden.recipes import RECIPES, cook, result_of

PINNED = Path(__file__).with_name("surface.txt")
MODULES = {
    "streameval": None,
    "streameval.files": None,
    "streameval.plots": None,
    "streameval.integrations.dask": "dask",
    "streameval.integrations.lightgbm": None,
    "streameval.integrations.lightning": "lightning",
    "streameval.integrations.sklearn": None,
    "streameval.integrations.transformers": None,
    "streameval.integrations.xgboost": None,
    "streameval.integrations.prometheus": "prometheus_client",
    "streameval.integrations.spark": "pyspark",
    "streameval.integrations.torch": "torch",
}


def signature(name, function):
    """A line per argument, so that a new one changes no other line."""
    yield name
    arguments = [own for own in inspect.signature(function).parameters.values() if own.name != "self"]
    for place, own in enumerate(arguments):
        where = place if own.kind is own.POSITIONAL_OR_KEYWORD else own.kind.name.lower()
        yield f"{name} {where} {own.name}{'' if own.default is own.empty else f'={own.default!r}'}"


def members(name, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("streameval")]
    bases = [
        base.__name__
        for base in kind.__mro__[1:]
        if base.__name__ in se.__all__ or base in (dict, ValueError)
    ]
    yield from (f"{name} is {base}" for base in bases)
    if issubclass(kind, Exception) or name.islower():  # Users never make a result themselves.
        yield name
    if not issubclass(kind, Exception) and (name == "slices" or not name.islower()):
        yield from signature(name, kind.__init__)
    for member in sorted({own for base in ours for own in vars(base) if not own.startswith("_")}):
        value = getattr(kind, member)
        if kind is se.Accumulator or value is not getattr(se.Accumulator, member, None):
            yield from signature(f"{name}.{member}", value) if callable(value) else [f"{name}.{member}"]


def names(module):
    for name in importlib.import_module(module).__all__:
        value = getattr(importlib.import_module(module), name)
        yield from (members if isinstance(value, type) else signature)(name, value)


def results():
    binary, ranking, sliced = cook("binary"), cook("ranking"), cook("sliced").compute()
    ours = [name for name in RECIPES if not name.startswith(("user", "subclass"))]
    reports = {name: result_of(cook(name)) for name in ours} | {
        "at_threshold": binary.at_threshold(0.3),
        "best_threshold": binary.best_threshold(),
        "cheapest": binary.best_threshold(cost={"fp": 1}),
        "estimate": se.estimate(binary, binary),
        "ordinal": se.MulticlassEvaluator(2, ordinal=True, micro=True).compute(),
        "drift": se.drift(binary, binary),
        "window": cook("windowed").compute(60).overall,
        **{f"{name} per_class": cook(name).per_class()["ham"] for name in ("multiclass", "multilabel")},
    }
    for name, report in reports.items():
        yield from (f"{name} {key}" for key in report if "/" not in key)
        yield from (f"{name} bounds {key}" for key in report.bounds)
    for name in ("binary", "multiclass", "multilabel", "ranking"):
        yield from (f"{name} bounds {key}" for key in cook(name).compute().bounds)
    for curve in (binary.roc_curve(), binary.pr_curve(), binary.calibration_curve(), ranking.pr_curve()):
        yield f"curve {' '.join(curve._fields)}"
    yield from members("slices", type(sliced))
    comparison = cook("compared").compute()
    yield from members("comparison", type(comparison))
    yield from (f"difference {name}" for name in comparison.to_frame().columns)
    findings = se.weak_slices(cook("sliced"))
    for name, result in {"findings": findings, "mistakes": cook("mistakes").compute()}.items():
        yield from members(name, type(result))
        yield from (f"{name} field {own}" for own in result.to_frame().columns)
    yield from members("calibrator", type(binary.calibrator()))
    yield from (f"calibrator field {own}" for own in vars(binary.calibrator()) if own[0] != "_")


def flags():
    inner = {f"monitor {name}": own for name, own in command.commands["monitor"].commands.items()}
    for name, own in {"streameval": command, **command.commands, **inner}.items():
        for parameter in own.params:
            traits = {"required": parameter.required, "repeats": parameter.multiple or parameter.nargs == -1}
            words = [*parameter.opts, *getattr(parameter.type, "choices", ()), *filter(traits.get, traits)]
            yield " ".join([name, *words])
            yield " ".join([name, *words]).removesuffix(" repeats")  # A flag may come to repeat.


def routes():
    """With the fields that each takes and gives, and the names of the metrics."""
    with tempfile.TemporaryDirectory() as folder, golden.cook(Path(folder, "m.db")) as monitor:
        store = Store(Database(Path(folder, "m.db")))
        service = app.application(store, Query(20, reference=60), None, None)
        for rule in service.url_map.iter_rules():
            yield from (f"{method} {rule}" for method in rule.methods - {"HEAD", "OPTIONS"})
        yield from (f"/predictions {own}" for own in intake._PREDICTIONS)
        yield from (f"/labels {own}" for own in intake._LABELS)
        yield from (f"/report {key}" for key in service.test_client().get("/report").json)
        lines = service.test_client().get("/metrics").text.splitlines()
        yield from (f"/metrics {own.split()[2]}" for own in lines if own.startswith("# TYPE"))
        yield from (f"status {key}" for key in monitor.status())
        store.database.close()


PARTS = {"results": results, "flags": flags, "routes": routes}


def surface(part):
    lines = names(part) if part in MODULES else PARTS[part]()
    return {f"{part}: {line}" for line in lines}


@pytest.mark.parametrize("part", [*MODULES, *PARTS])
def test_the_public_surface_is_the_pinned_one(part):
    pytest.importorskip(MODULES.get(part) or "streameval")
    pinned = {line for line in PINNED.read_text("utf-8").splitlines() if line.startswith(f"{part}: ")}
    assert pinned - surface(part) == set(), "These were promised."
    assert surface(part) - pinned == set(), (
        "These would be promised for good. Pin them, or make them private."
    )


if __name__ == "__main__":
    known = set(PINNED.read_text("utf-8").splitlines())
    lines = known.union(*map(surface, [*MODULES, *PARTS]))
    PINNED.write_text("".join(f"{line}\n" for line in sorted(lines)), "utf-8")
