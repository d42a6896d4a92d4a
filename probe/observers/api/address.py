"""A server's URL, apart from the credentials that may be in it."""

import base64
import os
import re
from urllib.parse import parse_qsl, unquote, urlsplit

from probe.errors import ProbeError
from probe.provenance import without_credentials

KEY = "OPENAI_API_KEY"
EXAMPLE = "such as --base-url http://localhost:8000/v1"
SECRET_NAME = re.compile("key|token|secret|sig|auth|pass|code|credential", re.IGNORECASE)
SHORTEST_SECRET = 8  # in a reply: people give a local server keys such as "x", which would match inside an answer


class Address:
    def __init__(self, url: object) -> None:
        if url is None:
            raise ProbeError(f"api: needs the address of its server, {EXAMPLE} (base_url in Python or a study).")
        if not isinstance(url, str) or not _is_well_formed(url):  # it is not quoted, since it may hold a password
            raise ProbeError(f"--base-url is not a URL. Give one {EXAMPLE}, and percent-encode any password in it.")
        parts = urlsplit(url)
        self.shown = without_credentials(url).rstrip("/")
        self.query = dict(parse_qsl(parts.query, keep_blank_values=True))
        self._login = [unquote(each or "") for each in (parts.username, parts.password)]
        self._as_written = [
            parts.username,
            parts.password,
            *(pair.partition("=")[2] for pair in parts.query.split("&")),
        ]

    @property
    def identity(self) -> list[object]:
        """What may decide the replies. A new password does not."""
        return [self.shown, sorted(pair for pair in self.query.items() if not SECRET_NAME.search(pair[0]))]

    @property
    def key(self) -> str:
        key = os.environ.get(KEY, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise ProbeError(f"{KEY} holds a character that no key has. Set it again.")
        return key

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Basic {self._basic}"} if any(self._login) else {}

    @property
    def _basic(self) -> str:
        return base64.b64encode(":".join(self._login).encode()).decode() if any(self._login) else ""

    def redacted(self, text: str, shortest: int = 1) -> str:
        """A server may quote what it was sent."""
        secrets = [self.key, self._basic, *self._login, *self.query.values(), *self._as_written]
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            if len(secret) >= shortest:
                text = text.replace(secret, "***")
        return text


def _is_well_formed(url: str) -> bool:
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        return False
    has_stray_login = "@" in parts.path + parts.query + parts.fragment  # as when a password holds a slash
    return (
        parts.scheme in ("http", "https") and bool(parts.hostname) and not has_stray_login and not re.search(r"\s", url)
    )
