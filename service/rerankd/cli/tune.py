"""rerankd tune."""

import json
import math
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from rerankd.cli.outputs import check_outputs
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
    min_grade: Annotated[
        int, Option(min=1, help="The lowest grade that is relevant, for calibration.", metavar="N")
    ] = 1,
    html: Annotated[Path | None, Option(help="Also write a page with plots.", metavar="FILE")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of tables.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Retune an existing config.")] = False,
) -> None:
    """Choose the arms' weights, the prior weight and the ladder, and calibrate relevance. It loads no model."""
    import msgspec
    from rich.console import Console
    from rich.progress import track

    from rerankd.config.loading import key_of
    from rerankd.config.settings import Config
    from rerankd.inputs.lines import write_lines
    from rerankd.offline.reports.terminal import show_sections
    from rerankd.offline.tuning import view
    from rerankd.offline.tuning.config_file import config_text, users_part
    from rerankd.offline.tuning.grid import Grid
    from rerankd.offline.tuning.inputs import read_swept
    from rerankd.offline.tuning.tuning import tune as run_tuning

    most_ms = Config.model_fields["max_budget_ms"].default
    if not (math.isfinite(budget_ms) and 0 < budget_ms <= most_ms):
        raise InputError(f"--budget-ms must be above 0 and at most {most_ms:,}, not {budget_ms:g}")
    if out.is_file() and not overwrite:
        raise InputError(f"{out} exists; give --overwrite to replace it")
    check_outputs({"--out": out, "--html": html}, [records, qrels])

    swept, console = read_swept(records, qrels, depth, strong_depth, min_grade), Console(stderr=True)
    bar = partial(track, description="Replaying", console=console, transient=True, disable=not console.is_terminal)
    grid = Grid(swept, bar)
    tuning = run_tuning(grid, budget_ms)
    kept = users_part(out)
    write_lines(out, [config_text(tuning, swept.has_two_arms, kept)])
    if as_json:
        print(json.dumps(msgspec.to_builtins(tuning), indent=2))
    else:
        show_sections(view.headline(tuning), tuning.notes, view.sections(tuning, swept.has_two_arms))
    if html:
        from rerankd.offline.tuning.page import page

        write_lines(html, [page(tuning, grid)])
        print(f"Wrote {html}", file=sys.stderr)
    print(f"Wrote {out}" + f", keeping its {', '.join(map(key_of, kept))}" * bool(kept), file=sys.stderr)
