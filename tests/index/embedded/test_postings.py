import random
from collections import Counter

import bm25s
import pytest

from rerankd.index.embedded.postings import read_postings, write_postings
from rerankd.index.protocols import Passage
from rerankd.index.words import Words
from rerankd.ranking.fusion import ArmName


class Split:
    def of_passage(self, passage):
        return passage.text.split()


def texts(count):
    rng = random.Random(0)
    return [" ".join(f"é{int(rng.paretovariate(0.5))}" for _ in range(rng.randint(0, 30))) for _ in range(count)]


@pytest.mark.parametrize("block_postings", [1, 97, 1_000_000])
def test_the_merge_keeps_every_count_and_length(tmp_path, block_postings):
    rows = ["", *texts(150), "é1 " * 70_000, "", ""]
    passages = (Passage(str(row), 0, "", text, {}) for row, text in enumerate(rows))
    write_postings(tmp_path / "lexical", tmp_path, Split(), passages, block_postings)
    postings, counted = read_postings(tmp_path / "lexical"), [Counter(text.split()) for text in rows]
    assert postings.lengths.tolist() == [counts.total() for counts in counted]
    assert postings.blank.tolist() == [not text for text in rows]
    for term in {"absent"}.union(*counted):
        expected = [(row, counts[term]) for row, counts in enumerate(counted) if term in counts]
        assert list(zip(*postings.of(term), strict=True)) == expected


def test_a_large_vocabulary_comes_back_whole_even_where_its_terms_look_like_json(tmp_path):
    rng = random.Random(0)
    terms = [*{"".join(rng.choices('":1,\\{}é\x01', k=rng.randint(1, 8))): None for _ in range(12_000)}]
    write_postings(tmp_path / "lexical", tmp_path, Split(), (Passage(term, 0, "", term, {}) for term in terms))
    postings = read_postings(tmp_path / "lexical")
    assert list(postings.terms) == terms and len(terms) > 6000
    assert [postings.of(term)[0].item() for term in terms] == list(range(len(terms)))


@pytest.mark.parametrize("depth", [3, 2000])
def test_the_scores_are_those_of_bm25s(indexed, depth):
    ids = [f"d{number}" for number in range(2000)]
    index = indexed(dict(zip(ids, texts(2000), strict=True)), dense=False, chunking=False)
    spec = index.manifest.lexical
    words, reference = Words(spec), bm25s.BM25(k1=spec.k1, b=spec.b, method="lucene")
    reference.index(
        [words.of_passage(one) for one in index.store.fetch([(one, 0) for one in ids])], show_progress=False
    )
    for query in ("é1", "é2 é7 é2", "é40 é3 absent"):
        scores = dict(zip(ids, reference.get_scores(words.of_query(query)).tolist(), strict=True))
        best = sorted(filter(scores.get, ids), key=lambda one: -scores[one])[:depth]
        hits = index.arms[ArmName.LEXICAL].search(query, depth, ())
        assert hits.doc_ids == best
        assert list(hits.scores) == pytest.approx([scores[one] for one in best], abs=1e-6)
