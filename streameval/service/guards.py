"""Who may use the service."""

import hmac
import ipaddress
from urllib.parse import urlsplit

from flask import Response, abort, request
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Unauthorized

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'; form-action 'self'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def admit(token: str | None) -> None:
    if token is None:
        # Another site can point a name of its own at this address, and would then count as the same origin.
        if not is_loopback(urlsplit(f"//{request.host}").hostname):
            abort(403, "Without STREAMEVAL_TOKEN, this answers only to localhost and loopback addresses.")
    elif request.path != "/health":
        given = request.authorization and (request.authorization.token or request.authorization.password)
        if not hmac.compare_digest((given or "").encode(errors="replace"), token.encode(errors="replace")):
            advice = "Send Authorization: Bearer TOKEN. In a browser, the token is the password."
            raise Unauthorized(advice, www_authenticate=WWWAuthenticate("basic", {"realm": "streameval"}))
    if (
        request.method == "POST" and "Origin" in request.headers
    ):  # Browsers send it, and no page of ours posts.
        abort(403, "A web page may not post here. Send rows from your server.")


def sealed(response: Response) -> Response:
    response.headers.update(_HEADERS)
    return response
