"""rerankd learn."""

import json
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from rerankd.cli.index import located
from rerankd.cli.outputs import present
from rerankd.cli.reading_flags import (
    Actions,
    Encoding,
    EventColumns,
    LogCollection,
    NamedGrades,
    Worksheets,
    min_grade_option,
)
from rerankd.cli.sweep import check_source
from rerankd.cli.tune import check_budget
from rerankd.common.errors import InputError

_JUDGMENTS = "From judgments"
_FEEDBACK = "From history and feedback"
_CORPUS = "With no index"


def _column(text: str, default: str = "by its header", metavar: str = "NAME") -> Any:
    return Option(help=text, show_default=default, metavar=metavar, rich_help_panel=_CORPUS)


def learn(
    budget_ms: Annotated[
        float | None,
        Option(
            help="The budget that the server will have. Required, except with --rollback.",
            metavar="N",
            default_factory=lambda: None,
            show_default=False,
        ),
    ],
    out: Annotated[Path, Option(help="The folder for rerankd.toml, the memory and the report.", metavar="DIR")],
    index: Annotated[Path | None, Option(help="The index that the server searches.", metavar="DIR")] = None,
    config: Annotated[
        Path | None, Option(help="The server's TOML file, for its back ends and models.", metavar="FILE")
    ] = None,
    embedding_model: Annotated[
        str | None, Option(help="The memory's, where there is no dense arm to share one with.", metavar="MODEL")
    ] = None,
    qrels: Annotated[Path | None, Option(help="The judgments.", metavar="FILE", rich_help_panel=_JUDGMENTS)] = None,
    queries: Annotated[
        Path | None,
        Option(help="Ids and texts.", metavar="FILE", show_default="a BEIR --corpus's", rich_help_panel=_JUDGMENTS),
    ] = None,
    run: Annotated[
        Path | None, Option(help="A TREC run, in place of an index.", metavar="FILE", rich_help_panel=_JUDGMENTS)
    ] = None,
    corpus: Annotated[
        Path | None, Option(help="The documents of the history or the run.", metavar="PATH", rich_help_panel=_CORPUS)
    ] = None,
    id_column: Annotated[str | None, _column("Its column of unique ids.")] = None,
    title_column: Annotated[str | None, _column("Its column of titles.")] = None,
    text_column: Annotated[list[str] | None, _column("A column of text. Repeat it to join several.")] = None,
    metadata_column: Annotated[
        list[str] | None, _column("A column that you send as metadata. Repeatable.", "all the others")
    ] = None,
    column_type: Annotated[
        list[str] | None, _column("As for `rerankd index`. Repeatable.", "as found", "NAME=TYPE")
    ] = None,
    language: Annotated[str | None, _column("For the stemming and stopwords of its search.", "english")] = None,
    sample: Annotated[int, Option(min=30, help="How many queries the models read.", metavar="N")] = 300,
    min_grade: Annotated[
        float | None, min_grade_option("The lowest grade that calibration counts.", _JUDGMENTS)
    ] = None,
    records: Annotated[
        list[Path] | None,
        Option(help="A request log. Repeat for each replica.", metavar="LOG", rich_help_panel=_FEEDBACK),
    ] = None,
    events: Annotated[
        list[Path] | None,
        Option(help="Click history, or events on logged requests.", metavar="FILE", rich_help_panel=_FEEDBACK),
    ] = None,
    action: Actions = None,
    event_column: EventColumns = None,
    forget: Annotated[
        list[str] | None,
        Option(help="Drop this session's evidence for good.", metavar="SESSION", rich_help_panel=_FEEDBACK),
    ] = None,
    key_name: Annotated[
        str | None,
        Option(help="A key of the tenant whose session to forget.", metavar="NAME", rich_help_panel=_FEEDBACK),
    ] = None,
    prune: Annotated[
        bool, Option("--prune", help="Remove the memories but the newest two. No other config may name them.")
    ] = False,
    rollback: Annotated[
        bool, Option("--rollback", help="Undo the last change that learn or tune made to --out, and pause learning.")
    ] = False,
    resume: Annotated[bool, Option("--resume", help="Change the ranking again, after a rollback.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of tables.")] = False,
    collection: LogCollection = None,
    grade: NamedGrades = None,
    encoding: Encoding = None,
    worksheet: Worksheets = None,
) -> None:
    """Learn a memory and weights from click history, feedback and judged queries, and write them as a config."""
    from rerankd.cli.index_flags import column_types
    from rerankd.index.manifest import Settings
    from rerankd.offline.fitting.gate import MIN_QUERIES
    from rerankd.offline.learning.flags import LearnFlags
    from rerankd.offline.learning.folder import REPORT_FILE, learning_folder
    from rerankd.offline.learning.judged import read_judged

    if rollback:
        evidence = (qrels, queries, run, corpus, records, events, forget, embedding_model)
        if any(evidence) or budget_ms is not None or config or prune or resume:
            raise InputError("--rollback learns nothing, and takes only --out, --index and --json; leave out the rest")
        _roll_back(out, index, as_json)
        return
    if budget_ms is None:
        raise InputError("give --budget-ms N, the budget that the server will have")
    check_budget(budget_ms)
    queries = queries or (corpus if qrels and corpus and corpus.is_dir() else None)
    if (qrels is None) != (queries is None) or not (qrels or records or events or forget):
        raise InputError("give --events FILE, --records LOG, or --queries FILE with --qrels FILE, or several of those")
    judged = (
        read_judged(queries, qrels, 0 if records or events else MIN_QUERIES, min_grade) if queries and qrels else None
    )
    if key_name and not forget:
        raise InputError("--key-name says whose session to forget; give --forget SESSION too")
    tunes = bool(judged and judged.is_measurable)
    given = {
        "id_column": id_column,
        "title_column": title_column,
        "text_columns": tuple(text_column) if text_column else None,
        "metadata_columns": tuple(metadata_column) if metadata_column else None,
        "language": language,
    }
    if not corpus and (column_type or any(given.values())):
        raise InputError("the column flags and --language say how to read --corpus; an index has its own")
    flags = LearnFlags(
        budget_ms=budget_ms,
        sample=sample,
        run=run,
        corpus=corpus,
        reading=Settings().with_given(given).with_types(column_types(column_type or [])),
        embedding_model=located(embedding_model),
        records=records or (),
        events=events or (),
        forget=forget or (),
        key_name=key_name,
        prune=prune,
        resume=resume,
    )

    with learning_folder(out, config, index) as folder:
        config_before = folder.config.read_bytes() if folder.config.exists() else None
        if tunes or run:
            check_source(index, run, corpus, folder.settings.searches)
        elif corpus and folder.settings.searches:
            raise InputError("--corpus is for a server with no index, and --index or the config names one; drop either")
        from rerankd.offline.learning.learning import learn as run_learning

        try:
            report, figures = run_learning(judged, folder, flags)
        except KeyboardInterrupt:
            print("Interrupted. The same command resumes.", file=sys.stderr)
            raise

    present(report, figures, as_json)
    if folder.paused_unix_s:
        print(f"{folder.config} keeps the ranking that was restored, until you give --resume.", file=sys.stderr)
        return
    index_flag = ["--index", str(index)] if index else []
    serve = ["rerankd", "serve", *index_flag, "--config", str(folder.config)]
    if folder.config.read_bytes() == config_before:
        written = f"Wrote {out / REPORT_FILE}, and left {folder.config} as it was"
    else:
        written = f"Wrote {folder.config} and {out / REPORT_FILE}"
    print(f"{written}. Serve it with: {shlex.join(serve)}", file=sys.stderr)


def _roll_back(out: Path, index: Path | None, as_json: bool) -> None:
    from rerankd.cli.learn_rollback import rollback_summary
    from rerankd.offline.learning.rollback import roll_back

    done = roll_back(out, index)
    print(json.dumps(vars(done), indent=2, default=str) if as_json else "\n".join(rollback_summary(done)))
