"""rerankd finetune."""

import math
from pathlib import Path
from typing import Annotated

from typer import Option

from rerankd.cli.reading_flags import Encoding, NamedGrades, Worksheets
from rerankd.common.errors import InputError
from rerankd.offline.training.recipe import Recipe

_MEASURING = "Measuring"
_TRAINING = "Training"


def finetune(
    rows: Annotated[Path, Option(help="As `rerankd negatives` writes them.", metavar="FILE")],
    out: Annotated[Path, Option(help="The trained model's folder.", metavar="DIR")],
    records: Annotated[Path, Option(help="A sweep, in any mode.", metavar="FILE", rich_help_panel=_MEASURING)],
    qrels: Annotated[Path, Option(help="Its judgments.", metavar="FILE", rich_help_panel=_MEASURING)],
    index: Annotated[
        Path | None, Option(help="The index that was swept.", metavar="DIR", rich_help_panel=_MEASURING)
    ] = None,
    corpus: Annotated[
        Path | None, Option(help="The corpus of a run that was swept.", metavar="PATH", rich_help_panel=_MEASURING)
    ] = None,
    hold_out: Annotated[
        float,
        Option(
            help="The share of its queries to measure on, and not train on.",
            metavar="SHARE",
            rich_help_panel=_MEASURING,
        ),
    ] = 0.2,
    depth: Annotated[
        int | None,
        Option(
            min=1, help="Measure down to here.", metavar="K", show_default="the sweep's", rich_help_panel=_MEASURING
        ),
    ] = None,
    prior_weight: Annotated[
        float | None, Option(help="For the order.", metavar="W", show_default="1", rich_help_panel=_MEASURING)
    ] = None,
    model: Annotated[
        str | None, Option(help="The model to start from.", metavar="NAME", show_default="the cheap model")
    ] = None,
    config: Annotated[
        Path | None, Option(help="The server's TOML file, for its model, engine and device.", metavar="FILE")
    ] = None,
    epochs: Annotated[
        int, Option(min=1, help="Passes over the rows.", metavar="N", rich_help_panel=_TRAINING)
    ] = Recipe.epochs,
    batch_size: Annotated[
        int, Option(min=1, help="Rows a step.", metavar="N", rich_help_panel=_TRAINING)
    ] = Recipe.batch_size,
    learning_rate: Annotated[
        float, Option(help="At its peak.", metavar="RATE", rich_help_panel=_TRAINING)
    ] = Recipe.learning_rate,
    seed: Annotated[
        int,
        Option(min=0, max=2**32 - 1, help="Also picks the held-out queries.", metavar="N", rich_help_panel=_TRAINING),
    ] = Recipe.seed,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a model that was trained into --out.")] = False,
    grade: NamedGrades = None,
    encoding: Encoding = None,
    worksheet: Worksheets = None,
) -> None:
    """Train a reranker, and compare it with its base model on held-out queries. It needs the finetune extra."""
    from rerankd.config.loading import load_config
    from rerankd.config.prior_weight import PRIOR_WEIGHT
    from rerankd.offline.reports.terminal import show
    from rerankd.offline.training.finetune import require_extra, run_finetune
    from rerankd.offline.training.folder import check_free
    from rerankd.offline.training.pools import load_pools
    from rerankd.offline.training.report import describe
    from rerankd.offline.training.rows import read_rows
    from rerankd.ranking.ranker import Ranker

    require_extra()
    if not 0 < hold_out <= 1:
        raise InputError(f"--hold-out must be above 0 and at most 1, got {hold_out:g}")
    if not 0 < learning_rate < math.inf:
        raise InputError(f"--learning-rate must be a finite number above 0, got {learning_rate:g}")
    settings = load_config(config, prior_weight=prior_weight)
    check_free(out, overwrite)
    for path in filter(None, (rows, records, qrels, index, corpus, config)):
        # Not by name, since a file system may ignore case.
        places = (path.resolve(), *path.resolve().parents)
        if out.exists() and any(place.exists() and place.samefile(out) for place in places):
            raise InputError(f"{path} is inside --out {out}, which would be replaced")

    training_rows = read_rows(rows)
    swept = load_pools(records, qrels, index if index or corpus else settings.index, corpus, depth)
    recipe = Recipe(epochs=epochs, batch_size=batch_size, learning_rate=learning_rate, seed=seed)
    base = settings.cheap_model if model is None else model
    ranker = Ranker.prior(PRIOR_WEIGHT if settings.prior_weight is None else settings.prior_weight)
    result = run_finetune(training_rows, swept, hold_out, base, recipe, settings, ranker, out, overwrite)
    show(describe(result, out))
