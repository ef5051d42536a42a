"""The last step: from the order to the hits that are sent."""

import asyncio
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from rerankd.common.field_paths import field_value
from rerankd.pipeline.budget import Budget
from rerankd.pipeline.context import Offer, fill
from rerankd.pipeline.context_tokens import CHARS_PER_TOKEN, TokenCounter, counting_s, hits_that_fit
from rerankd.pipeline.outcome import Candidate, Retrieved, Scoring
from rerankd.pipeline.passages import Others
from rerankd.pipeline.sources import RequestSource
from rerankd.ranking.cut import collapsed, cut, fit_context
from rerankd.ranking.order import Ranking
from rerankd.ranking.reasons import Degradation
from rerankd.ranking.target import Options, Target
from rerankd.scoring.pairs import Scorer


class Page(NamedTuple):
    hits: list[int]
    # By hit, in the document's order.
    other_passages: dict[int, list[Candidate]]
    degradations: set[Degradation]
    # See `Outcome.context`.
    context: Mapping[int, Candidate] = {}
    warnings: Sequence[str] = ()


def with_time_to_cut(budget: Budget, retrieved: Retrieved, ranking: Ranking, target: Target, scorer: Scorer) -> Budget:
    """Keeps time from the models, for a page like the one that the order would give now."""
    candidates = retrieved.wholes or retrieved.candidates
    max_tokens = target.max_context_tokens
    passages_per_hit = target.returned_passages + 2 * target.neighbours
    page = [candidates[one] for one in ranking.head(target.top_n)] * passages_per_hit
    if retrieved.passage_arms and max_tokens:
        # Passages that do not fit are counted too, and those that are joined are counted twice.
        max_tokens *= 2
        fitting = fit_context(ranking.order, lambda one: len(candidates[one].text) // CHARS_PER_TOKEN, max_tokens)
        page += [candidates[one] for one in fitting]
    tokenising_s = counting_s(page, max_tokens, scorer, time.monotonic())
    return budget.finishing(len(page), sum(len(hit.text) for hit in page), tokenising_s)


async def cut_page(
    source: RequestSource, retrieved: Retrieved, scoring: Scoring, options: Options, scorer: Scorer, budget: Budget
) -> Page:
    """`scorer` counts the tokens."""
    target = source.target
    cutting = _filled_page if source.fills_context else _listed_page
    page = await cutting(source, retrieved, scoring, options, scorer, budget)
    if target.min_relevance and _any_unscored(page, scoring):
        page.degradations.add(Degradation.THRESHOLD_NOT_APPLIED)
    return page


def _any_unscored(page: Page, scoring: Scoring) -> bool:
    relevance, _ = scoring.threshold_terms
    return any(relevance(one) is None for one in page.context or page.hits)


async def _listed_page(
    source: RequestSource, retrieved: Retrieved, scoring: Scoring, options: Options, scorer: Scorer, budget: Budget
) -> Page:
    """The head of the order. A Rerank's ends at the first document that is past max_context_tokens."""
    target = source.target
    order = scoring.ranking.order
    if field := options.collapse:
        order = collapsed(order, lambda one: field_value(retrieved.candidates[one].metadata, field))
    end = options.offset + target.top_n
    relevance, depth = scoring.threshold_terms
    hits = cut(order, relevance, target.min_relevance, end, depth)[options.offset :]
    passages = {one: scoring.readings.get(one) or [retrieved.candidates[one]] for one in hits}
    passages |= {one: [retrieved.wholes[one]] for one in hits if one in retrieved.windows}

    extras = await source.to_return(retrieved, passages, target, budget)
    reasons = {Degradation.DEADLINE_REACHED} if extras is None else set()
    if target.max_context_tokens is not None:
        texts = [read[0] for read in passages.values()]
        kept, exact = await hits_that_fit(texts, target.max_context_tokens, scorer, budget.work_by)
        hits = hits[:kept]
        if not exact:
            reasons.add(Degradation.DEADLINE_REACHED)
    return Page(hits, _by_hit(extras or []), reasons)


async def _filled_page(
    source: RequestSource, retrieved: Retrieved, scoring: Scoring, options: Options, scorer: Scorer, budget: Budget
) -> Page:
    """The best passages that fit in max_context_tokens. Each document's best is a hit, and has the others."""
    target = source.target
    order = _passages_of_page(retrieved.candidates, scoring, options, target)
    passages = {one: scoring.readings.get(one, [retrieved.candidates[one]])[0] for one in order}
    bests = {one: [passages[one]] for one in collapsed(order, lambda one: passages[one].id)}
    neighbours = await source.to_return(retrieved, bests, replace(target, returned_passages=1), budget)
    reasons = {Degradation.DEADLINE_REACHED} if neighbours is None else set()

    counter = TokenCounter(scorer, budget.work_by)
    offers = _offers(passages, neighbours or [])
    max_tokens = target.max_context_tokens or 0
    filled = partial(fill, offers, max_tokens, options.returned_passages, counter.count)
    # With no time left nothing is tokenised, and waiting for a thread could make the reply late.
    context = await asyncio.to_thread(filled) if time.monotonic() < budget.work_by else filled()
    if context.full and not counter.exact:
        reasons.add(Degradation.DEADLINE_REACHED)

    hits: dict[str, int] = {}
    others = []
    for one, text in context.texts.items():
        if (hit := hits.setdefault(text.id, one)) != one:
            others.append((hit, text))
    warnings = []
    if order and order[0] not in context.texts and counter.exact:
        warnings.append(f"the best passage was left out, since it is longer than max_context_tokens ({max_tokens})")
    return Page(list(hits.values()), _by_hit(others), reasons, context.texts, warnings)


def _passages_of_page(candidates: Sequence[Candidate], scoring: Scoring, options: Options, target: Target) -> list[int]:
    """In order. The threshold applies to passages, and `collapse`, `offset` and `top_n` to their documents."""
    order = scoring.ranking.order
    end = options.offset + target.top_n
    if field := options.collapse:
        firsts = collapsed(order, lambda one: field_value(candidates[one].metadata, field))
        kept = {candidates[one].id for one in firsts}
        order = [one for one in order if candidates[one].id in kept]
    if threshold := target.min_relevance:
        # Passages may pass unscored until the first one of a document that is past the page.
        firsts = collapsed(range(len(order)), lambda position: candidates[order[position]].id)
        count = firsts[end] if end < len(firsts) else len(order)
        relevance, depth = scoring.threshold_terms
        head = set(cut(order, relevance, threshold, count, depth))
        order = [one for one in order if one in head or (relevance(one) or 0.0) >= threshold]
    doc_ids = list(dict.fromkeys(candidates[one].id for one in order))
    on_page = set(doc_ids[options.offset : end])
    return [one for one in order if candidates[one].id in on_page]


def _offers(passages: Mapping[int, Candidate], neighbours: Others) -> Iterator[Offer]:
    """A passage's neighbours come straight after it, nearest first."""
    beside: dict[int, list[Offer]] = {}
    for one, neighbour in neighbours:
        beside.setdefault(one, []).append(Offer(one, neighbour, is_neighbour=True))
    for one, passage in passages.items():
        yield Offer(one, passage)
        yield from beside.get(one, ())


def _by_hit(others: Others) -> dict[int, list[Candidate]]:
    by_hit: dict[int, list[Candidate]] = {}
    for one, passage in sorted(others, key=lambda other: other[1].passage):
        by_hit.setdefault(one, []).append(passage)
    return by_hit
