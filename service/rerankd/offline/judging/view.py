"""A judging's report, as sentences."""

from collections.abc import Iterator

from rerankd.offline.judging.agreement import LabelAgreement
from rerankd.offline.judging.judging import JudgingReport
from rerankd.offline.reports.words import counted, share


def intentions(report: JudgingReport, place: str | None) -> Iterator[str]:
    queries = counted(report.different_queries, "different query", "different queries")
    yield f"Sampled {report.sampled_queries:,} of {queries}, with {share(report.traffic_share)} of the traffic."
    yield f"Chose {counted(report.pairs, 'pair')}, of which {report.new_pairs:,} are in no sheet yet."
    if place:
        checking = f", {report.checking_calls:,} of them to check it against people" * bool(report.checking_calls)
        yield (
            f"{counted(report.calls, 'call')} to {report.model} at {place}{checking}, with"
            f" {report.prompt_chars:,} characters of prompts."
        )


def results(report: JudgingReport) -> Iterator[str]:
    if report.sheet:
        yield (
            f"Wrote {report.sheet}. Its grades are 3 for an exact answer, 2 for some answer, 1 for related and 0 for"
            " unrelated. A blank is unjudged."
        )
    if (done := report.labelled) and report.calls:
        yield (
            f"The model graded {counted(done.graded, 'pair')}. Left unjudged: {done.unreadable:,} whose answer could"
            f" not be read, and {done.failed:,} whose call failed."
        )
    yield f"Judgments so far: {report.graded_by_people:,} by people, and {report.model_labelled:,} model-labelled."
    if report.agreement:
        yield _agreement(report.agreement)
    yield from (f"Note: {note}" for note in report.notes)
    if report.next_commands:
        yield "Next:" if report.graded_by_people or report.model_labelled else "Once some rows are graded:"
        yield from (f"  {command}" for command in report.next_commands)


def kappa(value: float | None) -> str:
    return "undefined" if value is None else f"{round(value, 2) + 0.0:.2f}"


def _agreement(found: LabelAgreement) -> str:
    return (
        f"The model's agreement with people, on {counted(found.pairs, 'pair')}: exact {share(found.exact)} (Cohen's"
        f" kappa {kappa(found.kappa)}), binary {share(found.binary)} (kappa {kappa(found.binary_kappa)})."
    )
