"""Tunes the C library's allocator for processes of our own."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's numbers for these options


def keep_freed_memory() -> None:
    """glibc hands large blocks back at once, and faulting them in again took a quarter of a training step."""
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(_TRIM_THRESHOLD, 2**29)
        library.mallopt(_MMAP_THRESHOLD, 2**25)  # the largest that it allows
