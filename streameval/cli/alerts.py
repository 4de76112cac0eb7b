"""The commands of `streameval monitor` for incidents. Each imports the monitor's code when it runs."""

import os
from typing import TYPE_CHECKING

from streameval.evaluation.options import Options

if TYPE_CHECKING:
    from streameval.monitoring.alerts.recipients import Recipient


def notify_recipients(options: Options) -> list["Recipient"]:
    """Return the recipients in --notify and STREAMEVAL_NOTIFY. Raise if one of them, or --link, is bad."""
    from streameval.monitoring.alerts.messages import checked_link
    from streameval.monitoring.alerts.recipients import recipients_of

    checked_link(options.link)
    return recipients_of([*options.notify, *os.environ.get("STREAMEVAL_NOTIFY", "").split()])
