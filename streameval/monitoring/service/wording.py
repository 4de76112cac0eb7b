"""The library's messages, for those who cannot change a monitor's settings."""

from streameval._sentences import Advice, Mention, Setting, reworded


def for_clients(message: str) -> str:
    return reworded(message, _for_clients)


def _for_clients(mention: Mention) -> str | Mention:
    if isinstance(mention, Advice):
        return mention.otherwise
    is_offered = isinstance(mention, Setting) and mention.value is not None
    return f"{mention} (when the monitor is made)" if is_offered else mention
