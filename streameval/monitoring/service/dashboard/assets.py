"""The scripts and the stylesheet of the dashboard. Each name holds a version, so browsers may keep them."""

import gzip
import hashlib
import subprocess
import sys
import threading
from functools import cache
from importlib import metadata, resources

from flask import Response, abort, request

FOLDER = "static"
_VEGA = "vega.js"
_PRINT_VEGA = "import sys, vl_convert; sys.stdout.buffer.write(vl_convert.javascript_bundle().encode())"
_BUNDLING = threading.Lock()


@cache
def asset_url(name: str) -> str:
    """Return the relative URL of dashboard.js, dashboard.css or vega.js."""
    source = metadata.version("vl-convert-python").encode() if name == _VEGA else _our_file(name)
    return f"./{FOLDER}/{name}?v={hashlib.sha256(source).hexdigest()[:12]}"


def get_asset(name: str) -> Response:
    """Respond with one of the three files."""
    if name not in (_VEGA, "dashboard.js", "dashboard.css"):
        abort(404)
    headers = {"Cache-Control": "private, max-age=31536000, immutable", "Vary": "Accept-Encoding"}
    if name != _VEGA:
        body = _our_file(name)
    elif request.accept_encodings["gzip"]:
        body, headers["Content-Encoding"] = _compressed_vega(), "gzip"
    else:
        body = gzip.decompress(_compressed_vega())
    return Response(body, headers=headers, mimetype="text/css" if name.endswith("css") else "text/javascript")


def _our_file(name: str) -> bytes:
    return resources.files(__package__).joinpath(FOLDER, name).read_bytes()


def _compressed_vega() -> bytes:
    with _BUNDLING:
        return _bundle_vega()


@cache
def _bundle_vega() -> bytes:
    """Bundle Vega in another process. Here it would stop all threads for seconds, and keep 130 MB."""
    command = [sys.executable, "-P", "-c", _PRINT_VEGA]
    return gzip.compress(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout, 6)
