"""Whether to rerank, and how many candidates."""

from collections.abc import Iterator

from rerankd.offline.evaluation.answers import Kind
from rerankd.offline.evaluation.statistics import Gain, paired
from rerankd.offline.headroom import commands
from rerankd.offline.headroom.advice import Advice, Remedy
from rerankd.offline.headroom.choice import WORTHWHILE, BestSetting, Option, is_real
from rerankd.offline.headroom.rules import PLAIN
from rerankd.offline.headroom.sections.quality import depth_curves, depth_gain
from rerankd.offline.headroom.sections.reranking import OUT_OF_DOMAIN, assumed_gains, with_cost
from rerankd.offline.headroom.settings import in_words, settings_for
from rerankd.offline.headroom.study import Study
from rerankd.offline.headroom.trials import Trials
from rerankd.offline.reports.words import change, counted, ms
from rerankd.ranking.ladder import Plan
from rerankd.ranking.target import BUDGET_S


def projected(study: Study, main: Trials) -> Advice:
    """With no reranker's scores to go by."""
    low, high = assumed_gains(main)
    room = f"{main.headroom.mean():.3f}"
    if low < WORTHWHILE:
        headline = f"Don't add a reranker: even a perfect one would raise the score by only {room}."
        return Advice(Remedy.DO_NOT_RERANK, headline, [])
    headline = (
        f"Answers are found but ranked too low, which costs {room}. Measure what a reranker wins with `rerankd sweep`."
    )
    guess = f"A real one might add {low:.3f} to {high:.3f}, but that is an assumption. {OUT_OF_DOMAIN}"
    return Advice(Remedy.TRY_RERANKING, headline, [guess], commands=commands.sweep(study))


def measured(study: Study, main: Trials, choice: BestSetting) -> Advice:
    if is_real(choice.best.gain):
        return _depth(study, main, choice)
    best, current = choice.best, choice.current
    which = f"best of {choice.settings_tried} settings" if choice.settings_tried > 1 else "only setting measured"
    free = "for reordering them without a model" if main.no_model else "with no model"
    reasons = [
        f"The {which} is {best.description}. It scores {best.ndcg:.3f}, against {main.free.mean():.3f}"
        f" {free}: {change(best.gain)}.",
        *_harm(main),
    ]
    if current.gain.mean >= WORTHWHILE:
        queries = counted(len(main.cases.query_ids), "query", "queries")
        headline = f"Keep the settings, and judge more queries. The models seem to help, but {queries} cannot show it."
        return Advice(Remedy.JUDGE_MORE, headline, reasons, commands=commands.judge(study))
    settings = settings_for(main, Plan(0, 0), main.ranker)
    # A rise that could be chance is not promised.
    gain = -current.gain.mean if current.gain.significant else min(-current.gain.mean, 0)
    effect = _effect(gain, current.cost_ms and -current.cost_ms)
    headline = f"The reranking models do not clearly help. {in_words(settings)} {effect}"
    return Advice(Remedy.DO_NOT_RERANK, headline, [*reasons, *_doubt(current.gain)], settings)


def _depth(study: Study, main: Trials, choice: BestSetting) -> Advice:
    current = choice.current
    today = f"With {current.description}, it scores {with_cost(current.ndcg, current.cost_ms)}."
    others = {
        Remedy.RERANK: choice.better,
        Remedy.RERANK_DEEPER: choice.deeper,
        Remedy.RERANK_SHALLOWER: choice.shallower,
    }
    for action, other in others.items():
        if other:
            return _switch(action, today, current, other)
    if (doubling := choice.last_doubling) and is_real(doubling) and main.presence_loss.mean() >= WORTHWHILE:
        deeper = 2 * (current.strong_k or current.depth)
        headline = f"Reranking more results may score higher still. Measure up to {deeper} with `rerankd sweep`."
        why = f"The last doubling of their number helped: {change(doubling)}."
        again = commands.sweep(study, depth=max(deeper, main.retrieve_k), strong_depth=deeper)
        return Advice(Remedy.RERANK_DEEPER, headline, [today, why], commands=again)
    if choice.settings_tried == 1 and study.source.kind is Kind.LOG:
        headline = "Reranking helps, so keep it. To measure other settings than were served, run `rerankd sweep`."
        return Advice(Remedy.RERANK, headline, [today], commands=commands.sweep(study))
    headline = "Keep the settings. No other that was measured is clearly better, or surely as good in less time."
    return Advice(Remedy.RERANK, headline, [today])


def _switch(action: Remedy, today: str, current: Option, other: Option) -> Advice:
    added_ms = None if other.cost_ms is None or current.cost_ms is None else other.cost_ms - current.cost_ms
    reasons = [
        today,
        f"With {other.description}, it scores {with_cost(other.ndcg, other.cost_ms)}: {change(other.gain)}.",
    ]
    if other.cost_ms and other.cost_ms > BUDGET_S * 1000:
        reasons.append(f"That takes a `budget_ms` above {ms(other.cost_ms)}, or the server will cut it short.")
    if "prior_weight" in other.settings:
        reasons.append("Remove any `first_stage_weights`, `cheap_weights` and `strong_weights`, which overrule it.")
    return Advice(action, f"{in_words(other.settings)} {_effect(other.gain.mean, added_ms)}", reasons, other.settings)


def _effect(gain: float, added_ms: float | None) -> str:
    if round(gain, 3) == 0:
        quality = "loses nothing"
    else:
        quality = f"raises the score by {gain:.3f}" if gain > 0 else f"lowers the score by only {-gain:.3f}"
    if not added_ms:
        return f"It {quality}."
    return (
        f"It saves {ms(-added_ms)} ms and {quality}." if added_ms < 0 else f"It {quality}, for {ms(added_ms)} ms more."
    )


def _doubt(gain: Gain) -> Iterator[str]:
    if gain.high is not None and gain.high >= WORTHWHILE:
        yield f"The models could still be worth up to {gain.high:.3f}, so judge more queries first if you can."


def _harm(main: Trials) -> Iterator[str]:
    if not (plain := next((curve for curve in depth_curves(main) if curve.ranker == PLAIN), None)):
        return
    first = plain.points[0]
    last = plain.points[-1]
    gain = paired(last.ndcg, main.now)
    if gain.mean > -WORTHWHILE:
        return
    yield (
        f"Sorting by the model's score alone {'hurts' if gain.significant else 'seems to hurt'}. On {last.depth}"
        f" results it scores {last.ndcg.mean():.3f}: {change(gain)}."
    )
    if (trend := depth_gain(plain)) and trend.significant and trend.mean < 0:
        yield f"It hurts more the more it reads. From {first.depth} results to {last.depth} it goes {change(trend)}."
