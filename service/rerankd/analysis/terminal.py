"""Reports on stdout."""

from collections.abc import Mapping, Sequence
from functools import partial

from rich.console import Console
from rich.padding import Padding

from rerankd.analysis.report import NO_VERDICT, Report, sections
from rerankd.analysis.words import Section
from rerankd.pages.terminal import grid, text

WIDTH = 100


def show(report: Report, examples: int) -> None:
    console = _console()
    say = partial(_say, console)
    say(report.subject, "dim")
    console.print()
    verdict = report.verdict
    say(f"Verdict: {verdict.headline}" if verdict else NO_VERDICT, "bold")
    if verdict:
        for advice in (verdict, *verdict.also):
            if advice is not verdict:
                say(f"Also: {advice.headline}", "bold")
            for reason in advice.reasons:
                say(reason, indent=2)
    for note in (*(verdict.cautions if verdict else ()), *report.notes):
        say(f"Note: {note}", "yellow")

    _show(console, sections(report, examples))
    if verdict:
        # By now the opening has scrolled away.
        console.print()
        say(f"Verdict: {verdict.headline}", "bold")


def show_sections(headline: str, notes: Sequence[str], parts: Mapping[str, Section]) -> None:
    console = _console()
    _say(console, headline, "bold")
    for note in notes:
        _say(console, f"Note: {note}", "yellow")
    _show(console, parts)


def _console() -> Console:
    console = Console()
    console.width = min(console.width, WIDTH) if console.is_terminal else WIDTH
    return console


def _say(console: Console, words: str, style: str = "", indent: int = 0) -> None:
    console.print(Padding.indent(text(words, style), indent) if indent else text(words, style))


def _show(console: Console, parts: Mapping[str, Section]) -> None:
    say = partial(_say, console)
    for section in parts.values():
        console.print()
        console.rule(text(section.title, "bold"), align="left", style="dim")
        for sentence in section.sentences:
            say(sentence)
        for number, table in enumerate(section.tables):
            if number or section.sentences:
                console.print()
            if table.title:
                say(table.title, "italic")
            console.print(grid(table))
            if table.note:
                say(table.note, "dim")
        for warning in section.warnings:
            say(f"Warning: {warning}", "yellow")
