"""Tables and words for a terminal, where a user's text must stay text."""

import rich.table
from rich import box
from rich.text import Text

from rerankd.pages import Table


def grid(table: Table) -> rich.table.Table:
    headed = bool(table.headings)
    drawn = rich.table.Table(box=box.SIMPLE_HEAD if headed else None, show_header=headed, show_edge=False)
    for number, heading in enumerate(table.headings or [""] * len(table.rows[0])):
        drawn.add_column(text(heading), justify="left" if number < table.text_columns else "right", overflow="fold")
    for row in table.rows:
        drawn.add_row(*map(text, row))
    return drawn


def text(words: str, style: str = "") -> Text:
    return Text(printable(words), style)


def printable(words: str) -> str:
    """File names, ids and a server's messages may hold codes that a terminal would act on."""
    return "".join(character if character.isprintable() else " " for character in words)
