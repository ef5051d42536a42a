"""rerankd traffic."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from rerankd.cli.outputs import check_outputs, present
from rerankd.cli.reading_flags import (
    Actions,
    Encoding,
    EventColumns,
    EventFiles,
    LogCollection,
    RequestLogs,
    Worksheets,
)

# An error is 1, and a mistake in the flags 2.
_WORSE_EXIT_CODE = 3


def traffic(
    records: RequestLogs,
    since: Annotated[
        str | None,
        Option(help="Where to start: a date, a time, yesterday, or a span before now, such as 7d.", metavar="WHEN"),
    ] = None,
    until: Annotated[
        str | None, Option(help="Where to stop, in the same forms. A day is included whole.", metavar="WHEN")
    ] = None,
    timezone: Annotated[
        str, Option(help="The time zone of days and times, such as Europe/Berlin.", metavar="ZONE")
    ] = "UTC",
    events: EventFiles = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of tables.")] = False,
    html: Annotated[Path | None, Option(help="Also write a page with plots.", metavar="FILE")] = None,
    actions: Actions = None,
    event_columns: EventColumns = None,
    collection: LogCollection = None,
    encoding: Encoding = None,
    worksheet: Worksheets = None,
) -> None:
    """Say whether search got worse, when, and what changed then. It exits with 3 if search is still worse."""
    from rerankd.offline.traffic.ledger import open_ledger
    from rerankd.offline.traffic.trends.analysis import analyse
    from rerankd.offline.traffic.trends.report import figures, report
    from rerankd.offline.traffic.trends.window import window_of

    window = window_of(since, until, timezone)
    check_outputs({"--html": html}, [*records, *(events or ())])
    with open_ledger() as ledger:
        result = analyse(ledger, records, events or (), window)
    present(report(result), figures(result), as_json, html)
    if result.is_worse:
        raise Exit(_WORSE_EXIT_CODE)
