"""Reads a filled table of answers, as a spreadsheet saves it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from robustsign.core.errors import InputError
from robustsign.core.text import name_key, read_rows
from robustsign.data.labels import label_key
from robustsign.evaluation.handouts.handout import Handout

_NAME = re.compile(r"(h[0-9a-f]{6})-[0-9a-f]+\.png")


class Answer(NamedTuple):
    text: str
    line: int


@dataclass(frozen=True)
class Answers:
    path: Path
    handout: Handout
    by_file: dict[str, Answer]  # without the rows that were left empty


def read_answers(path: Path, run: Path) -> Answers:
    handouts = {handout.id: handout for handout in Handout.stored_in(run)}
    if not handouts:
        raise InputError(f"{run} has made no handout. Give the --run that `robustsign handout` was given.")
    rows = _files_and_answers(path)
    handout = _handout_of(rows, handouts, path, run)
    by_file: dict[str, Answer] = {}
    for file, answer in rows:
        name = _base_name(file)
        if name not in handout.pictures:
            raise InputError(
                f"{path}, line {answer.line}: the handout {handout.id} has no picture {file or 'without a name'}."
            )
        if answer.text and label_key(by_file.setdefault(name, answer).text) != label_key(answer.text):
            raise InputError(f"{path} gives {file} two answers, in lines {by_file[name].line} and {answer.line}.")
    if not by_file:
        raise InputError(f"{path} holds no answer yet. Fill in its column answer with each picture's class.")
    return Answers(path, handout, by_file)


def _files_and_answers(path: Path) -> list[tuple[str, Answer]]:
    rows = read_rows(path)
    for position, (_, cells) in enumerate(rows):
        header = [name_key(cell) for cell in cells]
        if header.count("file") == header.count("answer") == 1:
            named = ((line, dict(zip(header, row, strict=False))) for line, row in rows[position + 1 :])
            found = ((row.get("file", ""), Answer(row.get("answer", ""), line)) for line, row in named)
            return [(file, answer) for file, answer in found if file or answer.text]
    raise InputError(f"{path} needs a header with one column file and one column answer, as the handout's table has.")


def _handout_of(rows: list[tuple[str, Answer]], handouts: dict[str, Handout], path: Path, run: Path) -> Handout:
    ids = [found[1] for file, _ in rows if (found := _NAME.fullmatch(_base_name(file)))]
    commonest = max(set(ids), key=ids.count, default=None)
    if commonest and commonest not in handouts:
        raise InputError(f"{path} belongs to another handout, {commonest}, which {run} did not make. Check --run.")
    return handouts[commonest] if commonest else next(iter(handouts.values()))


def _base_name(file: str) -> str:
    return re.split(r"[/\\]", file)[-1].lower()
