"""The paired tests behind the verdict: which setting did best, and whether another depth would do better."""

from collections.abc import Sequence
from dataclasses import dataclass

from rerankd.offline.evaluation.replayer import Replayed, mean_cost_ms
from rerankd.offline.evaluation.statistics import Gain, best_of, paired
from rerankd.offline.headroom.rules import has_signals, rule_in_words, rule_name
from rerankd.offline.headroom.settings import Settings, settings_for
from rerankd.offline.headroom.trials import AS_SERVED, Trials
from rerankd.ranking.fusion import ArmName
from rerankd.ranking.ladder import Plan

# The least change in nDCG@10 that is worth acting on.
WORTHWHILE = 0.01


@dataclass(frozen=True, slots=True)
class Option:
    name: str
    description: str
    depth: int
    ndcg: float
    cost_ms: float | None
    gain: Gain
    # None for requests as they were served.
    strong_k: int | None
    # What makes a server do this.
    settings: Settings


@dataclass(frozen=True, slots=True)
class BestSetting:
    """`best` and `current` gain over a reply for which no model ran, and the others over `current`."""

    settings_tried: int
    best: Option
    # What a log served, or a sweep's own depths, as far as the report's depth.
    current: Option
    # With other models or another order. It is given only if it also beats `deeper`.
    better: Option | None
    # These two differ from `current` only in how many candidates the last model reads.
    deeper: Option | None
    shallower: Option | None
    # Of `current` over half its depth, if nothing deeper was scored.
    last_doubling: Gain | None


def is_real(gain: Gain | None) -> bool:
    return gain is not None and gain.significant and gain.mean >= WORTHWHILE


def choose(trials: Trials) -> BestSetting | None:
    if not (trials.curves and trials.scored_roles):
        return None
    current = _current(trials)
    plan = current.plan or trials.target
    alike = _other_depths(trials, plan)
    every = [*(point for curve in trials.curves for point in curve.points), *alike]
    points = list({(point.plan, point.ranker): point for point in every}.values())
    number, gain = best_of([point.ndcg for point in points], trials.free)
    best = points[number]

    above = [point for point in alike if _read(point) > _last_depth(plan)]
    below = [point for point in alike if _read(point) < _last_depth(plan)]
    half = next((point for point in reversed(below) if 2 * _read(point) <= _last_depth(plan)), None)
    deeper = _clearly_better(trials, above, current)
    better = _clearly_better(trials, points, current)
    if better is None and is_real(gain) and (current.ndcg - trials.free).mean() < WORTHWHILE:
        better = _option(trials, best, paired(best.ndcg, current.ndcg))
    return BestSetting(
        settings_tried=len(points),
        best=_option(trials, best, gain),
        current=_option(trials, current, paired(current.ndcg, trials.free)),
        better=None if better and deeper and better.ndcg < deeper.ndcg + WORTHWHILE else better,
        deeper=deeper,
        shallower=_shallower(trials, below, current),
        last_doubling=paired(current.ndcg, half.ndcg) if half and not above else None,
    )


def better_arm(main: Trials, arms: Sequence[Trials], choice: BestSetting | None) -> Option | None:
    """An arm that alone beats the fusion. If reranking helps, both sides get it, since it may close the gap."""
    fusion = main.free
    scores = {arm.name: arm.free for arm in arms}
    if arms and choice and is_real(choice.best.gain) and (current := _current(main)).plan:
        points = {arm.name: arm.replayer.replay(current.plan, arm.ranker) for arm in arms}
        if reranked := {name: point.ndcg for name, point in points.items() if point}:
            fusion = current.ndcg
            scores = reranked
    if not scores:
        return None
    number, gain = best_of(list(scores.values()), fusion)
    name = list(scores)[number]
    arm = name.removesuffix(" arm")
    matches = "words" if arm == ArmName.LEXICAL else "meaning"
    better = Option(name, matches, main.depth, float(scores[name].mean()), None, gain, None, {"arms": [arm]})
    return better if is_real(gain) else None


def _current(trials: Trials) -> Replayed:
    first = trials.curves[0]
    if first.method == AS_SERVED:
        return first.points[0]
    plan = Plan(*(min(depth, trials.depth) for depth in trials.target))
    own = trials.replayer.replay(plan, trials.ranker) if plan.depth else None
    return own or (trials.headline[1] if trials.headline else first.points[0])


def _other_depths(trials: Trials, plan: Plan) -> list[Replayed]:
    """The plan, with its last model reading each number of candidates that the records cover."""
    if plan.strong_k:
        plans = [Plan(plan.cheap_k, depth) for depth in trials.depths if depth <= (plan.cheap_k or depth)]
    else:
        plans = [Plan(depth, 0) for depth in trials.depths]
    return [point for one in plans if (point := trials.replayer.replay(one, trials.ranker))]


def _last_depth(plan: Plan) -> int:
    return plan.strong_k or plan.cheap_k


def _read(point: Replayed) -> int:
    return _last_depth(point.plan) if point.plan else point.depth


def _clearly_better(trials: Trials, points: Sequence[Replayed], current: Replayed) -> Option | None:
    if not (points := [point for point in points if point.plan]):
        return None
    number, gain = best_of([point.ndcg for point in points], current.ndcg)
    return _option(trials, points[number], gain) if is_real(gain) else None


def _shallower(trials: Trials, points: Sequence[Replayed], current: Replayed) -> Option | None:
    """Failing to show a loss is not enough, since few queries never show one. The interval must rule it out."""
    options = [_option(trials, point, paired(point.ndcg, current.ndcg)) for point in points]
    safe = [one for one in options if one.gain.low is not None and one.gain.low > -WORTHWHILE]
    return next((one for one in safe if one.ndcg > max(other.ndcg for other in safe) - WORTHWHILE), None)


def _option(trials: Trials, point: Replayed, gain: Gain) -> Option:
    figures = point.depth, float(point.ndcg.mean()), mean_cost_ms(point), gain
    plan, ranker = point.plan, point.ranker
    if plan is None or ranker is None:
        return Option(AS_SERVED, "the settings that were served", *figures, None, {})
    method = "cascade" if all(plan) else "strong" if plan.strong_k else "cheap"
    models = [f"the {size} model on {depth}" for size, depth in zip(("small", "large"), plan, strict=True) if depth]
    description = f"{' and '.join(models)} results"
    if not has_signals(ranker):
        description += f", {rule_in_words(ranker)}"
    settings = settings_for(trials, plan, ranker)
    return Option(f"{method}, {rule_name(ranker)}", description, *figures, plan.strong_k, settings)
