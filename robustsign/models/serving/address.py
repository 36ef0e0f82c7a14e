"""The address of a served model, and the token that goes there."""

import os
import re
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from robustsign.core.errors import InputError

TOKEN_VARIABLE = "ROBUSTSIGN_TOKEN"
_PATH = re.compile(r"(?P<root>.*/v2)/models/(?P<name>[^/]+)(?P<version>/versions/[^/]+)?(/infer)?/?")


def is_address(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


@dataclass(frozen=True)
class Address:
    origin: str  # the scheme, the host and the port
    root: str  # the path of the protocol's own entry
    model: str  # the model's path
    name: str

    @classmethod
    def of(cls, source: str) -> "Address":
        # An address is stored with the results, so it must hold no secret. Nor may the error repeat one.
        if "@" in source or "?" in source:
            raise InputError(f"A model's address may hold no password and no query. Put a token in {TOKEN_VARIABLE}.")
        try:
            parts = urlsplit(source)
            path = _PATH.fullmatch(parts.path) if parts.hostname and parts.port != 0 else None
        except ValueError:
            path = None
        if not path:
            raise InputError(f"{source} is no address of a model. Write it as http://HOST:PORT/v2/models/NAME.")
        model = f"{path['root']}/models/{path['name']}{path['version'] or ''}"
        return cls(f"{parts.scheme}://{parts.netloc}".lower(), path["root"], model, unquote(path["name"]))

    def __str__(self) -> str:
        return self.origin + self.model


def token() -> str:
    given = os.environ.get(TOKEN_VARIABLE, "").strip().removeprefix("Bearer ")
    if not re.fullmatch(r"[!-~]*", given):
        raise InputError(f"{TOKEN_VARIABLE} holds a space or another character that no token has.")
    return given
