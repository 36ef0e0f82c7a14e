"""What the check of each photo showed, stored so that a killed or repeated command need not decode it again."""

import hashlib
import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import PIL

REVISION = 3  # raise it when a photo is decoded, fingerprinted or measured otherwise
SECONDS_BETWEEN_WRITES = 2  # a check that is over sooner leaves no file


class CheckLog:
    """One line of JSON for each photo, under the digest of its file's bytes, so that no line can go stale.

    It only saves time: a line that is damaged or cannot be written is checked again.
    """

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._last_write = time.monotonic()
        self._found: dict[str, Any] = {}
        self._unwritten: list[str] = []
        if path and path.is_file():
            for line in path.read_bytes().splitlines():
                with suppress(ValueError, TypeError):
                    key, findings = json.loads(line)
                    self._found[key] = findings

    def key(self, photo: str, question: object) -> str | None:
        """Return the key of a photo's findings, or None without a log or for an unreadable file.

        `question` is all that the findings depend on, besides the file's bytes.
        """
        if self._path is None:
            return None
        digest = hashlib.sha256(repr((REVISION, PIL.__version__, photo.endswith(".npy"), question)).encode())
        try:
            with Path(photo).open("rb") as file:
                while block := file.read(2**20):
                    digest.update(block)
        except OSError:
            return None
        return digest.hexdigest()[:32]

    def key_within(self, video_digest: str, question: object) -> str | None:
        """Return the key of findings about a video, or about one of its frames."""
        named = repr((REVISION, PIL.__version__, video_digest, question))
        return hashlib.sha256(named.encode()).hexdigest()[:32] if self._path else None

    def get(self, key: str | None) -> Any:
        return self._found.get(key or "")

    def add(self, key: str, findings: object) -> None:
        self._unwritten.append(json.dumps([key, findings]))
        if time.monotonic() - self._last_write >= SECONDS_BETWEEN_WRITES:
            self._write()

    def finish(self) -> None:
        if self._unwritten and self._path and self._path.exists():
            self._write()

    def _write(self) -> None:
        if self._path:
            with suppress(OSError):
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with self._path.open("a") as file:
                    file.write("".join(f"\n{line}" for line in self._unwritten))  # also ends a line that was cut off
        self._unwritten = []
        self._last_write = time.monotonic()
