"""What an operator is told about a pipeline, unless it was already so of the one before."""

import logging
from collections.abc import Iterator

from rerankd.pipeline.drift import stale_keys
from rerankd.pipeline.pipeline import Pipeline
from rerankd.pipeline.rerankers import unsuited
from rerankd.pipeline.setups import other_model
from rerankd.ranking.experiment import Variant
from rerankd.ranking.fusion import ArmName
from rerankd.ranking.target import Options, resolve

log = logging.getLogger(__name__)


def warn_of_changes(pipeline: Pipeline, before: Pipeline | None = None) -> None:
    if pipeline.candidate:
        warn_of_changes(pipeline.candidate, before.candidate if before else None)
        experiment = pipeline.experiment
        if experiment and (before is None or experiment != before.experiment):
            log.info("experiment %s gives %g%% of sessions to the candidate", experiment.id, experiment.share * 100)
            if not pipeline.config.request_log:
                log.warning("there is no request_log, so `rerankd experiment` will have nothing to compare")
    known = set(_about_settings(before)) if before else set()
    warnings = [one for one in _about_settings(pipeline) if one not in known]
    index = pipeline.index
    if index and not (before and before.index and before.index.base is index.base):
        if pipeline.variant is not Variant.CANDIDATE and (cause := index.inexact_filters()):
            log.warning("filters may be inexact until you run `rerankd index` again: it is of format 1, and %s", cause)
        warnings += unsuited(pipeline.cascade.models, index)
    for warning in warnings:
        log.warning("%s", warning)


def _about_settings(pipeline: Pipeline) -> Iterator[str]:
    for one in pipeline.drift:
        change = f"from {one.tuned!r} to {one.current!r}"
        yield f"{one.part} has changed since the config was tuned, {change}; sweep and tune again"
    if stale := stale_keys(pipeline.written, pipeline.fingerprint):
        yield f"these were fitted to another model, so the defaults apply in their place: {', '.join(stale)}"
    if mismatch := other_model(pipeline.memory, pipeline.index):
        yield f"{mismatch}. Until then, each query is embedded twice"
    if pipeline.memory:
        target = resolve(Options(), pipeline.config.options, pipeline.config.plans)
        has_say = ArmName.MEMORY in target.arms if target.arms else target.remembers
        if not has_say:
            yield "the memory has no say, since the config's weights, mode or arms leave it out"
