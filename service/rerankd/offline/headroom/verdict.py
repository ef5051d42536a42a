"""The largest finding and the change to make, then the lesser ones. docs/how-to/headroom.md states these rules."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rerankd.offline.headroom import commands, depth_advice
from rerankd.offline.headroom.advice import Advice, Remedy
from rerankd.offline.headroom.choice import WORTHWHILE, BestSetting, Option, better_arm, choose, is_real
from rerankd.offline.headroom.sections import reranking
from rerankd.offline.headroom.sections.memory import has_memory, own_entry_count, sharing_count
from rerankd.offline.headroom.sections.misses import Cause, Misses
from rerankd.offline.headroom.sections.recall import steps_of
from rerankd.offline.headroom.sections.trust import MANY_UNJUDGED, unjudged_top_10
from rerankd.offline.headroom.settings import in_words
from rerankd.offline.headroom.study import Study
from rerankd.offline.headroom.trials import Trials
from rerankd.offline.reports.words import change, counted, interval, shortened

_FEW_QUERIES = 30
# The share of queries that ingestion may lose before it comes first whatever else is wrong.
_MANY_LOST = 0.1
# Below this, missing documents are not the main problem even if the order is perfect.
_PRESENCE_MATTERS = 0.05
# With less than this left to gain, neither learning nor another model is the next step.
_ROOM_LEFT = 0.05
# Of the headroom. It is the least that the report assumes of a reranker that it has not seen.
_SMALL_SHARE = reranking.ASSUMED_RATES[0]
# Of the judged queries, those that must share a relevant document for `learn` to be advised.
_MANY_SHARING = 0.5
# Reranking may add this much to the unjudged share of the top 10 before its score is in doubt.
_MORE_UNJUDGED = 0.1
# With more of a log's requests cut short, a small share says little about the model.
_MANY_CUT_SHORT = 0.2


@dataclass(frozen=True, slots=True, kw_only=True)
class Verdict(Advice):
    # What else holds, in order of importance.
    also: Sequence[Advice]
    cautions: Sequence[str]
    choice: BestSetting | None
    # Why to run `learn`, and how, if that is among the advice.
    next_step: str | None


def decide(study: Study, main: Trials, misses: Misses) -> Verdict:
    choice = choose(main)
    first, *rest = advice = _in_order(study, main, misses, choice)
    learning = next((one for one in advice if one.action is Remedy.LEARN), None)
    return Verdict(
        first.action,
        first.headline,
        [_standing(main), *first.reasons],
        first.settings,
        first.commands,
        also=rest,
        cautions=list(_cautions(main)),
        choice=choice,
        next_step=f"{learning.reasons[-1]} Run `{learning.commands[0]}`." if learning else None,
    )


def _standing(main: Trials) -> str:
    row = reranking.headline(main)
    after = f", and {row.ndcg:.3f} after it" if row else ""
    share_won = row.share_won.mean if row and row.share_won else 0.0
    won = f", so reranking wins {share_won:.0%} of the gap" if 0 < share_won <= 1 else ""
    # Without this, a large gain here would seem to contradict a verdict that the models add little.
    if row and main.no_model and main.free.mean() - main.now.mean() >= WORTHWHILE:
        after += f" ({main.free.mean():.3f} if it is reordered without a model)"
    return (
        f"The top 10 scores {main.now.mean():.3f} out of 1 (nDCG@10) before reranking{after}. A perfect order of the"
        f" first {counted(main.depth, 'result')} would score {main.oracle.mean():.3f}{won}."
    )


def _in_order(study: Study, main: Trials, misses: Misses, choice: BestSetting | None) -> list[Advice]:
    """The advice on reranking is always there. A fault upstream goes before it if it matters more, else after."""
    depth = depth_advice.measured(study, main, choice) if choice else depth_advice.projected(study, main)
    presence_leads = main.presence_loss.mean() > max(main.headroom.mean(), _PRESENCE_MATTERS)
    before: list[Advice] = []
    after: list[Advice] = []

    lost = misses.of(Cause.NOT_IN_INDEX)
    if misses.length_matters:
        lost += misses.of(Cause.TOO_LONG)
    if lost:
        answerable = misses.count - misses.of(Cause.NOTHING_RELEVANT)
        leads = lost >= _MANY_LOST * misses.query_count or (presence_leads and 2 * lost >= answerable)
        (before if leads else after).append(_ingestion(study, misses))
    # What is learned from an index that lacks the answers would have to be learned again.
    learning = None if before else _learning(study, main)
    if presence_leads and not before:
        # Deeper candidates are only worth having if a reranker can bring them up.
        may_go_deeper = choice is None or depth.action in (Remedy.RERANK, Remedy.RERANK_DEEPER)
        before.append(_presence(study, main, misses, may_go_deeper))
    if arm := better_arm(main, study.arms, choice):
        reranked = choice.best.gain.mean if choice and is_real(choice.best.gain) else 0.0
        (before if arm.gain.mean > reranked else after).append(_one_arm(arm))
    if small := _small_share(study, main, choice, learning) if choice else None:
        before.append(small)
    if learning and not (small and small.action is Remedy.LEARN):
        after.append(learning)
    return [*before, depth, *after]


def _ingestion(study: Study, misses: Misses) -> Advice:
    total = misses.query_count
    absent = misses.of(Cause.NOT_IN_INDEX)
    long = misses.of(Cause.TOO_LONG) if misses.length_matters else 0
    findings = []
    if absent:
        example = next(one for one in misses.buckets if one.cause is Cause.NOT_IN_INDEX).queries[0].doc_id
        findings.append(
            f"For {absent:,} of the {total:,} queries, no relevant document is in the index. Add the missing ones,"
            f' such as "{shortened(example or "", 60)}", or correct their ids in the judgments.'
        )
    if long:
        split = (
            f"For {long:,} of the {total:,} queries, the answer was missed and is longer than the search model reads."
            " Split long documents into passages, with `rerankd index --chunking`."
        )
        findings.insert(0 if long > absent else 1, split)
    again = commands.other_index(study, "--chunking") if long else []
    return Advice(Remedy.FIX_INGESTION, findings[0], findings[1:], commands=again)


def _presence(study: Study, main: Trials, misses: Misses, may_go_deeper: bool) -> Advice:
    finding = f"Many answers are not among the first {counted(main.depth, 'result')}, where reranking could reach them."
    reason = f"That costs {main.presence_loss.mean():.3f}, and bad order costs {main.headroom.mean():.3f}."
    if misses.count:
        reason += f" Nothing relevant is found for {misses.count:,} of the {misses.query_count:,} queries."
    enough = main.oracle.mean() + main.presence_loss.mean() / 2
    step = next((step for step in steps_of(main, {}) if step.ndcg_oracle >= enough), None)
    if step and may_go_deeper:
        more = (
            f"A perfect order of the first {step.depth:,} would score {step.ndcg_oracle:.3f}. `rerankd sweep` measures"
            " how much of that a reranker wins, and in what time."
        )
        settings = {"retrieve_k": step.depth} if main.searches else {}
        remedy = in_words(settings) if settings else f"Have your search engine return {step.depth:,} to rerank."
        again = commands.sweep(study, depth=step.depth)
        return Advice(Remedy.RERANK_DEEPER, f"{finding} {remedy}", [reason, more], settings, again)
    if main.searches:
        remedy = "Try another model for search, with `rerankd index --embedding-model`."
        again = commands.other_index(study, "--embedding-model", commands.other_embedder(study))
    else:
        remedy = "See whether search by both words and meaning finds more, with `rerankd index`."
        again = commands.other_index(study)
    return Advice(Remedy.FIX_FIRST_STAGE, f"{finding} {remedy}", [reason], commands=again)


def _one_arm(arm: Option) -> Advice:
    headline = (
        f"Searching by {arm.description} alone beats searching by both words and meaning. {in_words(arm.settings)}"
        f" It raises the score by {arm.gain.mean:.3f}."
    )
    return Advice(Remedy.FIX_FIRST_STAGE, headline, [f"It scores {arm.ndcg:.3f}: {change(arm.gain)}."], arm.settings)


def _small_share(study: Study, main: Trials, choice: BestSetting, learning: Advice | None) -> Advice | None:
    """When most of the headroom is left whatever the setting, that matters more than the choice of one."""
    row = reranking.headline(main)
    now, oracle = main.now.mean(), main.oracle.mean()
    if row is None or (won := row.share_won) is None or won.mean >= _SMALL_SHARE:
        return None
    if oracle - choice.best.ndcg < _ROOM_LEFT or choice.best.ndcg - now >= _SMALL_SHARE * (oracle - now):
        return None
    if len(main.cases.query_ids) < _FEW_QUERIES and (won.high is None or won.high >= _SMALL_SHARE):
        return None

    finding = f"Reranking wins {f'only {won.mean:.0%}' if won.mean >= 0.005 else 'none'} of what a perfect order would."
    reasons = [] if won.high is None else [f"Allowing for chance, that share is {interval(won, '.0%')}."]
    if (cut_short := _cut_short_share(main)) > _MANY_CUT_SHORT:
        reasons.append(f"{cut_short:.0%} of these requests were cut short, or were not reranked at all.")
        headline = f"{finding} Measure what it wins with time to spare, with `rerankd sweep`."
        return Advice(Remedy.TRY_RERANKING, headline, reasons, commands=commands.sweep(study))
    unjudged = unjudged_top_10(main)
    if unjudged[row.name] > unjudged["first stage"] + _MORE_UNJUDGED:
        reasons.append(
            f"Nobody has judged {unjudged[row.name]:.0%} of the reranked top 10, against"
            f" {unjudged['first stage']:.0%} before reranking, and all of those count as wrong."
        )
        headline = f"{finding} That may be too low, so first judge what it brings up, with `--to-judge`."
        return Advice(Remedy.JUDGE_MORE, headline, reasons, commands=commands.to_judge(study))
    if learning:
        headline = f"{finding} Teach it from your judgments, with `rerankd learn`."
        return Advice(Remedy.LEARN, headline, [*reasons, *learning.reasons], commands=learning.commands)
    reasons.append(
        f"No setting that was measured scores above {choice.best.ndcg:.3f}. No model wins it all, but if"
        " another does better in your time budget, set it as `strong_model`."
    )
    headline = f"{finding} Try other reranking models, with `rerankd compare`."
    return Advice(Remedy.COMPARE_MODELS, headline, reasons, commands=commands.compare(study))


def _cut_short_share(main: Trials) -> float:
    logged = [case.record for case in main.cases.rows if case.record and not case.record.sweep]
    cut_short = [one for one in logged if one.degradations or not (one.tiers.cheap_k or one.tiers.strong_k)]
    return len(cut_short) / max(len(logged), 1)


def _learning(study: Study, main: Trials) -> Advice | None:
    """Only where there is no memory yet, something to gain, and enough queries that lead to the same documents."""
    assert study.judgments
    total = len(study.judgments.grades)
    reached = max([main.now.mean(), *(point.ndcg.mean() for point in main.orders.values())])
    if has_memory(main.cases) or total < _FEW_QUERIES or main.cases.attainable().mean() - reached < _ROOM_LEFT:
        return None
    if (sharing := sharing_count(study.judgments, main.cases)) < _MANY_SHARING * total:
        return None
    reason = (
        f"{sharing:,} of the {total:,} judged queries share a relevant document with another, so remembering past"
        " answers is likely to help new queries."
    )
    headline = "Teach the ranking from your judgments, with `rerankd learn`."
    return Advice(Remedy.LEARN, headline, [reason], commands=[commands.learn(study)])


def _cautions(main: Trials) -> Iterator[str]:
    if has_memory(main.cases) and (own_count := own_entry_count(main.cases)):
        yield (
            f"The server seems to have learned from {own_count:,} of the judged queries themselves, so these figures"
            " are too high for new queries. `rerankd sweep` measures without that advantage."
        )
    if (total := len(main.cases.query_ids)) < _FEW_QUERIES:
        yield f"With {counted(total, 'judged query', 'judged queries')}, only a large gain shows."
    if (unjudged := max(unjudged_top_10(main).values())) > MANY_UNJUDGED:
        yield (
            f"Up to {unjudged:.0%} of the top 10 was never judged, and counts as wrong. `--to-judge FILE` lists those"
            " results for grading."
        )
