"""A whole fine-tuning: measure, train, measure again, and keep the model with its report."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import msgspec

from rerankd.common.cores import usable_cores
from rerankd.common.errors import InputError, NotConfiguredError
from rerankd.common.openmp import import_apart
from rerankd.config.settings import Config
from rerankd.models.families.prompts import TemplateEncoder
from rerankd.models.loading import load_reranker
from rerankd.offline.training.folder import REPORT_FILE, drafting
from rerankd.offline.training.held_out import Comparison, compare, score, split
from rerankd.offline.training.pools import Pools
from rerankd.offline.training.recipe import Recipe
from rerankd.offline.training.rows import TrainingRow
from rerankd.pipeline.runtime import worker_count
from rerankd.ranking.ranker import Ranker
from rerankd.records.coverage import cheap_depths

FORMAT_VERSION = 1


@dataclass(frozen=True, slots=True)
class FinetuneResult:
    """docs/reference/models.md describes each field."""

    format_version: int
    base_model: str
    model: str
    fingerprint: str
    recipe: Recipe
    trained_rows: int
    withheld_rows: int
    held_out_query_ids: Sequence[str]
    prior_weight: float
    depths: Sequence[Comparison]
    notes: Sequence[str] = ()


def require_extra() -> None:
    if missing := [name for name in ("sentence_transformers", "datasets", "accelerate") if not find_spec(name)]:
        raise NotConfiguredError(
            f"{missing[0]} is missing; install the finetune extra: pip install 'rerankd[finetune]'"
        )


def run_finetune(
    rows: Sequence[TrainingRow],
    swept: Pools,
    hold_out: float,
    model: str,
    recipe: Recipe,
    config: Config,
    ranker: Ranker,
    out: Path,
    overwrite: bool,
) -> FinetuneResult:
    kept, held = split(rows, swept.pools, hold_out, recipe.seed)
    if not kept:
        raise InputError(f"--hold-out {hold_out:g} leaves no row to train on")
    if len({row.label for row in kept}) < 2:
        raise InputError(f"every row to train on has the label {kept[0].label:g}; training needs both 0 and 1")
    engine = (config.engine, config.device, config.precision)
    base = load_reranker(model, *engine)
    if isinstance(base.encoder, TemplateEncoder):
        raise InputError(f"{model} is asked through a chat prompt, and such a model cannot be fine-tuned here")
    workers = worker_count(config, base)

    with drafting(out, overwrite) as draft:
        import_apart("torch")
        from rerankd.offline.training.trainer import train

        before = score(base, held, workers)
        train(base, kept, recipe, draft, config.workers or usable_cores())
        trained = load_reranker(str(draft), *engine)
        after = score(trained, held, workers)
        result = FinetuneResult(
            format_version=FORMAT_VERSION,
            base_model=base.identity,
            model=trained.identity,
            fingerprint=swept.fingerprint,
            recipe=recipe,
            trained_rows=len(kept),
            withheld_rows=len(rows) - len(kept),
            held_out_query_ids=[pool.query_id for pool in held],
            prior_weight=abs(ranker.strong.rank),
            depths=[compare(held, before, after, depth, ranker) for depth in cheap_depths(swept.depth)],
            notes=swept.notes,
        )
        (draft / REPORT_FILE).write_bytes(msgspec.json.format(msgspec.json.encode(result)) + b"\n")
    return result
