"""A report on stdout, where a user's text must stay text."""

from collections.abc import Sequence

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from rerankd.offline.reports.report import Report, Section, Table
from rerankd.offline.reports.words import counted

_WIDTH = 100
_HEADLINE_STYLES = {None: "bold", True: "bold green", False: "bold red"}
# After this many sections the headline has scrolled away, and is said again.
_SCREENFUL = 3


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich would end the program."""
        raise BrokenPipeError


def show(report: Report, unfold: bool = False) -> None:
    """A command whose report has folded sections takes --all, for `unfold`."""
    console = _Console()
    console.width = min(console.width, _WIDTH) if console.is_terminal else _WIDTH
    headline = _text(report.headline, _HEADLINE_STYLES[report.passed])
    if report.subject:
        console.print(_text(report.subject, "dim"), end="\n\n")
    console.print(headline)
    for sentence in report.sentences:
        console.print(_text(sentence))
    _show_commands(console, report.commands)
    for note in report.notes:
        console.print(_text(f"Note: {note}", "yellow"))
    sections = [section for section in report.sections if unfold or not section.folded]
    for section in sections:
        _show_section(console, section)
    if len(sections) >= _SCREENFUL:
        console.print()
        console.print(headline)
    if left_out := len(report.sections) - len(sections):
        console.print()
        console.print(_text(f"Add --all for {counted(left_out, 'more section')}.", "dim"))


def _show_section(console: Console, section: Section) -> None:
    console.print()
    console.rule(_text(section.title, "bold"), align="left", style="dim")
    for sentence in section.sentences:
        console.print(_text(sentence))
    for number, table in enumerate(one for one in section.tables if one.rows):
        if number or section.sentences:
            console.print()
        if table.title:
            console.print(_text(table.title, "italic"))
        console.print(_grid(table))
        if table.note:
            console.print(_text(table.note, "dim"))
    _show_commands(console, section.commands)
    for warning in section.warnings:
        console.print(_text(f"Warning: {warning}", "yellow"))


def _show_commands(console: Console, commands: Sequence[str]) -> None:
    for command in commands:
        console.print(_text(f"  {command}"), soft_wrap=True)


def _grid(table: Table) -> rich.table.Table:
    headed = bool(table.headings)
    drawn = rich.table.Table(box=box.SIMPLE_HEAD if headed else None, show_header=headed, show_edge=False)
    for number, heading in enumerate(table.headings or [""] * len(table.rows[0])):
        drawn.add_column(_text(heading), justify="left" if number < table.text_columns else "right", overflow="fold")
    for row in table.rows:
        drawn.add_row(*map(_text, row))
    return drawn


def _text(words: str, style: str = "") -> Text:
    return Text(printable(words), style)


def printable(words: str) -> str:
    """File names, ids and a server's messages may hold codes that a terminal would act on."""
    return "".join(character if character.isprintable() else " " for character in words)
