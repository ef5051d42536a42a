"""The reply to GetInfo."""

import time

from rerankd.common.version import VERSION
from rerankd.config.prior_weight import prior_weight_of
from rerankd.models.embedder import SentenceEmbedder
from rerankd.models.network import EngineInfo
from rerankd.models.reranker import Reranker
from rerankd.pipeline.access import Access
from rerankd.pipeline.first_stage import arm_weights
from rerankd.pipeline.runtime import Runtime
from rerankd.pipeline.sources import arms_of
from rerankd.ranking.target import Mode, Options, resolve
from rerankd.server.wire.messages import ARMS, MODES, set_duration, write_boost
from rerankd_client.v1 import search_pb2 as pb


def describe(runtime: Runtime, name: str, access: Access) -> pb.GetInfoResponse:
    """To be called on the event loop.

    A tenant is not told the generation, the CPU time, or the counts of documents and past queries: those are the
    others' too.
    """
    pipeline = runtime.pipelines[name]
    config = pipeline.config
    index = pipeline.index
    cheap = pipeline.cascade.cheap
    strong = pipeline.cascade.strong
    is_tenant = bool(access.scope.id)
    now = time.monotonic()
    target = resolve(Options(), config.options, config.plans)
    ladder = target.ladder(target.retrieve_k)
    info = pb.GetInfoResponse(
        version=VERSION,
        cheap_model=_reranker(cheap.model),
        strong_model=_reranker(strong.model),
        fingerprint=pipeline.fingerprint.digest,
        limits=pb.Limits(
            max_documents=config.max_documents,
            max_request_bytes=config.max_request_bytes,
            max_query_chars=config.max_query_chars,
        ),
        diagnostics=pb.Diagnostics(
            ladder=[pb.Plan(cheap_k=plan.cheap_k, strong_k=plan.strong_k) for plan in ladder],
            workers=runtime.scheduler.workers,
        ),
        defaults=pb.Options(
            retrieve_k=target.retrieve_k,
            cheap_k=ladder[0].cheap_k,
            strong_k=ladder[0].strong_k,
            top_n=target.top_n,
            prior_weight=prior_weight_of(target.weights) if config.prior_weight is None else config.prior_weight,
            mode=MODES[config.options.mode or Mode.CASCADE],
            min_relevance=target.min_relevance,
            max_context_tokens=target.max_context_tokens,
            read_fields=target.read_fields,
            respell=target.respell,
        ),
    )
    info.cheap_model.calibrated = config.cheap_calibration is not None
    info.strong_model.calibrated = config.strong_calibration is not None
    info.drift.extend(pb.Drift(part=one.part, tuned=one.tuned, current=one.current) for one in pipeline.drift)
    set_duration(info.defaults.budget, target.budget_s)
    set_duration(info.limits.max_budget, config.max_budget_ms / 1000)
    set_duration(info.diagnostics.cheap_pair_cost, cheap.cost.recent_pair_s(now))
    set_duration(info.diagnostics.strong_pair_cost, strong.cost.recent_pair_s(now))
    if not access.is_scoped:
        set_duration(info.diagnostics.event_loop_cpu_time, time.thread_time())
        set_duration(info.diagnostics.cpu_time, time.process_time())
    for boost in target.boosts:
        write_boost(info.defaults.boosts.add(), boost)
    held = (one or config.default_collection for one, served in runtime.pipelines.items() if served.index)
    info.collections.extend(sorted(filter(access.reaches, held)))
    if access.visiting:
        return info
    info.collection = name or config.default_collection
    if memory := pipeline.memory:
        info.memory.version = memory.version
        info.memory.query_count = 0 if is_tenant else memory.query_count
        info.memory.embedding_model = memory.spec.model
    if experiment := pipeline.experiment:
        info.experiment.id = experiment.id
        info.experiment.share = experiment.share
    if index:
        if not is_tenant:
            info.index.generation = index.generation
            info.index.document_count = index.document_count
            info.index.passage_count = index.passage_count
        info.index.writable = name in runtime.writes and access.writes
        info.index.arms.extend(ARMS[name] for name in index.arms)
        info.defaults.arms.extend(ARMS[name] for name in arm_weights(arms_of(index, pipeline.memory), target, config))
        if isinstance(embedder := index.embedder, SentenceEmbedder):
            info.embedding_model.CopyFrom(_model(embedder.name, embedder.network.info, embedder.max_tokens))
    return info


def _reranker(model: Reranker) -> pb.ModelInfo:
    return _model(model.name, model.network.info, model.encoder.max_tokens)


def _model(name: str, engine: EngineInfo, max_tokens: int) -> pb.ModelInfo:
    return pb.ModelInfo(
        name=name,
        engine=engine.engine,
        precision=engine.precision,
        device=engine.device,
        max_tokens=max_tokens,
        parity_error=engine.parity_error,
        note=engine.note,
    )
