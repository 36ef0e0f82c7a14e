"""Failures that users can act on. Each message names the cause and says what to do."""

from collections.abc import Iterable
from difflib import get_close_matches

EXITED_EARLY = "The code of a model or a threat ended the program, as sys.exit() does, so nothing was decided."


class InputError(ValueError):
    """A file, flag or setting is wrong."""


class ModelError(InputError):
    """A user's model cannot be used as it was given."""


class RunError(RuntimeError):
    """The input was fine, but the work could not be done."""


class ServerError(RunError):
    """The server of a model failed, or gave what is no answer."""


class DivergedError(RunError):
    """A training's loss is no longer finite."""


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    known = list(known)
    close = get_close_matches(name.lower(), known, 1)
    hint = f"Did you mean '{close[0]}'?" if close else f"Choose from: {some(known, 30)}."
    return InputError(f"Unknown {what} '{name}'. {hint}")


def some(items: Iterable[object], most: int = 5) -> str:
    listed = [str(item) for item in items]
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")


def first_line(error: BaseException) -> str:
    """Return the type of the error and its most telling line, to quote in a message."""
    lines = str(error).strip().splitlines() or [""]
    return f"{type(error).__name__}: {lines[-1] if 'Traceback' in str(error) else lines[0]}"[:300].rstrip(". :")
