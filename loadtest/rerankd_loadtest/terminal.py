"""Progress on stderr, and the result on stdout."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import rich.progress
from rich.console import Console

from rerankd.offline.reports.terminal import grid, text
from rerankd_loadtest.sizing import SizingCell, label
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
            self._console.print(text(f"{name}: {total:,} requests"))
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

    def finished(self, cell: SizingCell, slo: Slo) -> None:
        line = f"{label(cell.retrieve_k, cell.rate)}: {outcome(cell, slo)}, p95 {p95_ms(cell.summary)} ms"
        self._console.print(text(line, "green" if cell.undegraded else "yellow"))

    def warn(self, warning: str) -> None:
        self._console.print(text(f"warning: {warning}", "yellow"), soft_wrap=True)


def show(view: View) -> None:
    """The answers come last, where the eye rests."""
    console = Console()
    for table in (*reversed(view.details), view.results):
        console.print()
        console.print(text(table.title, "bold"))
        console.print(grid(table))
        if table.note:
            console.print(text(table.note, "dim"))
    console.print()
    console.print(text(view.verdict, "bold green" if view.held else "bold red"), soft_wrap=True)
    for answer in view.answers:
        console.print(text(answer), soft_wrap=True)
