"""Progress on stderr, and the result on stdout."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import rich.progress
import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from rerankd.pages import Table
from rerankd_loadtest.sizing import Cell, label
from rerankd_loadtest.slo import Slo
from rerankd_loadtest.view import View, outcome, p95_ms


class Progress:
    """A bar on a terminal, and plain lines in a log."""

    def __init__(self) -> None:
        self._console = Console(stderr=True)

    @contextmanager
    def step(self, name: str, total: int) -> Iterator[Callable[[], None]]:
        """Yields the function to call as each of `total` things is done."""
        if not self._console.is_terminal:
            self._console.print(_text(f"{name}: {total:,} requests"))
            yield lambda: None
            return
        columns = (
            "{task.description}",
            rich.progress.BarColumn(),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TimeElapsedColumn(),
        )
        # Drawing holds the interpreter's lock, which the generator needs.
        with rich.progress.Progress(*columns, console=self._console, transient=True, refresh_per_second=2) as bar:
            task = bar.add_task(name, total=total)
            yield lambda: bar.advance(task)

    def finished(self, cell: Cell, slo: Slo) -> None:
        line = f"{label(cell.retrieve_k, cell.rate)}: {outcome(cell, slo)}, p95 {p95_ms(cell.summary)} ms"
        self._console.print(_text(line, "green" if cell.undegraded else "yellow"))

    def warn(self, warning: str) -> None:
        self._console.print(_text(f"warning: {warning}", "yellow"), soft_wrap=True)


def show(view: View) -> None:
    """The answers come last, where the eye rests."""
    console = Console()
    for table in (*reversed(view.details), view.results):
        console.print()
        console.print(_text(table.title, "bold"))
        console.print(_grid(table))
        if table.note:
            console.print(_text(table.note, "dim"))
    console.print()
    console.print(_text(view.verdict, "bold green" if view.held else "bold red"), soft_wrap=True)
    for answer in view.answers:
        console.print(_text(answer), soft_wrap=True)


def _grid(table: Table) -> rich.table.Table:
    headed = bool(table.headings)
    grid = rich.table.Table(box=box.SIMPLE_HEAD if headed else None, show_header=headed, show_edge=False)
    for number, heading in enumerate(table.headings or [""] * len(table.rows[0])):
        grid.add_column(_text(heading), justify="left" if number < table.text_columns else "right", overflow="fold")
    for row in table.rows:
        grid.add_row(*map(_text, row))
    return grid


def _text(words: str, style: str = "") -> Text:
    return Text(printable(words), style)


def printable(words: str) -> str:
    """File names, ids and a server's messages may hold codes that a terminal would act on."""
    return "".join(character if character.isprintable() else " " for character in words)
