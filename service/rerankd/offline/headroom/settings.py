"""The lines of a config that make a server do what a replay did."""

import json
from collections.abc import Mapping

from rerankd.offline.headroom.rules import shorthand
from rerankd.offline.headroom.trials import Trials
from rerankd.ranking.ladder import Plan
from rerankd.ranking.ranker import Ranker
from rerankd.ranking.target import RETRIEVE_K, SCORED_PASSAGES

Settings = Mapping[str, int | float | list[str]]


def settings_for(trials: Trials, plan: Plan, ranker: Ranker) -> Settings:
    """A key is left out only if its value is both the default and what the records had."""
    searches = trials.searches
    depth = trials.retrieve_k
    settings: dict[str, int | float] = {}
    if searches and depth != RETRIEVE_K:
        settings["retrieve_k"] = depth
    if plan.cheap_k != depth or plan.cheap_k != trials.target.cheap_k:
        settings["cheap_k"] = plan.cheap_k
    settings["strong_k"] = plan.strong_k
    prior_weight = shorthand(ranker)
    if prior_weight is not None and (searches or ranker != trials.recorded_ranker):
        settings["prior_weight"] = prior_weight
        # `prior_weight` alone would have the strong model read one passage of each document.
        if plan.strong_k and trials.read_further:
            settings["scored_passages"] = SCORED_PASSAGES
    return settings


def in_words(settings: Settings) -> str:
    *others, last = (f"`{key} = {json.dumps(value)}`" for key, value in settings.items())
    return f"Set {', '.join(others)} and {last}." if others else f"Set {last}."
