"""What became of a document that was a candidate."""

import math
from dataclasses import replace
from functools import partial

from rerankd.common.field_paths import field_value
from rerankd.pipeline.outcome import Outcome
from rerankd.ranking.cut import collapsed, cut
from rerankd.ranking.ranker import Stage
from rerankd.ranking.reasons import Degradation
from rerankd.ranking.why import Why, WhyCause, listed

_NAMED_SIGNALS = 3


class CandidateFate:
    """Of the document's best candidate, if it has several."""

    def __init__(self, outcome: Outcome, doc_id: str) -> None:
        self._outcome = outcome
        self._id = doc_id
        self._ids = outcome.retrieved.ids
        self._ranking = outcome.scoring.ranking
        self._end = outcome.request.options.offset + outcome.target.top_n
        self._one = next(one for one in (*outcome.page, *self._ranking.order) if self._ids[one] == doc_id)
        self._why = partial(Why, doc_id)

    def why(self) -> Why | None:
        """None if it was only fetched for a later page, and the first stage is what lost it."""
        one = self._one
        ranking = self._ranking
        uncollapsed = self._uncollapsed()
        hits = self._hits(uncollapsed)
        rank = next((rank for rank, hit in enumerate(hits, 1) if self._is_same(hit)), None)
        if one not in uncollapsed:
            found = self._collapsed(uncollapsed)
        elif one in self._outcome.page or (rank and rank <= self._end):
            found = self._within_page(rank)
        elif one >= ranking.count:
            return None
        elif rank is None and ranking.logit(one) is not None and uncollapsed.index(one) < self._end:
            found = self._below_threshold()
        else:
            found = self._unread() or (self._outranked(rank, hits) if rank else self._below_threshold())
        return replace(
            found,
            rank=found.rank or rank,
            arm_ranks=self._outcome.retrieved.candidates[one].arm_ranks,
            first_stage_rank=one + 1 if one < self._outcome.retrieved.found_count else None,
            cheap_rank=ranking.cheap.order.index(one) + 1 if one in ranking.cheap.keys else None,
            relevance=self._outcome.scoring.relevance(one),
        )

    def _is_same(self, candidate: int) -> bool:
        return self._ids[candidate] == self._id

    def _group(self, candidate: int) -> object:
        field = self._outcome.request.options.collapse
        return field_value(self._outcome.retrieved.candidates[candidate].metadata, field) if field else None

    def _uncollapsed(self) -> list[int]:
        order = self._ranking.order
        firsts = collapsed(order, self._group)
        if not self._outcome.retrieved.passage_arms:
            return firsts
        kept = {self._ids[one] for one in firsts}
        return [one for one in order if self._ids[one] in kept]

    def _hits(self, order: list[int]) -> list[int]:
        """Those of every page, end to end."""
        if threshold := self._outcome.target.min_relevance:
            relevance, depth = self._outcome.scoring.threshold_terms
            head = {*cut(order, relevance, threshold, self._end, depth), *self._outcome.page}
            order = [one for one in order if one in head or (relevance(one) or 0.0) >= threshold]
        return collapsed(order, self._ids.__getitem__) if self._outcome.retrieved.passage_arms else order

    def _within_page(self, rank: int | None) -> Why:
        outcome = self._outcome
        offset = outcome.request.options.offset
        if self._one in outcome.page:
            rank = offset + outcome.page.index(self._one) + 1
            pinned = ", where a rule pins it" if self._one in self._ranking.pinned else ""
            return self._why(WhyCause.RETURNED, f"{self._id} is returned at rank {rank}{pinned}.", rank=rank)
        if rank and rank <= offset:
            sentence = f"{self._id} is at rank {rank}, on an earlier page; set offset to {rank - 1} or less."
            return self._why(WhyCause.EARLIER_PAGE, sentence, "offset", rank - 1)
        limit = f"max_context_tokens ({outcome.target.max_context_tokens})"
        sentence = f"{self._id} is at rank {rank}, but does not fit in what is left of {limit}; raise that."
        return self._why(WhyCause.OVER_MAX_CONTEXT_TOKENS, sentence, "max_context_tokens")

    def _collapsed(self, kept: list[int]) -> Why:
        rival = self._ids[next(one for one in kept if len(collapsed([one, self._one], self._group)) == 1)]
        field = self._outcome.request.options.collapse
        sentence = (
            f"{self._id} was collapsed into {rival}, which ranks higher and has the same {field}; unset collapse."
        )
        return self._why(WhyCause.COLLAPSED, sentence, "collapse", rival_id=rival)

    def _below_threshold(self) -> Why:
        value = math.floor((self._outcome.scoring.relevance(self._one) or 0.0) * 1e6) / 1e6
        sentence = (
            f"{self._id} was cut, since its relevance is below min_relevance "
            f"({self._outcome.target.min_relevance:g}); set min_relevance to {value:g} or less."
        )
        return self._why(WhyCause.BELOW_MIN_RELEVANCE, sentence, "min_relevance", value)

    def _unread(self) -> Why | None:
        """None if the target's last model scored it, or the target has no model."""
        one = self._one
        scoring = self._outcome.scoring
        ranking = self._ranking
        cheap_k, strong_k = scoring.target
        if not scoring.target.depth or ranking.stage(one) is (Stage.STRONG if strong_k else Stage.CHEAP):
            return None
        if one in scoring.strong or (one in scoring.cheap and one not in ranking.cheap.keys):
            sentence = f"{self._id} was not scored, since a model failed on it; the server's log has the cause."
            return self._why(WhyCause.NOT_SCORED, sentence)
        if cheap_k and one not in scoring.cheap:
            model, depth, place = "cheap", cheap_k, ranking.first_stage.order.index(one) + 1
        else:
            model, depth, place = "strong", strong_k, ranking.cheap.order.index(one) + 1
        setting = f"{model}_k"
        if place <= max(depth, strong_k):
            busy = ", while the server was busy" if Degradation.LOAD_SHED in scoring.degradations else ""
            sentence = (
                f"{self._id} was number {place} in line for the {model} model, which scored only "
                f"{getattr(scoring.reached, setting)} within the budget of {self._outcome.budget_s * 1000:.4g} ms"
                f"{busy}; raise budget_ms."
            )
            return self._why(WhyCause.NOT_REACHED, sentence, "budget_ms")
        remedy = f"the {model} model reads only the first {depth}; set {setting} to {place} or more."
        if one in scoring.cheap:
            sentence = f"{self._id} was dropped by the cheap model, which put it at rank {place}, and {remedy}"
            return self._why(WhyCause.DROPPED_BY_CHEAP_MODEL, sentence, setting, place)
        sentence = f"{self._id} was not scored, since the first stage put it at rank {place}, and {remedy}"
        return self._why(WhyCause.NOT_SCORED, sentence, setting, place)

    def _outranked(self, rank: int, hits: list[int]) -> Why:
        ranking = self._ranking
        top_n = rank - self._outcome.request.options.offset
        remedy = f"set top_n to {top_n} or more, or pin it with a rule."
        stage = ranking.stage(self._one)
        rivals = [one for one in hits[: self._end] if one not in ranking.pinned and ranking.stage(one) is stage]
        if not rivals:
            sentence = f"{self._id} is at rank {rank}, past the end of the page; {remedy}"
            return self._why(WhyCause.OUTRANKED, sentence, "top_n", top_n)
        theirs, own = ranking.contributions([rivals[-1], self._one])
        gaps = {name: theirs[name] - own[name] for name in theirs}
        behind = sorted((name for name in gaps if gaps[name] > 0), key=lambda name: -gaps[name])[:_NAMED_SIGNALS]
        signals = listed([f"{name} (by {gaps[name]:.2g})" for name in behind]) or "the first stage's order alone"
        rival = self._ids[rivals[-1]]
        sentence = f"{self._id} was outranked: at rank {rank}, it trails the hit {rival} on {signals}; {remedy}"
        return self._why(WhyCause.OUTRANKED, sentence, "top_n", top_n, rival_id=rival, signal_gaps=gaps)
