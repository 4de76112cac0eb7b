"""Keeps the password of a database's URL out of messages."""

import re

_PASSWORD = re.compile(r"(?<=:/)(/?[^:/@\s]*:).*(?=@)|(password=)[^&\s]*", re.IGNORECASE)


def hide_passwords(text: str) -> str:
    """Return the text with stars in place of any password in a URL.

    >>> hide_passwords("postgresql://ann:p@ss/word@host/db?sslpassword=x&port=1")
    'postgresql://ann:***@host/db?sslpassword=***&port=1'
    """
    return _PASSWORD.sub(r"\1\2***", text)
