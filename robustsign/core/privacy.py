"""Keeps the user's home folder, and so their name, out of what they pass on."""

import re
from functools import cache
from pathlib import Path
from typing import Any


def without_home(value: Any) -> Any:
    """Return a text, or nested dicts and lists, with ~ in place of the home folder."""
    return _replaced(value, _pattern(Path("~").expanduser()))


@cache
def _pattern(home: Path) -> re.Pattern[str]:
    """Match the folder as a whole name, also where a relative path climbs to the root to reach it."""
    folders = {str(folder) for folder in (home, home.resolve()) if folder.name}
    return re.compile(rf"(?<![\w.~/-])(\.\./)*(\.\.)?({'|'.join(map(re.escape, folders)) or '(?!)'})(?![\w-]|\.\w)")


def _replaced(value: Any, home: re.Pattern[str]) -> Any:
    if isinstance(value, str):
        return home.sub("~", value)
    if isinstance(value, dict):
        return {key: _replaced(item, home) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replaced(item, home) for item in value]
    return value
