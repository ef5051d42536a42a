"""rerankd tune."""

import math
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from rerankd.cli.outputs import check_outputs, present
from rerankd.cli.reading_flags import Encoding, NamedGrades, Worksheets, min_grade_option
from rerankd.common.errors import InputError


def tune(
    records: Annotated[Path, Option(help="From `rerankd sweep`.", metavar="RECORDS")],
    qrels: Annotated[Path, Option(help="The judgments.", metavar="FILE")],
    budget_ms: Annotated[float, Option(help="The budget that the server will have.", metavar="N")],
    out: Annotated[Path, Option(help="The config to write, for `rerankd serve --config`.", metavar="CONFIG")],
    depth: Annotated[
        int | None, Option(min=1, help="The deepest plan to try.", metavar="K", show_default="the sweep's")
    ] = None,
    strong_depth: Annotated[
        int | None, Option(min=1, help="The deepest strong stage to try.", metavar="K", show_default="the sweep's")
    ] = None,
    min_grade: Annotated[float | None, min_grade_option("The lowest grade that is relevant, for calibration.")] = None,
    html: Annotated[Path | None, Option(help="Also write a page with plots.", metavar="FILE")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of tables.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Retune an existing config.")] = False,
    grade: NamedGrades = None,
    encoding: Encoding = None,
    worksheet: Worksheets = None,
) -> None:
    """Choose the weights and the ladder, and calibrate relevance, from a sweep. It loads no model."""
    from rerankd.config.loading import key_of, load_config
    from rerankd.inputs.lines import write_lines
    from rerankd.offline.evaluation.answers import read_judgments
    from rerankd.offline.learning.folder import locked
    from rerankd.offline.tuning.config_file import tuned_text, users_part
    from rerankd.offline.tuning.grid import Grid
    from rerankd.offline.tuning.incumbent import Incumbent
    from rerankd.offline.tuning.inputs import read_swept
    from rerankd.offline.tuning.publishing import drafted
    from rerankd.offline.tuning.report import report
    from rerankd.offline.tuning.revisions import note_revision
    from rerankd.offline.tuning.tuning import tune as run_tuning

    check_budget(budget_ms)
    if out.is_file() and not overwrite:
        raise InputError(f"{out} exists; give --overwrite to replace it")
    check_outputs({"--out": out, "--html": html}, [records, qrels])

    swept = read_swept(records, read_judgments(qrels, min_grade=min_grade), depth, strong_depth)
    kept = users_part(out)
    # The server will read these two from its variables, or else from what is kept of its config.
    serving = load_config(None if {"reply_reserve_ms", "min_relevance"}.isdisjoint(map(key_of, kept)) else out)
    swept = replace(swept, needs_relevance=bool(serving.min_relevance))
    if "reply_reserve_ms" in serving.model_fields_set:
        swept = replace(swept, reply_reserve_ms=serving.reply_reserve_ms)
    grid = Grid(swept)
    incumbent = Incumbent.read(out)
    if (memory := incumbent.memory) and memory.name != Path(swept.memory_path or "").name:
        raise InputError(
            f"{out} has a memory that {records} was not swept with, so the two cannot be compared; "
            f"sweep with --config {out}, or give another --out"
        )
    tuning = run_tuning(grid, budget_ms, incumbent=incumbent.replayed(grid))
    with locked(out):
        kept = users_part(out)  # the user may have edited it meanwhile
        text = tuned_text(tuning, kept, out.parent, incumbent)
        if out.is_file() or not out.exists():  # a device such as /dev/stdout has nothing to go back to
            with drafted(out, text) as draft:
                note_revision(out, "tune", draft, kept, out if out.exists() else None)
        write_lines(out, [text])
    present(report(tuning), tuning.as_json(), as_json, html)
    keeping = f", keeping its {', '.join(map(key_of, kept))}" if kept else ""
    print(f"Wrote {out}{keeping}", file=sys.stderr)


def check_budget(budget_ms: float) -> None:
    from rerankd.config.settings import Config

    most_ms = Config.model_fields["max_budget_ms"].default
    if not (math.isfinite(budget_ms) and 0 < budget_ms <= most_ms):
        raise InputError(f"--budget-ms must be above 0 and at most {most_ms:,}, not {budget_ms:g}")
