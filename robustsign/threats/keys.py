"""The text that identifies a threat's settings. A field at its default is left out, so adding one changes no key.

It leaves out the revision, which outcomes depend on and trained weights do not.
"""

from dataclasses import MISSING, Field, fields, is_dataclass
from typing import Any

# By class: its name in format 1, and the fields that format 1 states even at their defaults. Never add to this table.
_FORMAT_1 = {
    "Clean": ("Condition", "name severity"),
    "Corruption": ("Corruption", "name severity table engine"),
    "Certificate": ("Certificate", "name severity"),
    "Pgd": ("Pgd", "name severity after steps"),
    "WorstLinf": ("WorstLinf", "name severity after effort transfer_from"),
    "Effort": ("Effort", "steps targets restarts queries"),
    "Torchattack": ("Torchattack", "name severity after"),
    "Sticker": ("Sticker", "name severity after on_sign patches mapped"),
    "OptimisedSticker": ("OptimisedSticker", "name severity after on_sign positions restarts"),
    "Sticker3d": ("Sticker3d", "name severity after views steps"),
}


def key_of(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(key_of, value))}{',' if len(value) == 1 else ''})"
    if not is_dataclass(value):
        return repr(value)
    known = (_FORMAT_1[kind.__name__] for kind in type(value).__mro__ if kind.__name__ in _FORMAT_1)
    label, always = next(known, ("", ""))
    stated = [
        field.name
        for field in fields(value)
        if field.name in always.split() or (field.compare and getattr(value, field.name) != _default(field))
    ]
    return f"{label}({', '.join(f'{name}={key_of(getattr(value, name))}' for name in stated)})"


def _default(field: Field[Any]) -> Any:
    return field.default if field.default_factory is MISSING else field.default_factory()
