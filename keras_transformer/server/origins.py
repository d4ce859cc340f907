"""Which web pages may call the server. Any page that a user opens can send to their loopback."""

import ipaddress
import re
from collections.abc import Mapping, Sequence

from keras_transformer.errors import InputError

_ORIGIN = r"[a-z][a-z0-9+.-]*://(?:[a-z0-9_.-]+|\[[0-9a-f:.]+\])(?::\d+)?"
_EXTENSIONS = "chrome-extension://", "moz-extension://", "safari-web-extension://"
_LOCAL_NAMES = "localhost", "host.docker.internal"  # no stranger's name server answers for these


class Origins:
    """Judges a request by its `Host` and its `Origin`.

    Args:
        allowed: Origins such as `https://example.org`, or `*` for all.
        loopback_name: The name that the server was given, if it listens on loopback. At any other
            address it answers to every name, as it cannot know its own.
    """

    def __init__(
        self, allowed: Sequence[str] = (), loopback_name: str | None = "localhost"
    ) -> None:
        self._allowed = {_as_browsers_write(origin) for origin in allowed}
        self._takes_any_name = loopback_name is None or "*" in self._allowed
        self._names = {*_LOCAL_NAMES, _name_in(loopback_name or "")}
        self._names |= {_name_in(origin.partition("://")[2]) for origin in self._allowed}

    def refusal(self, headers: Mapping[str, str]) -> str | None:
        """Why the request is refused, if it is."""
        host, origin = headers.get("Host", "").lower(), headers.get("Origin")
        if not self._is_own(_name_in(host)):
            origin = f"https://{host}"
        elif (
            origin is None
            or self._allows(origin)
            or origin.partition("://")[2] == host
            or origin.startswith(_EXTENSIONS)
            # Behind a proxy, which sets its own policy. Another site's page can send neither.
            or headers.get("Sec-Fetch-Site") == "same-origin"
            or "X-Forwarded-For" in headers
        ):
            return None
        return f"This origin is not allowed. Start the server with --allow-origin {origin[:100]}"

    def cors_headers(self, headers: Mapping[str, str]) -> dict[str, str]:
        """Those that let an allowed origin's page send the request, and read the answer."""
        if "Origin" not in headers or not self._allows(headers["Origin"]):
            return {}
        return {
            "Access-Control-Allow-Origin": headers["Origin"],
            "Access-Control-Allow-Methods": "GET, POST",
            "Access-Control-Allow-Headers": "Authorization, Content-Type, *",
            "Access-Control-Expose-Headers": "Retry-After",
            "Access-Control-Max-Age": "600",
        }

    def _allows(self, origin: str) -> bool:
        return origin.isascii() and not self._allowed.isdisjoint((origin, "*"))

    def _is_own(self, name: str) -> bool:
        """A stranger's page can have its own name resolve to loopback, but not an address."""
        try:
            return bool(ipaddress.ip_address(name.strip("[]")))
        except ValueError:
            return self._takes_any_name or name in {"", *self._names} or name.endswith(".localhost")


def _name_in(host: str) -> str:
    return re.sub(r"\.?(:\d*)?$", "", host.lower())


def _as_browsers_write(origin: str) -> str:
    written = re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin.lower().rstrip("/"))
    if written != "*" and not re.fullmatch(_ORIGIN, written):
        raise InputError(
            "--allow-origin takes * or a scheme and a host with no path, such as "
            f"https://example.org or http://localhost:3000. Received: {origin}"
        )
    return written
