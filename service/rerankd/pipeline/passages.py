"""A document's other passages: reading them in case one is better, and choosing those to return beside a hit."""

import math
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, zip_longest

from rerankd.index.protocols import Passage
from rerankd.index.words import codes_in, folded, names_of
from rerankd.pipeline.outcome import Candidate, Readings, Retrieved
from rerankd.ranking.fusion import ArmHits, ArmName
from rerankd.ranking.target import Target
from rerankd.scoring.cache import Scored

# Passages, each with the candidate whose document it is from.
Others = list[tuple[int, Candidate]]
# It gives None if there was no time.
Fetch = Callable[[Sequence[tuple[str, int]]], Awaitable[Sequence[Passage] | None]]
# The results for as many of the passages, from the first, as there was time for.
Score = Callable[[Sequence[Candidate]], Awaitable[Sequence[Scored]]]


def is_one_code(query: str) -> bool:
    return folded(query) in codes_in(query)


def with_named(retrieved: Retrieved, query: str) -> Retrieved:
    """Notes the candidates that a query of one code names."""
    if not is_one_code(query):
        return retrieved
    name = folded(query)
    named = {number for number, one in enumerate(retrieved.candidates) if name in names_of(one.id, one.metadata)}
    return replace(retrieved, named=named)


def likely_passages(candidate: Candidate, arms: Mapping[ArmName, ArmHits], count: int) -> list[int]:
    """Its own, and then the arms' next best in turn."""
    if candidate.passage_count == 1 or count == 1:
        return [candidate.passage]
    lists = [hits.others(candidate.id)[:count] for hits in arms.values() if hits.others]
    in_turn = (number for number in chain.from_iterable(zip_longest(*lists)) if number is not None)
    return list(dict.fromkeys([candidate.passage, *in_turn]))[:count]


async def other_passages(
    candidates: Sequence[Candidate], arms: Mapping[ArmName, ArmHits], order: Iterable[int], count: int, fetch: Fetch
) -> Others:
    """Enough to make up `count` for each document."""
    wanted = [(one, number) for one in order for number in likely_passages(candidates[one], arms, count)[1:]]
    return await _fetched(candidates, wanted, fetch)


def other_windows(retrieved: Retrieved, order: Iterable[int]) -> Others:
    """Each document's second likeliest, then each one's third, and so on."""
    lists = [[(one, window) for window in retrieved.windows.get(one, ())[1:]] for one in order]
    return [pair for pair in chain.from_iterable(zip_longest(*lists)) if pair]


async def best_of(
    candidates: Sequence[Candidate], others: Others, scored: Mapping[int, Scored], score: Score
) -> tuple[dict[int, Scored], dict[int, list[Candidate]]]:
    """For the candidates that had others read: each one's best result, and the passages read, best first.

    A result's time is that of all its passages, so that a replay knows what the candidate cost.
    """
    results = await score([other for _, other in others]) if others else []
    read: dict[int, list[tuple[Scored, Candidate]]] = {}
    for (one, other), result in zip(others, results, strict=False):
        if math.isfinite(result.logit) and math.isfinite(scored[one].logit):
            read.setdefault(one, [(scored[one], candidates[one])]).append((result, other))
    best, readings = {}, {}
    for one, pairs in read.items():
        pairs.sort(key=lambda pair: -pair[0].logit)
        times_s = [result.duration_s for result, _ in pairs if result.duration_s is not None]
        top = pairs[0][0]
        best[one] = Scored(top.logit, top.tokens, top.truncated, sum(times_s) if times_s else None)
        readings[one] = [passage for _, passage in pairs]
    return best, readings


async def beside(hits: Readings, arms: Mapping[ArmName, ArmHits], target: Target, fetch: Fetch) -> Others | None:
    """The passages to return with each hit, most wanted first."""
    lists = []
    for one, read in hits.items():
        likely = [*(passage.passage for passage in read), *likely_passages(read[0], arms, target.returned_passages)]
        near = (read[0].passage + step * side for step in range(1, target.neighbours + 1) for side in (1, -1))
        numbers = [*list(dict.fromkeys(likely))[1 : target.returned_passages], *near]
        lists.append([(one, number) for number in dict.fromkeys(numbers) if 0 <= number < read[0].passage_count])
    wanted = [key for key in chain.from_iterable(zip_longest(*lists)) if key]
    found = await _fetched({one: read[0] for one, read in hits.items()}, wanted, fetch)
    return found if found or not wanted else None


async def _fetched(
    candidates: Sequence[Candidate] | Mapping[int, Candidate], wanted: Sequence[tuple[int, int]], fetch: Fetch
) -> Others:
    keys = [(candidates[one].id, number) for one, number in wanted]
    found = {(passage.doc_id, passage.number): passage for passage in (await fetch(keys) if keys else None) or ()}
    return [(one, candidates[one].at(found[key])) for (one, _), key in zip(wanted, keys, strict=True) if key in found]
