"""Keeps the password of a database's URL out of messages."""

import re

# A password may hold any character, so these hide too much rather than too little. Each keeps its group.
_PASSWORD_PATTERNS = (
    r"(postgres[\w+]*:/+).*\.\.\..*",  # A message has shortened the URL, and may have cut any mark.
    # This runs first because a parameter may hold an @. It ends at the next parameter, or a closing quote.
    r"(password\s*=)(?:(?!&\w+=|'(?:[\s.,:)]|$)).)*",
    r"(:/+[^:/\s]*:).*(?=@)",
)


def hide_passwords(text: str) -> str:
    """Return the text with stars in place of any password in a URL.

    >>> hide_passwords("postgresql://ann:p@ss/word@host/db?sslpassword=x y&port=1")
    'postgresql://ann:***@host/db?sslpassword=***&port=1'
    >>> hide_passwords("It is 'postgresql://ann:pass...example.com/db'.")
    "It is 'postgresql://***"
    """
    for pattern in _PASSWORD_PATTERNS:
        text = re.sub(pattern, r"\1***", text, flags=re.IGNORECASE)
    return text
