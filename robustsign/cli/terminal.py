"""Results on standard output. Users' names are printed as they are, never as markup."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from robustsign.core.progress import SteadyConsole


def _console() -> Console:
    width = None if Console().is_terminal else 250
    return SteadyConsole(highlight=False, markup=False, emoji=False, width=width)


def say(line: str) -> None:
    _console().print(line, soft_wrap=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), show_edge=False)
    for title in header:
        table.add_column(Text(title), overflow="fold")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    _console().print(table)
