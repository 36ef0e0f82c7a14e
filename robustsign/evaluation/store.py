"""Outcomes as they are found, so that a killed evaluation resumes and a repeated one is free."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from enum import StrEnum
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

from robustsign.attacks.outcome import Outcome
from robustsign.core import storage
from robustsign.data.sheets import png
from robustsign.evaluation.sources.pictures import FrameRecord, Work

_SCHEMA = f"""
BEGIN;
CREATE TABLE IF NOT EXISTS jobs (id INTEGER PRIMARY KEY, key TEXT UNIQUE);
CREATE TABLE IF NOT EXISTS outcomes (
    job INTEGER, image INTEGER, correct INTEGER, predicted INTEGER, details TEXT, example BLOB, legible INTEGER,
    PRIMARY KEY (job, image)
);
CREATE TABLE IF NOT EXISTS frames (job INTEGER, frame INTEGER, record TEXT, PRIMARY KEY (job, frame));
PRAGMA user_version = {storage.FORMAT_VERSIONS["outcomes"]};
COMMIT;
"""


class Lifetime(StrEnum):
    """How long a job's outcomes are kept. The value starts the job's key.

    A user's code can depend on anything, such as a file that it opens now and then, so no key can identify it.
    """

    FOR_GOOD = ""
    UNTIL_FINISHED = "unfinished:"  # a killed evaluation resumes, and a repeated one starts afresh
    ONE_COMMAND = "once:"


class OutcomeStore:
    """A job is one model under one condition. Its key covers all that its outcomes depend on."""

    def __init__(self, path: Path | None = None) -> None:
        self._last_example: tuple[np.ndarray, bytes] | None = None
        self._database = sqlite3.connect(path or "")  # without a path, in a temporary file
        try:
            (version,) = self._database.execute("PRAGMA user_version").fetchone()
            storage.check_version(path or Path(), "outcomes", version)
            tables = {name for (name,) in self._database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
            is_foreign = tables not in (set(), {"jobs", "outcomes"}, {"jobs", "outcomes", "frames"})
            if is_foreign or self._database.execute("PRAGMA quick_check").fetchone() != ("ok",):
                raise sqlite3.DatabaseError
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError as error:
            raise storage.damaged(path or Path()) from error
        self._database.executescript(_SCHEMA)
        if "legible" not in [name for _, name, *_ in self._database.execute("PRAGMA table_info(outcomes)")]:
            self._database.execute("ALTER TABLE outcomes ADD COLUMN legible INTEGER")
        self.forget(Lifetime.ONE_COMMAND)

    def finish(self) -> None:
        """Forget the outcomes of users' code, once an evaluation has its results."""
        self.forget(Lifetime.ONE_COMMAND)
        self.forget(Lifetime.UNTIL_FINISHED)

    def forget(self, start_of_key: str) -> None:
        jobs = self._database.execute("SELECT id FROM jobs WHERE key LIKE ?", (f"{start_of_key}%",)).fetchall()
        self._database.executemany("DELETE FROM outcomes WHERE job = ?", jobs)
        self._database.executemany("DELETE FROM frames WHERE job = ?", jobs)
        self._database.executemany("DELETE FROM jobs WHERE id = ?", jobs)
        self._database.commit()

    def close(self) -> None:
        self._database.close()

    def job(self, key: str) -> int:
        self._database.execute("INSERT OR IGNORE INTO jobs (key) VALUES (?)", (key,))
        return self._database.execute("SELECT id FROM jobs WHERE key = ?", (key,)).fetchone()[0]

    def finished(self, job: int, units: np.ndarray) -> np.ndarray:
        """Return a mask of the signs or frames that are done. A frame with signs has its first one's number."""
        query = "SELECT image FROM outcomes WHERE job = ? UNION ALL SELECT frame FROM frames WHERE job = ?"
        return np.isin(units, np.fromiter((unit for (unit,) in self._database.execute(query, (job, job))), int))

    def add(self, job: int, work: Work) -> int:
        """Return how many units of the work were new: its frames if it has any, and else its signs."""
        outcomes = [
            (
                job,
                image,
                outcome.correct,
                outcome.predicted,
                json.dumps(outcome.details) if outcome.details else None,
                None if outcome.example is None else self._encoded(outcome.example),
                outcome.legible,
            )
            for image, outcome in work.outcomes.items()
        ]
        frames = [(job, frame, json.dumps(record)) for frame, record in work.frames.items()]
        new_signs = self._database.executemany("INSERT OR IGNORE INTO outcomes VALUES (?, ?, ?, ?, ?, ?, ?)", outcomes)
        new_frames = self._database.executemany("INSERT OR IGNORE INTO frames VALUES (?, ?, ?)", frames)
        return new_frames.rowcount if frames else new_signs.rowcount

    def _encoded(self, example: np.ndarray) -> bytes:
        """A stronger attack often takes over the example that was just stored, and a frame is slow to encode."""
        if self._last_example is None or not np.array_equal(example, self._last_example[0]):
            self._last_example = example, png(example)
        return self._last_example[1]

    def commit(self) -> None:
        self._database.commit()

    def outcomes(self, job: int, images: Sequence[int], examples: bool = False) -> Iterator[Outcome]:
        columns = f"correct, predicted, details, {'example' if examples else 'NULL'}, legible"
        query = f"SELECT {columns} FROM outcomes WHERE job = ? AND image = ?"
        for image in images:
            correct, predicted, details, example, legible = self._database.execute(query, (job, image)).fetchone()
            pixels = np.array(Image.open(BytesIO(example))) if example else None
            yield Outcome(bool(correct), predicted, json.loads(details) if details else {}, pixels, bool(legible))

    def frame(self, job: int, frame: int) -> FrameRecord:
        query = "SELECT record FROM frames WHERE job = ? AND frame = ?"
        return json.loads(self._database.execute(query, (job, frame)).fetchone()[0])
