"""An index that the user already has."""

import pytest

from rerankd.common.errors import BadIndexError, InputError
from rerankd.index.filters import AnyOf, Either, Equals, Not, Range
from rerankd.index.protocols import Passage
from rerankd.inputs.corpus import Document
from rerankd.models import defaults
from tests.support.memories import remember

ARTICLES = {
    "a/1": {"name": "Pump", "body": {"parts": ["Prime it.", "Start it."]}, "team": "Red Team", "year": 2020},
    "2": {"name": "Valve", "body.parts": "It feeds the pump.", "team": "1", "year": [2019, 2024], "live": True},
    "3": {"body": [{"parts": "A pump."}, {"parts": "No title."}], "day": "2024-01-31", "price": 9, "notes": "x"},
}


@pytest.fixture(scope="module")
def existing(opensearch, opensearch_url, new_alias):
    name = f"{new_alias()}-articles"
    opensearch.indices.create(index=name, body={"mappings": {"properties": {"notes": {"type": "text"}}}})
    for doc_id, article in ARTICLES.items():
        opensearch.index(index=name, id=doc_id, body=article, refresh=True)
    return {
        "opensearch_urls": [opensearch_url],
        "opensearch_existing_index": name,
        "opensearch_title_field": "name",
        "opensearch_text_fields": ["body.parts"],
        "opensearch_metadata_fields": ["team", "year", "live", "day", "notes"],
    }


def test_it_is_served_by_its_own_fields(existing, serve, opened):
    result = serve({**existing, "reload_interval_s": 0.01}).client.search("prime -pump", mode="cascade")
    assert result.hits[0].id == "a/1" and len(result.hits) == result.report.strong_count == 3
    index = opened(existing)
    assert index.store.fetch([("3", 0), ("deleted", 0), ("a/1", 0)]) == [
        Passage("3", 0, "", "A pump.\nNo title.", {"day": "2024-01-31", "notes": "x"}),
        Passage("a/1", 0, "Pump", "Prime it.\nStart it.", {"team": "Red Team", "year": 2020}),
    ]
    assert index.arms["lexical"].search("valve " + "".join(map(chr, range(0x5000, 0x5FF0))), 5, ()).doc_ids == ["2"]


def test_it_takes_synonyms_and_rules_and_says_why(existing, serve):
    rules = [{"query": "zorb", "pin": ["deleted", "2"]}]
    client = serve({**existing, "synonyms": [["zorb", "prime"]], "rules": rules}).client
    assert [hit.id for hit in client.search("zorb").hits] == ["2", "a/1"]
    why = client.search("zorb", why="3").why
    assert (why.cause, why.missing_terms) == ("not-matched", ("zorb",)) and "as typed" in why.sentence
    assert client.search("zorb", why="2", filter={"year": 2020}).why.conditions == ("year = 2020",)


def test_it_has_scores_and_a_memory_but_no_vectors(existing, serve, load_embedder, tmp_path):
    memory = remember(tmp_path, {"prime": {"deleted": 1.0, "3": 1.0}}, load_embedder(defaults.EMBEDDING_MODEL))
    result = serve({**existing, "mode": "cascade", "memory": memory}).client.search("prime", explain=True)
    assert {hit.id: (bool(hit.lexical_score), hit.memory_rank) for hit in result.hits} == {
        "a/1": (True, None),
        "3": (False, 1),
    }
    assert result.hits[0].contributions.keys() == {"logit", "lexical", "memory"} and not result.report.degradations


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        (Equals("team", "Red Team"), {"a/1"}),
        (Equals("team", "red"), set()),
        (Equals("team", 1), set()),
        (AnyOf("year", ("2020", 2024.0, 2020.5)), {"2"}),
        (AnyOf("year", ()), set()),
        (Equals("live", True), {"2"}),
        (Equals("live", "true"), set()),
        (Range("year", gt=2019, lt=2024), {"a/1"}),
        (Range("year", gt=2020, gte=0), {"2"}),
        (Range("year", gte="0"), set()),
        (Range("day", gte="2024-01-01"), {"3"}),
        (Equals("price", 9), set()),  # it is in the index, and not among the fields that are offered
    ],
)
def test_filters_keep_their_meaning(existing, opened, condition, expected):
    assert set(opened(existing).arms["lexical"].search("pump", 10, (condition,)).doc_ids) == expected
    assert opened(existing).store.passing([*ARTICLES, "deleted"], (condition,)) == expected


@pytest.mark.parametrize("condition", [Equals("notes", "x"), Range("day", gte="last week")])
def test_a_filter_that_the_mapping_cannot_test_is_refused(existing, opened, condition):
    with pytest.raises(InputError, match="filter"):
        opened(existing).arms["lexical"].search("pump", 10, (condition,))


def test_a_wrong_field_is_named_and_the_index_is_never_written(existing, opened, build):
    with pytest.raises(BadIndexError, match=r"no field 'text'; it has body, body\.parts"):
        opened(existing | {"opensearch_text_fields": ["text"]})
    with pytest.raises(InputError, match="only read"):
        build([Document("a", "", "pump", {})], existing)


def test_a_field_with_no_text_to_read_is_refused(existing, opened, opensearch, new_alias):
    with pytest.raises(BadIndexError, match=r"'name\.keyword' .* is not in _source"):
        opened(existing | {"opensearch_text_fields": ["name.keyword"]})
    name, parts = new_alias(), {"type": "nested", "properties": {"text": {"type": "text"}}}
    opensearch.indices.create(index=name, body={"mappings": {"properties": {"parts": parts}}})
    settings = {"opensearch_existing_index": name, "opensearch_text_fields": ["parts.text"]}
    with pytest.raises(BadIndexError, match=r"'body' .* is an object"):
        opened(existing | {"opensearch_text_fields": ["body"]})
    with pytest.raises(BadIndexError, match="nested"):
        opened({"opensearch_urls": existing["opensearch_urls"], **settings})


def test_an_id_that_two_indexes_share_never_gives_the_other_s_text(opensearch, opensearch_url, new_alias, serve):
    prefix = new_alias()
    for tenant, doc_id in ("a1", "b1", "a2"):
        body = {"text": f"pump of {tenant}", "tenant": tenant}
        opensearch.index(index=f"{prefix}_{tenant}", id=doc_id, body=body, refresh=True)
    fields = {"opensearch_text_fields": ["text"], "opensearch_metadata_fields": ["tenant"]}
    server = serve({"opensearch_urls": [opensearch_url], "opensearch_existing_index": f"{prefix}_*", **fields})
    result = server.client.search("pump", filter={"tenant": "a"})
    assert sorted((hit.id, hit.text) for hit in result.hits) == [("1", "pump of a"), ("2", "pump of a")]
    result = server.client.search("pump")
    assert ([hit.id for hit in result.hits], result.report.degradations) == (["2"], ("lexical-arm-failed",))


def test_a_negation_of_a_field_that_filters_cannot_see_is_refused(existing, opened):
    with pytest.raises(InputError, match=r"'price'.*opensearch_metadata_fields"):
        opened(existing).arms["lexical"].search("pump", 10, (Either(((Not((Equals("price", 9),)),),)),))
