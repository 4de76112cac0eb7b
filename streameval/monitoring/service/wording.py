"""Rewords the library's messages for the service's clients, who cannot change a monitor's settings."""

from streameval._sentences import Advice, Mention, Setting, reworded


def for_clients(message: str) -> str:
    """Return a message without its optional advice, and say when a setting that it suggests can be set."""

    def reword(mention: Mention) -> str | Mention:
        if isinstance(mention, Advice):
            return mention.otherwise
        suggests_value = isinstance(mention, Setting) and mention.value is not None
        return f"{mention} (when the monitor is made)" if suggests_value else mention

    return reworded(message, reword)
