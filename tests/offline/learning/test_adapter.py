from types import SimpleNamespace

import numpy as np
import pytest

from rerankd.index.memory.entries import Vote
from rerankd.index.vectors import for_similarity
from rerankd.offline.learning.adapter import Adapter


def planted(count):
    """Each query's useful document is the nearest to a rotation of it, which the embedder knows nothing of."""
    rng = np.random.default_rng(0)
    queries, documents = (for_similarity(rng.normal(size=(n, 8)).astype(np.float32), "cosine") for n in (count, 400))
    rotation = np.linalg.qr(rng.normal(size=(8, 8)))[0]
    answers = (queries @ rotation @ documents.T).argmax(axis=1)
    vectors = {str(number): vector for number, vector in enumerate(documents)}
    catalogue = SimpleNamespace(vectors=lambda ids: {one: vectors[one] for one in ids}, some_vectors=lambda n: vectors)
    return queries, documents, answers, Adapter(queries, [[Vote(str(one), 1.0)] for one in answers], catalogue)


def test_it_finds_documents_that_no_past_query_led_to():
    queries, documents, answers, adapter = planted(300)
    seen = np.arange(300) < 200
    new = ~seen & ~np.isin(answers, answers[seen])

    def in_top_10(vectors):
        return np.mean((np.argsort(-vectors[new] @ documents.T)[:, :10] == answers[new, None]).any(axis=1))

    assert in_top_10(queries) < 0.2 and in_top_10(queries + queries @ adapter.matrix(seen)) > 0.6


def test_a_query_s_shift_without_its_own_votes_is_that_of_a_fit_without_it():
    queries, _, _, adapter = planted(30)
    among = np.arange(30) < 20
    for row, shift in enumerate(adapter.shifts_without_own(among)):
        assert shift == pytest.approx(queries[row] @ adapter.matrix(among & (np.arange(30) != row)), abs=1e-4)
