"""Which code is running. Two commits may share a version, so the source is hashed too."""

import hashlib
from functools import cache
from importlib import import_module
from pathlib import Path

from robustsign import __version__

_SOURCE_FOLDERS = ("robustsign", "robustsign.attacks", "robustsign.classifiers", "robustsign.sim")


@cache
def release() -> str:
    """Return the version with a digest of the source, such as 0.2.0+1a2b3c4d5e6f.

    It is the same for a checkout and for its wheel, where three of the folders lie inside the fourth.
    """
    sources = {}
    for package in _SOURCE_FOLDERS:
        folder = Path(import_module(package).__path__[0])
        for file in folder.rglob("*.py"):
            module = ".".join([package, *file.relative_to(folder).parts])
            sources[module] = file.read_text(encoding="utf-8")
    digest = hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()
    return f"{__version__}+{digest[:12]}"
