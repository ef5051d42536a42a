"""What a command has to say, as data. terminal.py prints it, and page.py makes a page of it."""

from collections.abc import Sequence
from dataclasses import dataclass

from rerankd.offline.reports.plots import Plot


@dataclass(frozen=True, slots=True)
class Table:
    """The first `text_columns` are aligned left, and the figures after them right. One with no rows is not shown."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    text_columns: int = 1


@dataclass(frozen=True, slots=True)
class Section:
    title: str
    sentences: Sequence[str] = ()
    tables: Sequence[Table] = ()
    warnings: Sequence[str] = ()
    # Only a page shows these.
    plots: Sequence[Plot] = ()
    # For the reader to copy, so never wrapped.
    commands: Sequence[str] = ()
    # For --json, as dataclasses or plain data.
    figures: object = None
    # A page shows only its title until that is clicked, and a terminal leaves it out unless asked for everything.
    folded: bool = False


@dataclass(frozen=True, kw_only=True)
class Report:
    # Of the page.
    title: str
    # What was read, in a line.
    subject: str = ""
    headline: str
    # For a test that passes or fails.
    passed: bool | None = None
    # What backs the headline, or follows from it.
    sentences: Sequence[str] = ()
    # As in a section.
    commands: Sequence[str] = ()
    plots: Sequence[Plot] = ()
    notes: Sequence[str] = ()
    sections: Sequence[Section] = ()
