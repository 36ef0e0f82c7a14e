"""The command line as it was typed. It is recorded with the results, and read even where it does not parse."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from difflib import get_close_matches
from itertools import pairwise
from pathlib import Path
from typing import Any

from typer.core import TyperGroup

from robustsign.cli.failures import BAD_INPUT
from robustsign.cli.flags import DEFAULT_RUN
from robustsign.core.errors import RunError
from robustsign.results.withdrawal import withdraw_verdict

_GIVE_VERDICTS = ("run", "attack", "verify", "report")


class Commands(TyperGroup):
    """Hands each command its words, and withdraws the old verdict of one that is refused for a mistyped word."""

    def main(self, args: Sequence[str] | None = None, *others: Any, **options: Any) -> Any:
        words = list(sys.argv[1:] if args is None else args)
        try:
            return super().main(args, *others, obj=words, **options)
        except SystemExit as ending:
            command = get_close_matches(words[0], self.commands, 1) if words else []
            if ending.code == BAD_INPUT and command and command[0] in _GIVE_VERDICTS:
                with suppress(RunError, OSError):  # the first error is the one to tell
                    withdraw_verdict(_run_folder(command[0], words[1:]), replaces_results=command[0] != "report")
            raise


def _run_folder(command: str, words: Sequence[str]) -> Path:
    """Return the folder that the command would have written to. The mistyped flag may be --run itself."""
    words = [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]
    flags = [(flag.strip("-").lower(), value) for flag, value in pairwise(words) if flag.startswith("-")]
    folders = [value for name, value in flags if sorted(name) == sorted("run")]
    if command == "report":
        folders += [word for word in words if Path(word, "results.json").is_file()]
    return Path(folders[-1]) if folders else DEFAULT_RUN
