"""Synonyms, rules and `why`, on OpenSearch and Milvus."""

import json

import pytest

from rerankd.inputs.document import Document
from rerankd_client import Client

DOCUMENTS = [
    *(Document(f"sofa-{size}", "", f"A sofa{' that is long' * size}.", {"shop": "a"}) for size in range(5)),
    Document("couch", "", "Two leather couches.", {"shop": "a"}),
    Document("lamp", "", "A lamp.", {"shop": "a"}),
    Document("theirs", "", "Sofa, sofa, sofa.", {"shop": "b"}),
]


@pytest.mark.parametrize("backends", ["lexical", "both"])
def test_a_tenant_s_synonyms_pins_and_questions(request, backends, build, serve):
    settings = request.getfixturevalue(backends)
    build(DOCUMENTS, settings)
    settings |= {
        "synonyms": [["settee", "couch"]],
        "rules": [{"query": "sofas", "pin": ["theirs", "gone", "lamp"], "hide": "sofa-0"}],
        "api_keys": ["key " + json.dumps({"name": "a", "filter": {"shop": "a"}})],
        "arm_depth": 2,
    }
    with Client(serve(settings).address, api_key="key") as client:
        assert client.search("Settees", arms="lexical").hits[0].id == "couch"
        assert [hit.id for hit in client.search("sofa", arms="lexical").hits] == ["lamp", "sofa-1"]

        why = client.search("red sofa", why="sofa-4").why
        assert (why.cause, why.lexical_rank, why.missing_terms) == ("below-arm-depth", 5, ("red",))
        assert (why.dense_rank is not None) == (backends == "both")
        assert client.search("sofa", why="theirs").why.cause == client.search("sofa", why="gone").why.cause
        assert client.search("sofa", why="lamp", filter={"shop": "b"}).why.cause == "filtered"
        assert client.search("red sofa", why="lamp", arms="lexical").why.cause == "not-matched"
