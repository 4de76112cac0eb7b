"""The runs behind `monitor init` and `monitor configure`, which turn options into a monitor's settings."""

import inspect
from dataclasses import asdict, replace
from typing import Any

from streameval._text import join_with_and, show
from streameval.core.accumulator import Accumulator
from streameval.evaluation import loading
from streameval.evaluation.model import Model, parse_class
from streameval.evaluation.options import OPTIONS, Options, flag_of, invalid, misuse, options_of
from streameval.monitoring.store import configuring
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.store import Store
from streameval.statistics.comparison.resampled import Resampled

_COLUMN_OPTIONS = (
    *("id", "label", "score", "prediction", "confidence", "value"),
    *("time", "label_time", "weight", "unit", "query"),
)
_MAX_SLICES = 10_000
_MONITOR_DEFAULTS = {
    "by": None,
    "cross": False,
    "ttl": None,
    "default_label": None,
    "keep": None,
    "max_slices": _MAX_SLICES,
}


def create_monitor(location: str, options: Options) -> None:
    """Make a monitor. It is for two classes, unless the options describe another kind of model."""
    described = replace(options, time=None, timezone=None)
    if not options.value:  # The columns may be left for `ingest` to name.
        score = options.score or (() if options.prediction else ("score",))
        described = replace(described, score=score, label=options.label or ("",))
    model = Model.of(described)
    loading.check_grouping(model.options)
    layout = Layout.from_settings(
        loading.spec_of(model).of_one_group().build(),
        options.slice_columns,
        step=options.step,
        ttl=options.ttl,
        keep=options.keep,
        cross=options.cross,
        max_slices=options.max_slices or _MAX_SLICES,
        default_label=None if options.default_label is None else parse_class(options.default_label),
        timezone=options.timezone or ("UTC" if isinstance(options.step, str) else None),  # Months need one.
        reading={"columns": given_columns(options), **asdict(model.read_options())},
    )
    if options.id is not None and not layout.takes_ids:
        raise misuse("--id needs the scores of a two-class or multiclass model, or --regression.")
    configuring.create(location, layout)


def configure_monitor(store: Store, options: Options) -> None:
    """Change the settings that the options give or unset, and leave the others as they are."""
    settable = [name for name in options_of("configure") if name != "unset"]
    given = {name: getattr(options, name) for name in settable if options.is_given(name)}
    unset = [name.lstrip("-").replace("-", "_") for name in options.unset]
    for name in unset:
        if name not in settable:
            choices = join_with_and([flag_of(each).lstrip("-") for each in settable], len(settable))
            raise invalid("--unset", f"there is no setting {show(name)}. They are {choices}.")
        if name in given:
            raise misuse(f"{flag_of(name)} is both given and unset.")
    if "default_label" in given:
        given["default_label"] = parse_class(given["default_label"])
    changes = {
        name: given.get(name, default)
        for name, default in _MONITOR_DEFAULTS.items()
        if name in {*given, *unset}
    }
    layout = store.current_layout()
    if "by" in given:  # The columns of init's --ranges are sliced by too, and --by does not name them.
        changes["by"] = [
            *given["by"],
            *(name for name in layout.reading.get("ranges", ()) if name in layout.by),
        ]
    if {*given, *unset} - _MONITOR_DEFAULTS.keys():
        changes["template"] = _changed_template(layout, given, unset)
    configuring.configure(store, changes)


def given_columns(options: Options) -> dict[str, Any]:
    """Return the columns that the options name, as `init` stores them for `ingest` to use by default."""
    given = {name: getattr(options, name) for name in _COLUMN_OPTIONS if options.is_given(name)}
    return {"scores" if name == "score" else name: columns for name, columns in given.items()}


def _changed_template(layout: Layout, given: dict[str, Any], unset: list[str]) -> Accumulator:
    """Return a monitor's template with some settings changed, or with intervals added or dropped."""
    spec, settings = layout.spec, dict(layout.spec.settings)
    evaluator_class = type(spec.evaluator)
    for name in (name for name in (*given, *unset) if OPTIONS[name].is_setting):
        if name not in inspect.signature(evaluator_class).parameters:
            raise misuse(f"{flag_of(name)} does not apply to this monitor's kind of model.")
        settings.pop(name, None)
        if name in given:
            settings[name] = given[name]
    spec = replace(spec, evaluator=evaluator_class(**settings))
    if "intervals" in unset and not spec.models:
        spec = replace(spec, wrappers=())
    elif "intervals" in given and not spec.has_intervals:
        spec = spec.wrapped_in(Resampled)
    return spec.build()
