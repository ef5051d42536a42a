"""Says when an embedding model does not suit a corpus, or is not being used as it was trained."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from rerankd.index.manifest import DenseSpec
from rerankd.index.protocols import Embedder
from rerankd.models.embedder import SentenceEmbedder
from rerankd.models.scripts import unread_script

ADVICE = "use --models multilingual, or models for that language"
_E5 = re.compile(r"(^|[/_-])e5-(small|base|large)(?!.*instruct)", re.IGNORECASE)
_SAMPLE, _MIN_SHARE = 200, 0.2


def missing_prefixes(dense: DenseSpec) -> Iterator[str]:
    if _E5.search(dense.model) and not (dense.query_prefix and dense.passage_prefix):
        yield f"{dense.model} needs prefixes; index with --query-prefix 'query: ' --passage-prefix 'passage: '"


def unread_passages(embedder: Embedder, texts: Iterable[str]) -> Iterator[str]:
    if isinstance(embedder, SentenceEmbedder):
        scripts = [unread_script(text, embedder.scripts) for text in islice(texts, _SAMPLE)]
        if (unread := Counter(filter(None, scripts))).total() > _MIN_SHARE * len(scripts):
            yield f"{embedder.name} cannot read {unread.most_common(1)[0][0]}; {ADVICE}"
