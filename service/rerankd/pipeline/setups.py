"""A config with the memory that it names: loading one, and checking it against an index."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from rerankd.config.loading import load_candidate
from rerankd.config.ranking import RankingSettings
from rerankd.config.settings import Config
from rerankd.index.embedded.opening import Index
from rerankd.index.memory.folder import open_memory
from rerankd.index.memory.memory import Memory
from rerankd.index.protocols import Embedder
from rerankd.models.parity import PROBE_PAIRS
from rerankd.pipeline.embedders import embedder_loader
from rerankd.pipeline.first_stage import arm_weights
from rerankd.pipeline.rulebook import rulebook_of, synonyms_of
from rerankd.pipeline.sources import arms_of, language_of
from rerankd.ranking.experiment import Experiment
from rerankd.ranking.target import Options, resolve


class RankingSetup(NamedTuple):
    config: Config
    memory: Memory | None = None


def load_setups(config: Config, index: Index | None, loaded: Sequence[RankingSetup] = ()) -> list[RankingSetup]:
    """The control's and, in an experiment, the candidate's. A memory or a model that is already open is shared."""
    setups: list[RankingSetup] = []
    for one in filter(None, (config, load_candidate(config))):
        memories = {known.config.memory: known.memory for known in (*loaded, *setups) if known.memory}
        embedders = [owner.embedder for owner in (index, *memories.values()) if owner]
        setups.append(RankingSetup(one, memories.get(one.memory) or load_memory(one, *embedders)))
        # Made now, or the first request would hold up the event loop to make them.
        synonyms_of(one.synonyms, language_of(index))
        rulebook_of(one.rules, language_of(index))
    return setups


def load_memory(config: Config, *loaded: Embedder | None) -> Memory | None:
    """The configured memory, warm. It shares one of the `loaded` models if that is the one that it names."""
    if config.memory is None:
        return None
    memory = open_memory(config.memory, embedder_loader(config, loaded))
    memory.suggest(PROBE_PAIRS[0][0], "", 1)
    return memory


def check_arms(setups: Sequence[RankingSetup], index: Index | None) -> None:
    for config, memory in setups:
        if index:
            arm_weights(arms_of(index, memory), resolve(Options(), config.options, config.plans), config)


def other_model(memory: Memory | None, index: Index | None) -> str | None:
    """Says so, if the memory and the index embed a query with different models."""
    dense = index.manifest.dense if index else None
    if memory is None or dense is None or dense.weights_digest == memory.spec.weights_digest:
        return None
    return (
        f"memory {memory.folder} was made with another embedding model, {memory.spec.model}, and the index has "
        f"{dense.model}; run `rerankd learn` on this index"
    )


def experiment_of(setups: Sequence[RankingSetup]) -> Experiment:
    """Its id leaves out paths and defaults, which may differ between replicas and between releases.

    It leaves out what a memory holds too, since `learn` refreshes that every night.
    """
    keys = RankingSettings.model_fields.keys() - {"memory"}
    share = setups[0].config.experiment_share
    sides = [
        (config.model_dump_json(include=keys, exclude_defaults=True), memory is not None) for config, memory in setups
    ]
    return Experiment(hashlib.sha256(repr((sides, share)).encode()).hexdigest()[:12], share)
