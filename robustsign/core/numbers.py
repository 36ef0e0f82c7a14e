"""Numbers as people and spreadsheets write them, with a point or a comma for decimals and the other for thousands."""

import re
from collections.abc import Sequence

_PLAIN = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})?")
_UNCLEAR = re.compile(r"[+-]?[1-9][0-9]{0,2}([.,])[0-9]{3}")  # 7,800 is 7800 in English and 7.8 in German
# By the mark for decimals: a number in which the other mark stands between the thousands.
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?"),
    ",": re.compile(r"[+-]?[1-9][0-9]{0,2}(\.[0-9]{3})+(,[0-9]+)?"),
}
_USUAL_DECIMAL_MARK = {",": ".", ";": ","}  # by a table's separator


def whole_number(text: str) -> int | None:
    """Read 7, 00007 and a spreadsheet's 7.0."""
    match = re.fullmatch(r"([0-9]+)(?:[.,]0{1,2})?", text)
    return int(match[1]) if match else None


def decimal_number(text: str) -> float | None:
    """Read -7, 7.5, 1e-3, a spreadsheet's 7,5 and 7,800.5. Return None for 7,800, which has two readings."""
    if is_unclear(text):
        return None
    if _PLAIN.fullmatch(text):
        return float(text.replace(",", "."))
    mark = next((mark for mark, grouped in _GROUPED.items() if grouped.fullmatch(text)), None)
    return float(_written_plainly(text, mark)) if mark else None


def is_unclear(text: str) -> bool:
    return "," in text and bool(_UNCLEAR.fullmatch(text))


def settle_thousands(rows: Sequence[list[str]], separator: str) -> None:
    """Rewrite each cell such as 7,800 as the other numbers of its column imply, or else as the separator does."""
    columns = {column for row in rows for column, cell in enumerate(row) if "," in cell}
    for column in columns:
        filled = [row for row in rows if column < len(row)]
        shown = {_decimal_mark(row[column]) for row in filled} - {None}
        mark = shown.pop() if len(shown) == 1 else _USUAL_DECIMAL_MARK.get(separator)
        for row in filled:
            if mark and _UNCLEAR.fullmatch(row[column]):
                row[column] = _written_plainly(row[column], mark)


def _decimal_mark(text: str) -> str | None:
    """Return the mark for decimals that this cell shows beyond doubt."""
    if _UNCLEAR.fullmatch(text):
        return None
    if _PLAIN.fullmatch(text):
        return next((mark for mark in ".," if mark in text), None)
    return next((mark for mark, grouped in _GROUPED.items() if grouped.fullmatch(text)), None)


def _written_plainly(text: str, decimal_mark: str) -> str:
    return text.replace("," if decimal_mark == "." else ".", "").replace(",", ".")
