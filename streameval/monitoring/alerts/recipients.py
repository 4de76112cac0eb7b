"""`Recipient`: one URL that Apprise sends messages to, in a form that keeps users' text as text."""

import hashlib
import re
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import parse_qs

from streameval._extras import needs_extra
from streameval.errors import InputError
from streameval.monitoring.alerts.messages import Message

_TIMEOUT_SECONDS = 60
_DIGEST_ROUNDS = 100_000  # A slow digest makes it hard to guess a password that is in a URL.
# These are Apprise's names for its services. The first have no mentions, so they get the text unchanged.
_VERBATIM = "JSON", "XML", "Form", "E-Mail"
_RENDER_TEXT_AS_MARKDOWN = "Discord", "Guilded", "Mattermost", "Stoat", "Zulip"
_PAIR_MESSAGES_BY_TITLE = "Pager Duty", "Opsgenie"
_START_OF_MENTION_OR_EMOJI = re.compile(r"@|:(?=[\w+-]+:)")


class Recipient:
    """A service to notify. Its URL holds secrets, so it is never stored, shown or logged.

    Attributes:
        digest: What the database knows it by.
    """

    def __init__(self, url: object, position: int) -> None:
        """Raise unless Apprise accepts the URL. `position` counts from 1, and names it in messages."""
        with needs_extra("notify"):
            import apprise
            from apprise.logger import quiet_logs

        asset = apprise.AppriseAsset(interpret_emojis=False)
        with quiet_logs():
            service = apprise.Apprise.instantiate(url, asset) if isinstance(url, str) else None
        if service is None or not isinstance(url, str):
            raise InputError(
                f"Apprise does not accept URL {position} of those to notify.\n"
                "Pass one such as slack://TOKEN_A/TOKEN_B/TOKEN_C, or jsons://HOST/PATH for a webhook."
            )
        self._service, self._name, self._position = service, str(service.service_name), position
        chosen = parse_qs(url.partition("?")[2])
        if "overflow" not in chosen:  # A message that is refused for its length would hold up all later ones.
            service.overflow_mode = apprise.OverflowMode.TRUNCATE
        if self._name == "Pager Duty" and "action" not in chosen:  # By default, a resolution would page too.
            vars(service)["action"] = "map"
        self._apprise = apprise.Apprise(service, asset)
        self.digest = _digest(url)

    def send(self, message: Message) -> bool:
        """Send a message, and return whether the service took it."""
        from apprise import NotifyFormat, NotifyType
        from apprise.logger import quiet_logs

        title, is_markdown = message.subject, self._renders_markdown()
        if self._name not in _PAIR_MESSAGES_BY_TITLE:
            title = f"{message.event.capitalize()}: {title}"
        with quiet_logs():
            result = self._apprise.notify(
                self._body(message, is_markdown=is_markdown),
                title,
                NotifyType.FAILURE if message.event == "opened" else NotifyType.SUCCESS,
                # Apprise escapes plain text for a service that takes HTML, and for Slack.
                body_format=NotifyFormat.MARKDOWN if is_markdown else NotifyFormat.TEXT,
                interpret_escapes=False,
                timeout=_TIMEOUT_SECONDS,
            )
        with result:
            return bool(result)

    def _renders_markdown(self) -> bool:
        from apprise import NotifyFormat

        taken = self._service.resolve_format(NotifyFormat.TEXT)
        return bool(taken == NotifyFormat.MARKDOWN) or self._name in _RENDER_TEXT_AS_MARKDOWN

    def _body(self, message: Message, *, is_markdown: bool) -> str:
        from apprise.conversion import text_to_markdown

        text = "\n".join(message.lines)
        if self._name not in _VERBATIM:
            # No escape stops a chat service from reading @everyone or :fire:, but an invisible space does.
            text = _START_OF_MENTION_OR_EMOJI.sub("\\g<0>\N{ZERO WIDTH SPACE}", text)
        if is_markdown:  # It is escaped here and not in `notify`, which would break the link.
            lines = text_to_markdown(text).split("\n")  # type: ignore[no-untyped-call]
            return "\n\n".join([*lines, f"<{message.link}>"] if message.link else lines)
        return f"{text}\n{message.link}" if message.link else text

    def __str__(self) -> str:
        return f"URL {self._position} ({self._name})"


@lru_cache(maxsize=64)
def _digest(url: str) -> bytes:
    return hashlib.pbkdf2_hmac("sha256", url.encode(errors="replace"), b"streameval", _DIGEST_ROUNDS)


def recipients_of(urls: object) -> list[Recipient]:
    """Return a recipient for one Apprise URL, or for each distinct one of several. Raise if any is bad."""
    given = list(urls) if isinstance(urls, Iterable) and not isinstance(urls, str) else [urls]
    recipients = [Recipient(url, position) for position, url in enumerate(given, 1) if url is not None]
    return list({recipient.digest: recipient for recipient in recipients}.values())
