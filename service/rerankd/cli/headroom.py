"""rerankd headroom."""

import math
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from rerankd.cli.outputs import check_outputs, present, spare_inputs
from rerankd.cli.reading_flags import (
    Actions,
    Encoding,
    EventColumns,
    LogCollection,
    NamedGrades,
    Worksheets,
    min_grade_option,
)
from rerankd.common.errors import InputError

_OUTPUT = "Output"
_DETAIL = "Details"
# Bad input exits with 1, and a wrong flag with 2.
_LOSS_EXIT_CODE = 3


def headroom(
    run: Annotated[
        list[Path] | None, Option(help="Any system's TREC run. Repeat it to compare runs.", metavar="FILE")
    ] = None,
    records: Annotated[
        list[Path] | None,
        Option(help="A sweep, or a request log. Repeat it to compare, or for each replica.", metavar="PATH"),
    ] = None,
    qrels: Annotated[Path | None, Option(help="The judgments. A request log can do without.", metavar="FILE")] = None,
    events: Annotated[
        list[Path] | None, Option(help="A table of clicks on a log's hits. It can be repeated.", metavar="FILE")
    ] = None,
    index: Annotated[Path | None, Option(help="Look documents up in this index.", metavar="DIR")] = None,
    corpus: Annotated[Path | None, Option(help="Look documents up in this corpus.", metavar="PATH")] = None,
    config: Annotated[
        Path | None, Option(help="Look documents up in this server config's index or back ends.", metavar="FILE")
    ] = None,
    queries: Annotated[
        Path | None,
        Option(help="Ids and texts, to join a log by text.", metavar="FILE", show_default="those of a BEIR --corpus"),
    ] = None,
    sweep: Annotated[
        Path | None, Option(help="Compare a log's replies with this sweep's full depth.", metavar="RECORDS")
    ] = None,
    baseline: Annotated[
        Path | None, Option(help="An earlier --json report. A significant loss exits with 3.", metavar="FILE")
    ] = None,
    depth: Annotated[
        int | None, Option(min=1, help="Candidates a query.", metavar="K", show_default="100, or the input's if less")
    ] = None,
    prior_weight: Annotated[
        float | None,
        Option(
            min=0,
            help="Order by the logit and this prior alone.",
            metavar="W",
            show_default="as recorded",
            rich_help_panel=_DETAIL,
        ),
    ] = None,
    min_grade: Annotated[float | None, min_grade_option("The lowest grade that is relevant.", _DETAIL)] = None,
    pair_ms: Annotated[
        float | None,
        Option(
            min=0,
            help="What one more candidate costs.",
            metavar="MS",
            show_default="as recorded",
            rich_help_panel=_DETAIL,
        ),
    ] = None,
    context_tokens: Annotated[
        int, Option(min=1, help="The context that the hits must fit.", metavar="N", rich_help_panel=_DETAIL)
    ] = 3000,
    window_tokens: Annotated[
        int | None,
        Option(
            min=1,
            help="How much the first stage reads.",
            metavar="N",
            show_default="the embedder's",
            rich_help_panel=_DETAIL,
        ),
    ] = None,
    unfold: Annotated[
        bool, Option("--all", help="Print every section, and not only the findings.", rich_help_panel=_OUTPUT)
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of words.", rich_help_panel=_OUTPUT)] = False,
    html: Annotated[
        Path | None, Option(help="Also write a page with plots.", metavar="FILE", rich_help_panel=_OUTPUT)
    ] = None,
    export_runs: Annotated[
        Path | None, Option(help="Write each order as a TREC run.", metavar="DIR", rich_help_panel=_OUTPUT)
    ] = None,
    to_judge: Annotated[
        Path | None,
        Option(help="Write the unjudged pairs that reach a page, as CSV.", metavar="FILE", rich_help_panel=_OUTPUT),
    ] = None,
    ignore_identical_ids: Annotated[
        bool,
        Option("--ignore-identical-ids", help="Leave out of a run the document with its query's id, as BEIR does."),
    ] = False,
    examples: Annotated[
        int, Option(min=0, help="How many of each kind to show.", metavar="N", rich_help_panel=_OUTPUT)
    ] = 3,
    actions: Actions = None,
    event_columns: EventColumns = None,
    collection: LogCollection = None,
    grade: NamedGrades = None,
    encoding: Encoding = None,
    worksheet: Worksheets = None,
) -> None:
    """Say where search loses most quality, and what to change. It loads no model."""
    from rerankd.config.loading import load_config
    from rerankd.config.settings import Config
    from rerankd.index.opening import open_first_stage
    from rerankd.inputs.trec import write_run
    from rerankd.offline.headroom import report
    from rerankd.offline.headroom.runs import runs
    from rerankd.offline.headroom.sections.baseline import read_earlier
    from rerankd.offline.headroom.study import StudyFlags, gather
    from rerankd.offline.judging.from_headroom import write_unjudged
    from rerankd.ranking.ranker import Ranker

    for flag, value in (("--prior-weight", prior_weight), ("--pair-ms", pair_ms)):
        if value is not None and not math.isfinite(value):
            raise InputError(f"{flag} must be a finite number, got {value}")
    if index and corpus:
        raise InputError("give either --index DIR or --corpus CORPUS, not both")
    if (baseline or export_runs) and qrels is None:
        raise InputError("--baseline and --export-runs need --qrels FILE")
    inputs = [
        path
        for path in (*(run or ()), *(records or ()), *(events or ()), qrels, queries, corpus, sweep, baseline, config)
        if path
    ]
    check_outputs({"--html": html, "--to-judge": to_judge}, inputs)
    earlier = read_earlier(baseline, report.FORMAT_VERSION) if baseline else None

    settings = load_config(config, index=index) if config else Config.model_construct(index=index)
    if config and (corpus or not settings.searches):
        raise InputError("--config is for looking documents up: it must name an index or back ends, without --corpus")
    with ExitStack() as stack:
        flags = StudyFlags(
            runs=run or (),
            records=records or (),
            qrels=qrels,
            events=events or (),
            queries=queries,
            index=stack.enter_context(closing(open_first_stage(settings, None))) if settings.searches else None,
            index_path=index,
            config=config,
            corpus=corpus,
            sweep=sweep,
            depth=depth,
            ranker=None if prior_weight is None else Ranker.prior(prior_weight),
            min_grade=min_grade,
            pair_ms=pair_ms,
            context_tokens=context_tokens,
            window_tokens=window_tokens,
            to_judge=to_judge is not None,
            own_documents=not ignore_identical_ids,
        )
        study = gather(flags)
    result = report.analyse(study, earlier, examples)
    present(result.report, result.figures, as_json, html, unfold)
    if to_judge:
        print(f"Wrote {to_judge}; pairs to judge: {write_unjudged(study, to_judge):,}", file=sys.stderr)
    if export_runs:
        # A query that was asked several times gets its last answer.
        exports = {tag: {case.query_id: order for case, order in answers} for tag, answers in runs(study)}
        spare_inputs(inputs, [export_runs / f"{tag}.trec" for tag in exports])
        export_runs.mkdir(parents=True, exist_ok=True)
        for tag, orders in exports.items():
            write_run(export_runs / f"{tag}.trec", orders, tag)
        print(f"Wrote {export_runs}; runs: {len(exports)}", file=sys.stderr)
    if result.loss:
        print(result.loss, file=sys.stderr)
        raise Exit(_LOSS_EXIT_CODE)
