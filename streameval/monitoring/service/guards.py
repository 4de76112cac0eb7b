"""Decides which requests the service answers, and adds the headers that protect its responses."""

import hmac
import ipaddress
import os
from urllib.parse import urlencode, urlsplit

from flask import Response, abort, request
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Unauthorized

from streameval.monitoring.service.dashboard.address import PATHS

_SECURITY_HEADERS = {
    # No inline script runs, and no eval. The styles that pages share with reports are inline.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; "
        "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
FORM_PATH = "/acknowledge"  # The one route that a browser may post to.


def is_loopback(host: str | None) -> bool:
    """Return whether a host name or address can only mean this machine."""
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def authorize(token: str | None) -> Response | None:
    """Abort the current request unless it may be served. Return a redirect if it signs a browser in."""
    if token is None:
        # Another site could point its own name at this address (DNS rebinding), and be the same origin.
        if not is_loopback(urlsplit(f"//{request.host}").hostname):
            abort(403, "With --no-token, this answers only to localhost and loopback addresses.")
    elif request.path[1:] in PATHS and _matches(request.args.get("token", "").encode(), token):
        return _sign_in(token)
    elif request.path != "/health" and not _has_credentials(token):
        advice = (
            "Send the header Authorization: Bearer TOKEN. In a browser, open the address that the service "
            "printed, or give the token as the password."
        )
        raise Unauthorized(advice, www_authenticate=WWWAuthenticate("basic", {"realm": "streameval"}))
    # Browsers send an Origin with each POST. The dashboard's form has a guard of its own.
    if request.method == "POST" and request.path != FORM_PATH and "Origin" in request.headers:
        abort(403, "A web page may not post here. Send the request from your server.")
    return None


def form_signature(secret: str, incident_id: object) -> str:
    """Return the hidden field of the form that acknowledges an incident.

    A browser adds its cookie or password to any page's POST, but lets no other page read this from ours.
    Unlike a comparison of Origin with Host, it also works behind a proxy that rewrites the Host.
    """
    return hmac.new(os.fsencode(secret), f"acknowledge {incident_id}".encode(), "sha256").hexdigest()


def require_our_form(secret: str) -> None:
    """Abort the current request unless it is from the dashboard's form for the incident that it names."""
    signature = form_signature(secret, request.form.get("id", ""))
    is_from_elsewhere = request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin"
    if is_from_elsewhere or not _matches(request.form.get("signature", "").encode(), signature):
        abort(403, "This did not come from the dashboard's button. Reload the dashboard, and try again.")


def _has_credentials(token: str) -> bool:
    """Return whether the request has the token as a bearer token or password, or a cookie that suffices."""
    cookie = request.cookies.get(_cookie_name(token), "")
    cookie_suffices = request.method in ("GET", "HEAD") or request.path == FORM_PATH
    if cookie_suffices and _matches(cookie.encode(), _cookie_value(token)):
        return True
    # Werkzeug would take a bearer token with an "=" inside for a list of parameters.
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return _matches(credentials.strip().encode("latin-1"), token)
    password = request.authorization.password if request.authorization else None
    return _matches((password or "").encode(), token)


def _matches(given: bytes, secret: str) -> bool:
    return hmac.compare_digest(given, os.fsencode(secret))


def _sign_in(token: str) -> Response:
    """Swap the token in the address for a cookie, so that the page's address is safe to share."""
    query = urlencode([(name, value) for name, value in request.args.items(multi=True) if name != "token"])
    response = Response(
        status=303, headers={"Location": f".{request.path}?{query}" if query else f".{request.path}"}
    )
    response.set_cookie(_cookie_name(token), _cookie_value(token), httponly=True, samesite="Lax")
    return response


def _cookie_name(token: str) -> str:
    """Return a name that replicas share, and that differs between two monitors on one host."""
    return "streameval-" + hmac.new(os.fsencode(token), b"name", "sha256").hexdigest()[:8]


def _cookie_value(token: str) -> str:
    """Return a secret that cannot add rows, since browsers send a cookie to every port of a host."""
    return hmac.new(os.fsencode(token), b"dashboard", "sha256").hexdigest()


def add_security_headers(response: Response) -> Response:
    """Keep a response out of other sites' pages, and out of caches unless it says otherwise."""
    response.headers.setdefault("Cache-Control", "no-store")
    response.headers.update(_SECURITY_HEADERS)
    return response
