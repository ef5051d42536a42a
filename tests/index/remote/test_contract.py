"""What every arm and store must do, run on each backend and on each mix of them."""

import math
from contextlib import closing

import pytest
from hypothesis import given, settings

from rerankd.config.settings import Config
from rerankd.index.embedded.segments import Segments
from rerankd.index.filters import AnyOf, Equals, Range
from rerankd.index.memory.entries import Vote
from rerankd.index.memory.folder import open_memory
from rerankd.index.memory.memory import MemoryArm
from rerankd.index.opening import open_first_stage
from rerankd.index.protocols import Place
from rerankd.inputs.corpus import Document
from rerankd.offline.learning.adapter import Adapter
from rerankd.offline.learning.catalogue import Catalogue
from rerankd.ranking.fusion import INDEX_ARMS, ArmName
from rerankd.ranking.ranker import LEARNED_SIGNALS
from tests.index import test_words
from tests.records.test_replay import replayed
from tests.support.filters import HELD, NESTED_FIELDS, SCALARS, nested, passes, random_filters
from tests.support.memories import remember, remember_clicks

FIELDS = ["f", 'g.h"] > 0 or filters["']
# The contract is the same for any embedder. This one's short window cuts a huge query, and its vectors have length 1.
OPTIONS = {"chunking": True, "chunk_tokens": 32, "embedding_model": "sentence-transformers/all-MiniLM-L6-v2"}
ODD_IDS = ["7:7", "a/b?c#d", 'quo"te\\', "日本", "i" * 2000, "it's\ta\r\n{key} 🙂", '"] or key != ["']
MANUAL = " ".join(f"Step {step} of the kettle manual is to wait." for step in range(30)) + " Descale it with vinegar."
DOCUMENTS = [
    *(
        Document(
            f"d{number}",
            "",
            f"pump {number}",
            {FIELDS[0]: value, FIELDS[1]: HELD[number * 7 % len(HELD)], **nested(number)},
        )
        for number, value in enumerate(HELD)
    ),
    *(Document(doc_id, "", f"pump odd {number}", {}) for number, doc_id in enumerate(ODD_IDS)),
    Document("manual", "Kettle", MANUAL, {"n": 1.0, "deep": {"list": [1, None]}}),
    Document("spout", "", "The kettle has a spout.", {}),
    Document("otter", "Sea otters", "They hold hands while they sleep.", {}),
    Document("tokyo", "", "東京は日本の首都です", {}),
    Document("blank", "", "", {}),
]
PUMPS = {document.id for document in DOCUMENTS if "pump" in document.text}


@pytest.fixture(scope="module", params=["embedded", "opensearch+milvus", "opensearch+embedded", "embedded+milvus"])
def chosen(request, tmp_path_factory):
    """The settings."""
    chosen = {"index": tmp_path_factory.mktemp("contract")} if "embedded" in request.param else {}
    if request.param != "embedded":
        chosen["index_alias"] = request.getfixturevalue("new_alias")()
    if "opensearch" in request.param:
        chosen["opensearch_urls"] = [request.getfixturevalue("opensearch_url")]
    if "milvus" in request.param:
        chosen["milvus_url"] = request.getfixturevalue("milvus").url
    return chosen


@pytest.fixture(scope="module")
def embedded(build, load_embedder, tmp_path_factory):
    chosen = {"index": tmp_path_factory.mktemp("embedded")}
    build(DOCUMENTS, chosen, **OPTIONS)
    with closing(open_first_stage(Config(**chosen), load_embedder)) as index:
        yield index


@pytest.fixture(scope="module")
def index(chosen, build, load_embedder):
    build(DOCUMENTS, chosen, **OPTIONS)
    with closing(open_first_stage(Config(**chosen), load_embedder)) as index:
        parts = index.fingerprint_parts()
        assert parts["lexical"].startswith("opensearch" if "opensearch_urls" in chosen else "bm25s")
        assert parts["dense"].startswith("milvus" if "milvus_url" in chosen else "faiss")
        yield index


@pytest.fixture(params=INDEX_ARMS)
def arm(request, index):
    return index.arms[request.param]


def test_the_best_match_is_first(arm):
    assert arm.search("sleeping otter", 5, ()).doc_ids[0] == "otter"
    assert arm.search("日本の首都", 5, ()).doc_ids[0] == "tokyo"


def test_a_document_comes_once_at_its_best_passage(arm, index):
    hits = arm.search("descale with vinegar", 1000, ())
    assert len(set(hits.doc_ids)) == len(hits.doc_ids) == len(hits.passages)
    [best] = index.store.fetch([(hits.doc_ids[0], hits.passages[0])])
    assert best.doc_id == "manual" and best.number > 0 and "vinegar" in best.text


def test_the_scores_are_those_of_the_embedded_arms(index, embedded):
    for name, arm in index.arms.items():
        hits, expected = (one.search("descale the kettle", 3, ()) for one in (arm, embedded.arms[name]))
        assert (hits.doc_ids, hits.passages) == (expected.doc_ids, expected.passages)
        assert list(hits.scores) == pytest.approx(list(expected.scores), rel=0.05)
        assert hits.scores[0] > hits.scores[1] > 0


def test_the_dense_arm_gives_back_the_vectors_that_it_scored(index):
    dense, [query] = index.arms[ArmName.DENSE], index.embedder.embed(["descale with vinegar"])
    hits = dense.search("descale with vinegar", 1000, ())
    keys = list(zip(hits.doc_ids, hits.passages, strict=True))[::-1]
    assert (dense.vectors(keys) @ query).tolist() == pytest.approx(hits.scores[::-1], abs=2e-3)


def test_the_memory_votes_only_for_documents_that_are_there_and_pass(index, tmp_path):
    useful = {"pump": dict.fromkeys(["deleted", *(document.id for document in DOCUMENTS)], 1.0)}
    memory = open_memory(remember(tmp_path, useful, index.embedder), lambda name: index.embedder)
    for where in ((), (Equals("f", "a"),), (Equals("n", 1),), (Range("f", gt=0), Equals("f", 2)), (AnyOf("f", ()),)):
        expected = {one.id for one in DOCUMENTS if passes(one, where)}
        assert set(MemoryArm(memory, index.store.passing).search("pump", 1000, where).doc_ids) == expected
    assert index.store.passing([], ()) == set()


def test_a_server_weighs_every_signal_and_its_log_replays(index, chosen, serve, tmp_path):
    memory = remember(tmp_path, {"kettle": {"deleted": 1.0, "tokyo": 1.0}}, index.embedder)
    server = serve({**chosen, "mode": "cascade", "memory": memory, "request_log": tmp_path / "log"})
    result = server.client.search("kettle", retrieve_k=4, explain=True)
    [record] = replayed(server, tmp_path / "log", [result])
    assert result.report.degradations == () and "tokyo" in {hit.id for hit in result.hits}
    for hit in result.hits:
        assert hit.contributions.keys() == {"logit", "lexical", "dense", "agreement", "memory"}
        kept = record.candidates[hit.index]
        assert (kept.lexical_score, kept.dense_score) == (hit.lexical_score, hit.dense_score)
    assert min(result.hits[0].lexical_score, result.hits[0].dense_score) > 0


def test_a_server_weighs_the_learned_signals_and_its_log_replays(index, chosen, serve, tmp_path):
    votes = [[Vote("tokyo", 1.0)], [Vote("otter", 1.0), Vote("deleted", 1.0)]]
    adapter = Adapter(index.embedder.embed(["kettle", "teapot"]), votes, Catalogue(index)).matrix()
    memory = remember_clicks(tmp_path, {"kettle": {"deleted": 9, "tokyo": 3}}, index.embedder, adapter=adapter)
    weights = dict.fromkeys(LEARNED_SIGNALS, 1.0)
    settings = {"first_stage_weights": weights, "strong_weights": weights, "memory": memory, "mode": "cascade"}
    settings["fields_signal"] = [{"field": "n", "linear": True, "weight": 0.5}]
    server = serve({**chosen, **settings, "request_log": tmp_path / "log"})
    results = [server.client.search(query, top_n=100, strong_k=100, explain=True) for query in ("kettle", "kettles")]
    replayed(server, tmp_path / "log", results)
    repeated, new = ({hit.id: hit.contributions for hit in result.hits} for result in results)
    assert min(repeated["tokyo"]["repeat"], repeated["tokyo"]["popularity"], new["tokyo"]["adapter"]) > 0
    assert (new["manual"]["fields"], repeated["manual"]["spelling"]) == (0.5, 1) and new["spout"]["adapter"] < 0


def test_depth_counts_documents_however_many_passages_one_has(arm):
    assert sorted(arm.search("kettle manual step", 2, ()).doc_ids) == ["manual", "spout"]
    assert [len(arm.search("pump", depth, ()).doc_ids) for depth in (0, 1, 7)] == [0, 1, 7]


def test_only_the_lexical_arm_needs_a_word_in_common(index):
    for query in ("zzyzx", "?!"):
        assert not index.arms[ArmName.LEXICAL].search(query, 10, ()).doc_ids
        found = index.arms[ArmName.DENSE].search(query, 10_000, ()).doc_ids
        assert sorted(found) == sorted(one.id for one in DOCUMENTS if one.title or one.text)


def test_a_query_is_text_and_not_syntax(index):
    lexical = index.arms[ArmName.LEXICAL]
    assert set(lexical.search('-pump AND NOT "spout* (words:[ \\', 1000, ()).doc_ids) == PUMPS | {"spout"}
    assert not lexical.search("*:*", 10, ()).doc_ids


def test_a_query_of_thousands_of_terms_is_answered(arm):
    assert "tokyo" in arm.search("日本の首都" + "".join(map(chr, range(0x5000, 0x5FF0))), 1000, ()).doc_ids


def test_an_arm_returns_exactly_the_documents_that_pass(arm):
    def check(where):
        expected = {one.id for one in DOCUMENTS if passes(one, where)} & PUMPS
        assert set(arm.search("pump", 1000, where).doc_ids) & PUMPS == expected

    for value in SCALARS:
        check((Equals("f", value),))
    check((Range("f", gt=0, lt=2),))  # [0, 2] has an element on each side, and none within
    check((Range("f", gt="x" * 200),))
    check((Range("f", gt=0, gte=-math.pi, lt=2**61, lte=1),))
    check((AnyOf("f", tuple(range(1, 10_001))),))
    check((Range("box.size", lt=2), Equals("deep.list", 1)))
    check((Range("boxes.inner.size", gt=0, lt=3),))
    property_test = given(random_filters([*FIELDS, *NESTED_FIELDS], [*ODD_IDS, "d1", "manual"]))(check)
    settings(max_examples=120, derandomize=True, deadline=None, database=None)(property_test)()


def test_the_store_gives_back_what_was_indexed(index):
    whole = [document for document in reversed(DOCUMENTS) if document.id != "manual"]
    fetched = index.store.fetch([(document.id, 0) for document in whole])
    assert [repr(Document(one.doc_id, one.title, one.text, one.metadata)) for one in fetched] == list(map(repr, whole))
    passages = index.store.passages_of("manual")
    assert [one.number for one in passages] == list(range(index.passage_count - len(whole)))
    assert " ".join(one.text for one in passages) == MANUAL


def test_the_store_knows_what_it_lacks(index):
    assert "otter" in index.store and "absent" not in index.store
    assert index.store.passages_of("absent") == index.store.fetch([]) == []
    for key in (("absent", 0), ("otter", 1)):
        if isinstance(index.store, Segments):
            with pytest.raises(KeyError):
                index.store.fetch([key])
        else:  # where it may have just been deleted
            assert [one.doc_id for one in index.store.fetch([key, ("otter", 0)])] == ["otter"]


def test_opensearch_has_the_same_terms_and_keeps_each_passage_s_place(lexical, build, opened):
    build([*test_words.DOCUMENTS, Document("page", "", "Cited.", {}, url="https://x.test/")], lexical)
    index = opened(lexical)
    test_words.check_exact_terms(index)
    assert index.store.fetch([("page", 0)])[0].place == Place(start=0, end=6, url="https://x.test/")


def test_an_arm_knows_a_document_s_other_passages(arm):
    hits = arm.search("descale the kettle with vinegar", 1000, ())
    others = hits.others("manual")
    best = hits.by_passage(1000)
    assert [number for doc_id, number in zip(best.doc_ids, best.passages, strict=True) if doc_id == "manual"] == others
    assert best.scores[0] == hits.scores[0] and best.scores == sorted(best.scores, reverse=True)
    assert others[0] == hits.passages[hits.doc_ids.index("manual")] and len(set(others)) == len(others) > 3
