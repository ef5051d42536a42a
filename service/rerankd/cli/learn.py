"""rerankd learn."""

import json
import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from rerankd.cli.index import located
from rerankd.cli.tune import check_budget
from rerankd.common.errors import InputError


def learn(
    budget_ms: Annotated[float, Option(help="The budget that the server will have.", metavar="N")],
    out: Annotated[Path, Option(help="The folder for rerankd.toml, the memory and the report.", metavar="DIR")],
    qrels: Annotated[Path, Option(help="The judgments.", metavar="FILE")],
    queries: Annotated[
        Path | None, Option(help="Ids and texts.", metavar="FILE", show_default="those of a BEIR --corpus")
    ] = None,
    index: Annotated[Path | None, Option(help="Search this index.", metavar="DIR")] = None,
    run: Annotated[Path | None, Option(help="Rerank this TREC run instead.", metavar="FILE")] = None,
    corpus: Annotated[Path | None, Option(help="The texts of the run's documents.", metavar="PATH")] = None,
    config: Annotated[
        Path | None, Option(help="The server's TOML file, for its back ends and models.", metavar="FILE")
    ] = None,
    sample: Annotated[int, Option(min=30, help="How many of the queries to fit the weights on.", metavar="N")] = 300,
    min_grade: Annotated[
        int, Option(min=1, help="The lowest grade that is relevant, for calibration.", metavar="N")
    ] = 1,
    embedding_model: Annotated[
        str | None, Option(help="The memory's, where there is no dense arm to share one with.", metavar="MODEL")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of tables.")] = False,
) -> None:
    """Learn a memory, weights and a ladder from judged queries, and write them as a config."""
    import msgspec

    from rerankd.inputs.lines import write_lines
    from rerankd.offline.learning.folder import REPORT_FILE, learning_folder
    from rerankd.offline.learning.judged import read_judged

    check_budget(budget_ms)
    if (queries := queries or (corpus if corpus and corpus.is_dir() else None)) is None:
        raise InputError("give the queries' texts with --queries FILE")
    judged = read_judged(queries, qrels)

    with learning_folder(out, config, index) as folder:
        if (run is None) != (corpus is None) or (run and index) or not (run or folder.settings.searches):
            raise InputError("give --index DIR, a --config that names a back end, or --run RUN with --corpus CORPUS")
        from rerankd.offline.learning import view
        from rerankd.offline.learning.from_judgments import LearnFlags, learn_from_judgments
        from rerankd.offline.reports.terminal import show_sections
        from rerankd.offline.tuning.config_file import tuned_text
        from rerankd.offline.tuning.view import headline

        flags = LearnFlags(
            budget_ms=budget_ms,
            sample=sample,
            min_grade=min_grade,
            run=run,
            corpus=corpus,
            embedding_model=located(embedding_model),
        )
        try:
            learning = learn_from_judgments(judged, folder, flags)
        except KeyboardInterrupt:
            print("Interrupted. The same command resumes.", file=sys.stderr)
            raise
        tuning = learning.tuning
        write_lines(out / REPORT_FILE, [view.page(learning)])
        text = tuned_text(tuning, learning.grid.swept, folder.kept, out, "learn")
        folder.publish(text, learning.memory.folder, learning.sweep)

    if as_json:
        print(json.dumps(tuning.as_json() | msgspec.to_builtins(learning.findings), indent=2))
    else:
        show_sections(headline(tuning), tuning.notes, view.sections(learning))
    serve = ["rerankd", "serve", *["--index", str(index)] * bool(index), "--config", str(folder.config)]
    print(f"Wrote {folder.config} and {out / REPORT_FILE}. Serve it with: {shlex.join(serve)}", file=sys.stderr)
