"""The keys that a few documents have in the whole Search, for a request that picks them out by id to explain them.

Signals are scaled on the candidates, so a document that is the only one would get full marks for each.
"""

import math
from dataclasses import replace

from rerankd.index.filters import Ids
from rerankd.pipeline.outcome import Outcome
from rerankd.pipeline.request import Request
from rerankd.ranking.fusion import as_fused

# A longer list is a real restriction, such as what one user may see, and its own keys are the ones to explain.
_MAX_IDS = 10
_NOTE = (
    "the contributions are those of the same search without the filter on ids, but the ranks are among these ids "
    "alone; the option why gives a document's real ranks"
)
_NO_TIME = "the contributions are left out, since the search without the filter on ids could not be run in time"


def without_ids(request: Request) -> Request | None:
    """None unless its filter picks out a few documents."""
    where = tuple(one for one in request.where if not (isinstance(one, Ids) and len(one.values) <= _MAX_IDS))
    if len(where) == len(request.where):
        return None
    options = replace(request.options, explain=False, why=None, offset=0)
    return replace(request, query=request.typed_query, respelled=None, where=where, options=options)


def explained_by(outcome: Outcome, whole: Outcome | None) -> Outcome:
    if whole is None:
        return replace(outcome, contributions=[{} for _ in outcome.page], warnings=[*outcome.warnings, _NO_TIME])
    contributions = [_contributions(outcome.hit(one).id, whole) for one in outcome.page]
    return replace(outcome, contributions=contributions, warnings=[*outcome.warnings, _NOTE])


def _contributions(doc_id: str, whole: Outcome) -> dict[str, float]:
    """Keys of different tiers cannot be compared, so `tier` is what puts this one below the tiers above it."""
    ranking = replace(whole.scoring.ranking, ruled=None)
    order = ranking.order[: ranking.count]
    scores = ranking.scores(order)
    ids = whole.retrieved.ids
    if (place := next((place for place, one in enumerate(order) if ids[one] == doc_id), None)) is not None:
        [terms] = ranking.contributions([order[place]])
        most = scores[place]
    else:
        found = as_fused(doc_id, whole.retrieved.arms).scores
        scales = whole.retrieved.scales
        signals = {
            str(name): scales[name].of([found.get(name)]).item() for name in whole.retrieved.arms if name in scales
        }
        signals["rank"] = math.log(len(order) + 1)
        weights = ranking.ranker.first_stage.used()
        terms = {name: weights[name] * value for name, value in signals.items() if name in weights}
        most = min(scores, default=math.inf)
    shift = most - sum(terms.values())
    return terms | {"tier": shift} if shift < -1e-9 else terms
