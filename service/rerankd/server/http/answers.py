"""Between a rerank route's question and answer, and the pipeline's own types."""

from rerankd.common.version import VERSION
from rerankd.index.splitting.windows import MAX_PROSE_CHARS_PER_TOKEN
from rerankd.pipeline.outcome import Outcome
from rerankd.pipeline.pipeline import Pipeline
from rerankd.pipeline.request import GivenDocument
from rerankd.ranking.target import MAX_DOCUMENT_TOKENS, Options
from rerankd.server.http.dialect import Answer, Question, ReadLimits
from rerankd.server.http.scores import scores


def limits_of(pipeline: Pipeline) -> ReadLimits:
    config = pipeline.config
    cascade = pipeline.cascade
    return ReadLimits(
        config.max_documents,
        config.max_query_chars,
        cascade.max_chars,
        MAX_DOCUMENT_TOKENS,
        MAX_PROSE_CHARS_PER_TOKEN,
        _metadata_fields(pipeline),
    )


def _metadata_fields(pipeline: Pipeline) -> frozenset[str]:
    """Of both sides of an experiment, since the body is read before one is chosen."""
    fields = {"title"}
    for side in filter(None, (pipeline, pipeline.candidate)):
        options = side.config.options
        fields.update(boost.field for boost in (*options.boosts, *options.fields))
        fields.update(options.read_fields)
    return frozenset(fields)


def documents_of(job: Question) -> list[GivenDocument]:
    """A title stays in the metadata, since the models read only what rank_fields names."""
    return [
        GivenDocument(job.ids[number], text, metadata=job.metadata.get(number, {}))
        for number, text in enumerate(job.texts)
    ]


def options_of(job: Question, budget_s: float | None, respell: bool | None) -> Options:
    return Options(
        top_n=len(job.texts) if job.top_n is None else job.top_n,
        budget_s=budget_s,
        # Callers merge the scores of several batches, each of which might respell the query in its own way.
        respell=bool(respell),
        max_document_tokens=job.max_document_tokens,
    )


def answer_of(job: Question, outcome: Outcome, pipeline: Pipeline) -> Answer:
    ranking = outcome.scoring.ranking
    cascade = pipeline.cascade
    tiers = ((cascade.cheap, ranking.cheap), (cascade.strong, ranking.strong))
    values = scores(ranking, outcome.page, job.raw_scores, outcome.target.boosts)
    return Answer(
        request_id=outcome.request.request_id,
        results=list(zip(outcome.page, values, strict=True)),
        models=[scorer.model.name for scorer, tier in tiers if tier.logits],
        tokens=sum(result.tokens for result in outcome.scoring.results),
        warnings=[*_warnings(outcome), *outcome.warnings, *job.warnings],
        windows={hit: (place.start, place.end) for hit in outcome.page if (place := outcome.hit(hit).place).end},
    )


def _warnings(outcome: Outcome) -> list[str]:
    scoring = outcome.scoring
    warnings = [f"degraded: {reason}" for reason in outcome.degradations]
    ranking = scoring.ranking
    # Each from the model that placed it.
    results = {one: scoring.cheap[one] for one in ranking.cheap.keys}
    results |= {one: scoring.strong[one] for one in ranking.strong.keys}
    for done, documents in (("pinned", ranking.pinned), ("hidden", ranking.hidden)):
        if documents:
            warnings.append(f"{len(documents)} documents were {done} by a rule")
    count = len(outcome.retrieved.candidates)
    # Said even if none of them is returned, since one of them may be the best.
    if unscored := count - len(results):
        advice = "; send fewer or raise X-Rerankd-Budget-Ms" if scoring.plan != scoring.target else ""
        warnings.append(
            f"{unscored} of {count} documents were not scored and {_unscored_order(outcome)}, "
            f"with scores that say nothing of relevance{advice}"
        )
    cheap = len(set(outcome.page).intersection(results).difference(ranking.strong.keys))
    if cheap and ranking.strong.logits:
        warnings.append(f"{cheap} results were scored only by the cheap model and are scaled to lie beneath the others")
    if truncated := sum([result.truncated for result in results.values()]):
        warnings.append(f"{truncated} documents were scored on their beginning alone, to fit the model's window")
    windows = outcome.retrieved.windows
    read = [one for one in windows if one in scoring.strong]
    if unread := sum(len(scoring.readings.get(one, [one])) < len(windows[one]) for one in read):
        warnings.append(f"{unread} long documents were scored on their likeliest windows alone, for lack of time")
    return warnings


def _unscored_order(outcome: Outcome) -> str:
    if outcome.retrieved.preordered:
        return "are ordered by their words"
    order = outcome.scoring.ranking.first_stage.order
    return "keep the order given" if order == sorted(order) else "are ordered by the other signals"


def tei_info(pipeline: Pipeline) -> dict[str, object]:
    """What TEI's /info says. Dify reads the model's type and the two sizes."""
    config = pipeline.config
    model = pipeline.cascade.strong.model
    return {
        "model_id": model.name,
        "model_dtype": model.network.info.precision,
        "model_type": {"reranker": {"id2label": {"0": "LABEL_0"}, "label2id": {"LABEL_0": 0}}},
        "max_concurrent_requests": config.max_requests_in_flight,
        "max_input_length": model.encoder.max_tokens,
        "max_batch_tokens": model.network.batch_tokens or model.encoder.max_tokens,
        "max_client_batch_size": config.max_documents,
        "auto_truncate": True,
        "tokenization_workers": pipeline.cascade.workers,
        "version": VERSION,
    }
