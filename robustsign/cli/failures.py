"""Every failure becomes one message and an exit status, never a traceback."""

import errno
import os
import sys
from collections.abc import Callable

from robustsign.classifiers.formats.errors import ModelError, first_line
from robustsign.core.errors import InputError, RunError

BAD_INPUT, OTHER_FAILURE = 2, 4
_RESUME = "then repeat the command: finished work is kept."


def exit_status_of(work: Callable[[], int | None]) -> int:
    try:
        return work() or 0
    except (Exception, KeyboardInterrupt) as error:
        if os.environ.get("ROBUSTSIGN_DEBUG"):
            raise
        print(f"Error: {_explained(error)}", file=sys.stderr)
        return BAD_INPUT if isinstance(error, InputError | ModelError) else OTHER_FAILURE


def _explained(error: BaseException) -> str:
    if isinstance(error, InputError | ModelError | RunError):
        return str(error)
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted. Repeat the command to resume."
    code = getattr(error, "sqlite_errorname", "")
    if code.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
        return f"Another program has locked the run's outcomes.sqlite. Close it, {_RESUME}"
    if code == "SQLITE_FULL" or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        return f"Writing failed because the disk is full ({error}). Free some space, {_RESUME}"
    if code.startswith("SQLITE_IOERR") or getattr(error, "errno", None) == errno.EFBIG:
        return (
            f"The disk refused to read or write ({error}). Check its free space and any limit on file size, {_RESUME}"
        )
    if code.startswith(("SQLITE_READONLY", "SQLITE_CANTOPEN", "SQLITE_PERM")):
        return f"The run's outcomes.sqlite cannot be written ({error}). Check its permissions, {_RESUME}"
    if isinstance(error, OSError):
        return f"{error}. Check the path and its permissions, {_RESUME}"
    if isinstance(error, MemoryError) or "out of memory" in str(error) or "can't allocate memory" in str(error):
        return f"Memory ran out. Lower the batch size, {_RESUME}"
    return f"{first_line(error)}. Finished work is kept. Set ROBUSTSIGN_DEBUG=1 to see where this happened."
