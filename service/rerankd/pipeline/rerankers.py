"""Loads the rerankers that the settings name, and says when a model does not suit the text that it is given."""

import logging
from collections.abc import Iterable, Iterator, Sequence

from rerankd.config.scoring import ScoringSettings
from rerankd.index.analyser import analyser_spec
from rerankd.index.embedded.opening import Index
from rerankd.index.suitability import ADVICE, missing_prefixes
from rerankd.models.defaults import PRESETS
from rerankd.models.families.family import Asked
from rerankd.models.loading import load_reranker
from rerankd.models.reranker import Reranker
from rerankd.models.scripts import unread_script

log = logging.getLogger(__name__)

_LONG_WINDOW = 2048


def load_rerankers(config: ScoringSettings, *names: str) -> list[Reranker]:
    asked, engine = Asked(config.instruction, config.max_pair_tokens), (config.engine, config.device, config.precision)
    loaded = {name: load_reranker(name, *engine, asked) for name in dict.fromkeys(names)}
    for model in loaded.values():
        if model.encoder.max_tokens > _LONG_WINDOW and not config.max_pair_tokens:
            log.warning(
                "%s reads up to %d tokens, and one pair that long can take a whole budget; set max_pair_tokens",
                *(model.name, model.encoder.max_tokens),
            )
    return [loaded[name] for name in names]


def unread(models: Iterable[Reranker], texts: Sequence[str]) -> list[str]:
    """A warning for each model that cannot read one of the texts."""
    if all(text.isascii() for text in texts):
        return []
    scripts = {
        model.name: next(filter(None, (unread_script(text, model.scripts) for text in texts)), "") for model in models
    }
    return [f"{name} cannot read {script}; {ADVICE}" for name, script in scripts.items() if script]


def unsuited(models: Iterable[Reranker], index: Index) -> Iterator[str]:
    """Another language in Latin letters shows only in the index's `--language`."""
    language = analyser_spec(index.manifest.settings.language).language
    for name in {model.name for model in models} & set(PRESETS["english"][:2] + PRESETS["quality"][:2]):
        if language not in ("english", "none"):
            yield f"{name} is an English model, and the index is in {language.title()}; {ADVICE}"
    if index.manifest.dense:
        yield from missing_prefixes(index.manifest.dense)
