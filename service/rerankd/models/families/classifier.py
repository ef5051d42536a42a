"""A sequence classifier with one output or two: the usual cross-encoder."""

import re
from collections.abc import Sequence

from rerankd.common.errors import ModelError
from rerankd.models.families.family import Asked, Family, LabelLogit
from rerankd.models.families.prompts import pair_encoder
from rerankd.models.files import ModelFiles
from rerankd.models.network import Output

_POSITIVE = re.compile(r"label_1|1|relevant|positive|pos|true|yes|match|entailment", re.IGNORECASE)


def classifier(source: ModelFiles, asked: Asked) -> Family:
    encoder, variant = pair_encoder(source, asked)
    return Family(encoder, Output.LOGITS, label_logit(source.name, source.facts["labels"]), variant)


def label_logit(name: str, labels: Sequence[str]) -> LabelLogit:
    if len(labels) == 1:
        return LabelLogit(0)
    positives = [number for number, label in enumerate(labels) if _POSITIVE.fullmatch(label)]
    if len(labels) != 2 or len(positives) != 1:
        raise ModelError(
            f"model {name} has no label that means relevance: a reranker has one output, or two with one named "
            f"like 'relevant' or 'LABEL_1', and this has {', '.join(labels[:10])}"
        )
    return LabelLogit(positives[0], 1 - positives[0])
