"""The sections of the report. Each is a module, and a template of the same name in assets/.

The module has a `TITLE` and `content(report)`, which returns the template's variables, or nothing to leave the section
out. The template has a block `html`, and a block `markdown` if the section belongs in report.md too.
"""

from importlib import import_module

_IN_ORDER = (
    *("verdict", "summary", "cautions"),
    *("requirements", "changes", "range", "simulation", "approaches", "accuracy", "legibility"),
    *("detections", "sign_sizes"),
    *("differences", "classes", "confusions", "slices", "envelope"),
    *("curves", "frames"),
    *("gallery", "sticker_maps", "stickers_3d", "stickers_universal", "protection", "rejection"),
    *("trust", "latents", "paper", "provenance"),
)
SECTIONS = [import_module(f"{__name__}.{name}") for name in _IN_ORDER]
