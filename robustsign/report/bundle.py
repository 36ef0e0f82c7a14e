"""A run's evidence as one zip file, and its safe unpacking."""

import json
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

from robustsign.core import storage
from robustsign.core.errors import InputError, first_line
from robustsign.core.privacy import without_home
from robustsign.core.release import release
from robustsign.core.text import MAX_TEXT_BYTES
from robustsign.results.ownership import JUNIT, RESULT_FILES
from robustsign.results.results import Results
from robustsign.results.verdicts import Verdict

MANIFEST = "manifest.json"
_REQUIREMENTS = "requirements.toml"
_PICTURE = re.compile(r"(examples|pictures)(/[\w+-][\w+.,%= -]{0,200}){1,8}\.png", re.ASCII)
_DAMAGED = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)
_FILE_AS_FOLDER = (NotADirectoryError, FileExistsError, IsADirectoryError)  # one entry lies within another
_MOST_FILES = 200_000
_MOST_BYTES = 2 * 10**9  # unpacked


def refuse_as_place(file: Path) -> None:
    if file.suffix.lower() != ".zip" or file.is_dir():
        raise InputError(f"--bundle must name a file that ends in .zip, which {file} is not.")
    if file.exists() and not _is_bundle(file):
        raise InputError(f"{file} exists, and is no bundle of robustsign. Move it, or choose another name.")


def _is_bundle(file: Path) -> bool:
    if not zipfile.is_zipfile(file):
        return False
    with zipfile.ZipFile(file) as archive:
        return {MANIFEST, "outcomes.csv"} <= set(archive.namelist())


def write_bundle(results: Results, verdicts: Sequence[Verdict], folder: Path, file: Path) -> str:
    """Pack the results and reports of this folder, and return the file's SHA-256. An earlier bundle is kept."""
    files = {name: (folder / name).read_bytes() for name in RESULT_FILES if (folder / name).is_file()}
    files |= {JUNIT: (folder / JUNIT).read_bytes()} if verdicts else {}
    files |= _requirements(results) | results.pictures
    _refuse_beyond_limits([len(content) for content in files.values()], "These results")
    manifest = {"kind": "bundle", "format_version": storage.FORMAT_VERSIONS["bundle"], "written_by": release()}
    manifest |= stated_facts(results, verdicts)
    manifest["files"] = {name: sha256(content).hexdigest() for name, content in files.items()}
    with storage.atomically(file) as partial:
        with zipfile.ZipFile(partial, "w") as archive:
            for name, content in ({MANIFEST: json.dumps(manifest, indent=1).encode()} | files).items():
                # Without a date, the same results always give the same file.
                method = zipfile.ZIP_STORED if name.endswith(".png") else zipfile.ZIP_DEFLATED
                entry = zipfile.ZipInfo(name)
                entry.external_attr = 0o644 << 16
                archive.writestr(entry, content, method)
        digest = storage.file_digest(partial)
        if file.exists() and storage.file_digest(file) != digest:
            storage.move_aside(file, folder / "superseded" / file.name)
    return digest


def stated_facts(results: Results, verdicts: Sequence[Verdict]) -> dict[str, Any]:
    """Return what the manifest repeats of the results, for a reader who opens nothing else."""
    info = results.info
    facts = {
        "models": {name: {"sha256": card["sha256"], "source": card["source"]} for name, card in info["models"].items()},
        "data": {"sha256": info["data"]["sha256"], "source": info["data"]["source"]},
        "versions": info["versions"],
        "requirements": info["requirements"],
        "verdicts": [
            {"model": one.model, "id": one.requirement.id, "name": one.requirement.name, "outcome": one.outcome}
            for one in verdicts
        ],
    }
    return without_home(facts)


def _requirements(results: Results) -> dict[str, bytes]:
    """Return their file, if it is still as it was judged. results.json and the manifest hold them in any case."""
    facts = results.info.get("requirements_file")
    path = Path(facts["name"]).expanduser() if facts else Path()
    is_unchanged = facts and path.is_file() and storage.file_digest(path) == facts["sha256"]
    return {_REQUIREMENTS: path.read_bytes()} if is_unchanged else {}


def unpack(file: Path, folder: Path) -> list[str]:
    """Unpack the files that a bundle may have, and return the names of any others."""
    if not file.is_file():
        raise InputError(f"There is no file {file}.")
    try:
        with zipfile.ZipFile(file) as archive:
            entries = [entry for entry in archive.infolist() if not entry.is_dir()]
            _refuse_beyond_limits([entry.file_size for entry in entries], str(file))
            counts = Counter(entry.filename for entry in entries)
            if MANIFEST not in counts:
                raise InputError(f"{file} is no bundle of robustsign: it has no {MANIFEST} at its top.")
            expected = [entry for entry in entries if counts[entry.filename] == 1 and _may_hold(entry)]
            archive.extractall(folder, expected)  # zipfile reads no more of an entry than its stated size
    except (*_DAMAGED, *_FILE_AS_FOLDER) as error:
        raise InputError(f"{file} is damaged, or is no zip file ({first_line(error)}).") from error
    return sorted(counts.keys() - {entry.filename for entry in expected})


def _may_hold(entry: zipfile.ZipInfo) -> bool:
    is_named = entry.filename in (MANIFEST, _REQUIREMENTS, JUNIT, *RESULT_FILES) or _PICTURE.fullmatch(entry.filename)
    return bool(is_named) and entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


def _refuse_beyond_limits(sizes: Sequence[int], what: str) -> None:
    if len(sizes) > _MOST_FILES or sum(sizes) > _MOST_BYTES or max(sizes, default=0) > 2 * MAX_TEXT_BYTES:
        raise InputError(
            f"{what} would unpack to {sum(sizes) / 10**6:,.0f} MB in {len(sizes):,} files. A bundle's limits are "
            f"{_MOST_BYTES // 10**6:,} MB, {_MOST_FILES:,} files and {2 * MAX_TEXT_BYTES // 10**6} MB for one file."
        )
