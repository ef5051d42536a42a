"""Tables and words for a terminal, where a user's text must stay text."""

from collections.abc import Mapping, Sequence
from functools import partial

import rich.table
from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from rerankd.offline.reports.pages import Table
from rerankd.offline.reports.words import Section

WIDTH = 100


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


def show_sections(headline: str, notes: Sequence[str], parts: Mapping[str, Section]) -> None:
    console = open_console()
    say(console, headline, "bold")
    for note in notes:
        say(console, f"Note: {note}", "yellow")
    show_parts(console, parts)


def open_console() -> Console:
    console = Console()
    console.width = min(console.width, WIDTH) if console.is_terminal else WIDTH
    return console


def say(console: Console, words: str, style: str = "", indent: int = 0) -> None:
    console.print(Padding.indent(text(words, style), indent) if indent else text(words, style))


def show_parts(console: Console, parts: Mapping[str, Section]) -> None:
    line = partial(say, console)
    for section in parts.values():
        console.print()
        console.rule(text(section.title, "bold"), align="left", style="dim")
        for sentence in section.sentences:
            line(sentence)
        for number, table in enumerate(section.tables):
            if number or section.sentences:
                console.print()
            if table.title:
                line(table.title, "italic")
            console.print(grid(table))
            if table.note:
                line(table.note, "dim")
        for warning in section.warnings:
            line(f"Warning: {warning}", "yellow")
