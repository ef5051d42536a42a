"""The headroom report on stdout."""

from functools import partial

from rerankd.offline.headroom.report import Report, sections
from rerankd.offline.reports.terminal import open_console, say, show_parts


def show(report: Report, examples: int) -> None:
    console = open_console()
    line = partial(say, console)
    line(report.subject, "dim")
    console.print()
    verdict = report.verdict
    line(f"Verdict: {verdict.headline}" if verdict else report.no_verdict or "", "bold")
    if verdict:
        for advice in (verdict, *verdict.also):
            if advice is not verdict:
                line(f"Also: {advice.headline}", "bold")
            for reason in advice.reasons:
                line(reason, indent=2)
        if verdict.next_step:
            line(f"Next: {verdict.next_step}")
    for note in (*(verdict.cautions if verdict else ()), *report.notes):
        line(f"Note: {note}", "yellow")

    show_parts(console, sections(report, examples))
    if verdict:
        # By now the opening has scrolled away.
        console.print()
        line(f"Verdict: {verdict.headline}", "bold")
