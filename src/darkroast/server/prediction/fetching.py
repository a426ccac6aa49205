"""Fetching an image from a host that --fetch-from allows."""

import time
from collections.abc import Collection
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from urllib.parse import SplitResult, quote, urljoin, urlsplit

from darkroast.errors import BadSample
from darkroast.server.replies import Code, Refusal

_PORTS = {"http": 80, "https": 443}
_REDIRECTS = 5
_CHUNK = 2**16


def fetch(url: str, hosts: Collection[str], limit: int, seconds: float) -> bytes:
    """Redirects are followed here, so that each is held against `hosts`. No proxy is used."""
    deadline = time.monotonic() + seconds
    try:
        for _ in range(_REDIRECTS + 1):
            place = urlsplit(url)
            with closing(_connection(place, hosts, seconds)) as connection:
                target = (place.path or "/") + (f"?{place.query}" if place.query else "")
                connection.request("GET", quote(target, safe="%/:=&?+@,;~!$'()*[]"))
                with connection.getresponse() as response:
                    location = response.getheader("Location")
                    if response.status // 100 != 3 or not location:
                        return _read(response, limit, deadline)
            url = urljoin(url, location)
    except (OSError, HTTPException, ValueError) as error:
        raise BadSample(f"could not be fetched: {error}") from error
    raise BadSample(f"could not be fetched: it redirects more than {_REDIRECTS} times")


def _connection(place: SplitResult, hosts: Collection[str], seconds: float) -> HTTPConnection:
    """A host that is allowed without a port is allowed on the usual port only."""
    host, usual = place.hostname or "", _PORTS.get(place.scheme)
    port = place.port or usual
    spelt = f"[{host}]" if ":" in host else host
    wanted = spelt if port == usual else f"{spelt}:{port}"
    if usual is None or {wanted, f"{spelt}:{port}"}.isdisjoint(map(str.lower, hosts)):
        raise Refusal(
            Code.FORBIDDEN,
            f"this server may not fetch from {place.scheme}://{wanted}",
            fix=f"send the image in base64, or start the server with --fetch-from {wanted}",
        )
    kind = HTTPSConnection if place.scheme == "https" else HTTPConnection
    return kind(host, port, timeout=seconds)


def _read(response: HTTPResponse, limit: int, deadline: float) -> bytes:
    if response.status != 200:
        raise BadSample(f"could not be fetched: its server answered {response.status}")
    data = bytearray()
    while chunk := response.read1(_CHUNK):
        data += chunk
        if len(data) > limit:
            raise BadSample(f"is over {limit / 2**20:g} MiB", fix="raise --max-request-mib")
        if time.monotonic() > deadline:
            raise TimeoutError("timed out")
    return bytes(data)
