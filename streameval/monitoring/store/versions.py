"""The names of a model's versions. The tables know each by its number, in the order of their first rows."""

from numbers import Integral

import sqlalchemy as sa

from streameval._text import show, show_all
from streameval.errors import InputError
from streameval.inputs import settings
from streameval.inputs.times import DAY
from streameval.monitoring.store.batches import is_storable
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.schema import models, panes

DEFAULT_VERSION = "default"  # The version of rows that came without one.
_MAX_VERSIONS = 1000
_RECENT = 7 * DAY  # A version whose newest pane is this far behind another's has been retired.
_ALL_VERSIONS = sa.select(models.c.name, models.c.model).order_by(models.c.model)


def version_name(model_version: object) -> str:
    """Return the name under which a user's `model_version` is stored."""
    if model_version is None:
        return DEFAULT_VERSION
    is_name = isinstance(model_version, str | Integral) and not isinstance(model_version, bool)
    if not is_name or not is_storable(name := str(model_version)):
        raise settings.setting_error("model_version", model_version, 'a name, such as "v2"')
    return name


def version_numbers(session: Session) -> dict[str, int]:
    """Return the number of each version by its name, with the one that the monitor saw first in front."""
    return dict(map(tuple, session.rows(_ALL_VERSIONS)))


def recent_versions(session: Session, layout: Layout, now: int) -> dict[str, int]:
    """Return the versions whose newest pane is near the newest of all, among the panes begun by `now`."""
    stops = sa.select(panes.c.model, sa.func.max(panes.c.stop)).group_by(panes.c.model)
    newest = dict(map(tuple, session.rows(stops.where(panes.c.pane <= layout.grid.index(now)))))
    since = min(max(newest.values(), default=0), now) - _RECENT
    return {
        name: model for name, model in version_numbers(session).items() if newest.get(model, since) > since
    }


def number_to_read(session: Session, model_version: object) -> int:
    """Return the number of a version that the monitor has, or raise. None stands for the first."""
    numbers = version_numbers(session)
    if model_version is None:
        return next(iter(numbers.values()), 0)
    if (name := version_name(model_version)) not in numbers:
        remedy = f"It has {show_all(list(numbers))}." if numbers else "Add some predictions first."
        raise InputError(f"The monitor has no model version {show(name)}.\n{remedy}")
    return numbers[name]


def number_to_write(session: Session, model_version: object, *, has_rows: bool = True) -> int:
    """Return the number of a version, and record it if it is new and has rows. None stands for "default"."""
    numbers = version_numbers(session)
    if (name := version_name(model_version)) not in numbers:
        if len(numbers) >= _MAX_VERSIONS:
            raise InputError(
                f"The model version {show(name)} is one more than a monitor may hold ({_MAX_VERSIONS:,}).\n"
                "Delete the versions that are no longer needed."
            )
        numbers[name] = max(numbers.values(), default=-1) + 1
        if has_rows:
            session.execute(models.insert().values(model=numbers[name], name=name))
    return numbers[name]
