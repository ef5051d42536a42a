import random

import bm25s
import numpy as np
import pytest

from rerankd.index.embedded.postings import ARRAYS, PARAMS_FILE, VOCABULARY_FILE, write_postings


@pytest.mark.parametrize("block_postings", [1, 97, 1_000_000])
@pytest.mark.parametrize(("k1", "b"), [(1.5, 0.75), (0.9, 0.4)])
def test_the_arrays_are_those_of_bm25s_own_build(tmp_path, block_postings, k1, b):
    rng = random.Random(0)
    passages = [[f"é{int(rng.paretovariate(0.5))}" for _ in range(rng.randint(0, 30))] for _ in range(150)]
    passages = [[], *passages, ["é1"] * 70_000, [], []]
    write_postings(tmp_path / "lexical", tmp_path, iter(passages), k1, b, block_postings)
    ours = bm25s.BM25.load(tmp_path / "lexical", vocab_name=VOCABULARY_FILE, params_name=PARAMS_FILE, **ARRAYS)

    theirs = bm25s.BM25(k1=k1, b=b, method="lucene")
    term_ids = [[ours.vocab_dict[term] for term in terms] for terms in passages]
    theirs.index((term_ids, dict(ours.vocab_dict)), show_progress=False)
    assert set(ours.vocab_dict) == {""}.union(*passages)
    for name in ("data", "indices", "indptr", "num_docs"):
        np.testing.assert_array_equal(ours.scores[name], theirs.scores[name])
