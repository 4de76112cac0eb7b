"""Rewords the library's messages for the service's clients, who cannot change a monitor's settings."""

from streameval._sentences import Advice, Mention, Setting, reworded

_FIELDS_OF_A_BODY = "on_conflict", "model_version"


def for_clients(message: str) -> str:
    """Return a message without its optional advice, and say where a setting that it suggests is set."""

    def reword(mention: Mention) -> str | Mention:
        if isinstance(mention, Advice):
            return mention.otherwise
        if not isinstance(mention, Setting) or mention.value is None:
            return mention
        if mention.name in _FIELDS_OF_A_BODY:
            return f'the field "{mention.name}"' + ("" if mention.value is ... else f': "{mention.value}"')
        return f"{mention} (in the monitor's settings)"

    return reworded(message, reword)
