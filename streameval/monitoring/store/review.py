# mypy: implicit-reexport
from streameval.monitoring.store.queries import Span as Span  # RENAMED
from streameval.monitoring.store.queries import default_key as default_key  # RENAMED
from streameval.monitoring.store.queries import drift_report as outlook_of  # RENAMED  # noqa
from streameval.monitoring.store.queries import evaluator_with_state as plain_of  # RENAMED  # noqa
from streameval.monitoring.store.queries import find_changes as changes_of  # RENAMED  # noqa
from streameval.monitoring.store.queries import pane_span as span_of  # RENAMED  # noqa
from streameval.monitoring.store.queries import pin_reference as pin  # RENAMED  # noqa
from streameval.monitoring.store.queries import resolve_reference as reference_of  # RENAMED  # noqa
from streameval.monitoring.store.queries import retained_panes as held_between  # RENAMED  # noqa
