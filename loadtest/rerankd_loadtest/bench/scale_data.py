"""A generated collection of any size: Zipf text, and vectors clustered round the embeddings of topics.

The clusters are centred on the real model's vectors, so that a server can be asked in words and land among them.
"""

from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from rerankd.index.protocols import Embedder
from rerankd.index.vectors import for_similarity

CORPUS_FILE, VECTORS_FILE, QUERIES_FILE = "corpus.jsonl", "vectors.npy", "queries.txt"

_VOCABULARY_WORDS = 500_000
_PASSAGE_WORDS = (40, 120)
_TOPICS = 1_000
_TOPIC_WORDS = 4
_EXTRA_QUERY_WORDS = 2
_QUERIES = 300
# As long as the centre itself, so two passages of one topic have a cosine of about a half.
_NOISE_LENGTH = 1.0
_BATCH_PASSAGES = 10_000


def generate(folder: Path, size: int, embedder: Embedder) -> None:
    """Every size has the same topics and queries."""
    rng, words = np.random.default_rng(0), _words(embedder)
    shares = np.cumsum(1 / np.arange(1, len(words) + 1))
    shares /= shares[-1]

    def texts(lengths: NDArray[np.int64]) -> list[str]:
        drawn = words[np.searchsorted(shares, rng.random(lengths.sum()))]
        return [" ".join(part.tolist()) for part in np.split(drawn, lengths.cumsum()[:-1])]

    topics = texts(np.full(_TOPICS, _TOPIC_WORDS))
    centres = for_similarity(embedder.embed(topics), "cosine")
    extras = texts(np.full(_QUERIES, _EXTRA_QUERY_WORDS))
    folder.mkdir(parents=True, exist_ok=True)
    vectors = np.lib.format.open_memmap(folder / VECTORS_FILE, "w+", np.float32, (size, embedder.dimension))
    with (folder / CORPUS_FILE).open("wb") as corpus:
        for start in range(0, size, _BATCH_PASSAGES):
            chosen = rng.integers(_TOPICS, size=min(_BATCH_PASSAGES, size - start))
            noise = for_similarity(rng.standard_normal((len(chosen), embedder.dimension), np.float32), "cosine")
            vectors[start : start + len(chosen)] = for_similarity(centres[chosen] + _NOISE_LENGTH * noise, "cosine")
            bodies = texts(rng.integers(*_PASSAGE_WORDS, size=len(chosen)))
            for number, (topic, text) in enumerate(zip(chosen.tolist(), bodies, strict=True), start):
                row = {"id": str(number), "title": topics[topic], "text": text, "topic": topic}
                corpus.write(msgspec.json.encode(row) + b"\n")
    vectors.flush()
    # Written last, so it marks the collection as whole.
    queries = [f"{topic} {extra}\n" for topic, extra in zip(topics, extras, strict=False)]
    (folder / QUERIES_FILE).write_text("".join(queries))


def _words(embedder: Embedder) -> NDArray[np.object_]:
    """Commonest first: the model's own whole words, then a long tail of made-up ones."""
    ids = embedder.tokenizer.get_vocab()
    real = [word for word in sorted(ids, key=ids.get) if word.isascii() and word.isalpha() and len(word) > 1]
    return np.array(real + [f"{real[n % len(real)]}{n}" for n in range(len(real), _VOCABULARY_WORDS)], object)
