"""rerankd experiment."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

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


class Measure(StrEnum):
    RECIPROCAL_RANK = "reciprocal-rank"
    CONVERSIONS = "conversions"
    VALUE = "value"


def experiment(
    records: RequestLogs,
    events: EventFiles = None,
    wanted: Annotated[
        str | None, Option("--experiment", help="Which one to report on.", metavar="ID", show_default="the newest")
    ] = None,
    measure: Annotated[
        Measure, Option(help="What decides. Choose it before the experiment starts.")
    ] = Measure.RECIPROCAL_RANK,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of tables.")] = False,
    html: Annotated[Path | None, Option(help="Also write a page with a plot.", metavar="FILE")] = None,
    actions: Actions = None,
    event_columns: EventColumns = None,
    collection: LogCollection = None,
    encoding: Encoding = None,
    worksheet: Worksheets = None,
) -> None:
    """Say which of two configs that shared live traffic did better, or how much more traffic it takes to tell."""
    from rerankd.offline.traffic import experiment_report
    from rerankd.offline.traffic.experiment import compare
    from rerankd.offline.traffic.ledger import open_ledger

    check_outputs({"--html": html}, [*records, *(events or ())])
    with open_ledger() as ledger:
        ledger.read(records, events or (), takes_history=False)
        result = compare(ledger, wanted, measure.name.lower())
    present(experiment_report.report(result), experiment_report.as_json(result), as_json, html)
