"""Requests to one server. What may be retried is, and any other failure ends the work."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import urllib3

from robustsign.core.errors import ServerError
from robustsign.models.serving.address import TOKEN_VARIABLE, Address, token

IN_FLIGHT = 4
_RETRIED_STATUSES = (429, 502, 503, 504)  # too many requests, or a server that is not ready
_RETRIES = 6  # after 0, 0.5, 1, 2, 4 and 8 seconds
_RETRIES_OF_A_TIMEOUT = 2
_LONGEST_PAUSE = 30  # seconds, whatever the server asks for


class _Retry(urllib3.Retry):
    def parse_retry_after(self, retry_after: str) -> float:
        return min(super().parse_retry_after(retry_after), _LONGEST_PAUSE)


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class Connection:
    """It uses no proxy and follows no redirect, so the token goes nowhere else."""

    def __init__(self, address: Address, timeout: float) -> None:
        self.address = address
        self._token = token()
        self._timeout = timeout
        self._failure: ServerError | None = None
        retries = _Retry(
            total=_RETRIES,
            read=_RETRIES_OF_A_TIMEOUT,
            other=0,
            allowed_methods=None,  # an inference changes nothing, so a POST may be repeated
            status_forcelist=_RETRIED_STATUSES,
            backoff_factor=0.25,
            raise_on_status=False,
        )
        self._pool = urllib3.connection_from_url(address.origin, maxsize=IN_FLIGHT, timeout=timeout, retries=retries)

    def send(self, path: str, body: bytes | None = None, headers: Mapping[str, str] | None = None) -> Reply:
        # Code that catches every error of a model must not carry on past this one.
        if self._failure:
            raise self._failure
        authorisation = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        method = "GET" if body is None else "POST"
        try:
            reply = self._pool.urlopen(method, path, body, {**(headers or {}), **authorisation}, redirect=False)
        except urllib3.exceptions.HTTPError as error:
            cause = getattr(error, "reason", error)
            if isinstance(cause, urllib3.exceptions.ReadTimeoutError):
                raise self.failure(
                    f"gave no answer within {self._timeout:g} s. --server-timeout waits longer"
                ) from None
            raise self.failure(f"could not be reached ({str(cause).rpartition('>: ')[2]})") from None
        return Reply(reply.status, reply.headers, reply.data)

    def described_at(self, path: str) -> dict[str, Any] | None:
        """Return the JSON object at this path, or None if the server has none there."""
        reply = self.send(path)
        if reply.status in (401, 403, *range(300, 400), *_RETRIED_STATUSES):
            raise self.refusal(reply)
        content = _object_in(reply.body)
        return content if reply.status == 200 else None

    def refusal(self, reply: Reply) -> ServerError:
        content = _object_in(reply.body) or {}
        said = self._without_token(str(content.get("error") or content.get("detail") or ""))[:300]
        advice = ""
        if reply.status in (401, 403):
            advice = f". {'Check the token' if self._token else 'Put a token'} in {TOKEN_VARIABLE}"
        elif 300 <= reply.status < 400:
            advice = ". A redirect is not followed, so give the address that it leads to"
        return self.failure(f"answered with the status {reply.status}{f' ({said})' if said else ''}{advice}")

    def failure(self, cause: str) -> ServerError:
        """Return the error that every later request raises too."""
        self._failure = self._failure or ServerError(
            f"{self.address} {self._without_token(cause)}. Nothing of that was graded. Repeat the command to resume."
        )
        return self._failure

    def _without_token(self, text: str) -> str:
        return text.replace(self._token, "…") if self._token else text


def _object_in(body: bytes) -> dict[str, Any] | None:
    try:
        content = json.loads(body)
    except ValueError:
        return None
    return content if isinstance(content, dict) else None
