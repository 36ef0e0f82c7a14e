"""How the frames of one approach to a sign become one answer."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator

from robustsign.config.section import Flag, hyphenated


def _rule(value: Any) -> str:
    name = hyphenated(value)
    if not re.fullmatch(r"last|majority|[1-9][0-9]{0,5}-in-a-row", name) or str(value).lstrip().startswith("-"):
        raise ValueError("should be last, majority, or a number of frames as in 3-in-a-row")
    return name


Decision = Annotated[
    Annotated[str, BeforeValidator(_rule)] | None,
    Flag("RULE", "One answer for each approach to a sign: last, majority or N-in-a-row"),
]
