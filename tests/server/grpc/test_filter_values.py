"""Fields and values that would mean something to SQL, a pattern or a template match themselves, and only themselves."""

from contextlib import closing

from rerankd.index.build.build import build_index
from rerankd.index.embedded.opening import open_index
from rerankd.index.manifest import Settings
from rerankd.inputs.corpus import Document
from rerankd.models import loading
from rerankd_client.v1 import search_pb2 as pb
from tests.conftest import _load_embedder

WORDS = [
    *("acme", "acme' OR '1'='1", 'acme" OR ""="', "'); DROP TABLE metadata_values; --", "acme\x00", "ACME"),
    *("%", "acm_", "*", ".*", "?", ":value", "$.tenant", "{0}", "%s", '["acme"]', "NULL", "\\"),
]


def test_a_filter_s_field_and_value_are_only_data(start_server, tmp_path):
    documents = [Document(str(n), "", "refund rules", {"tenant": word, word: "yes"}) for n, word in enumerate(WORDS)]
    build_index(documents, tmp_path / "index", Settings(), _load_embedder, loading.load_window, workers=1)
    with closing(open_index(tmp_path / "index", _load_embedder)) as index, closing(start_server(index=index)) as server:

        def found(*conditions):
            options = {"mode": pb.MODE_FIRST_STAGE, "top_n": 100}
            reply = server.stub.Search(
                pb.SearchRequest(query="refund", options=options, filter={"conditions": conditions})
            )
            assert not reply.report.degradations
            return [hit.id for hit in reply.hits]

        for number, word in enumerate(WORDS):
            value = {"string_value": word}
            for condition in (
                pb.Condition(field="tenant", equals=value),
                pb.Condition(field="tenant", range={"gte": value, "lte": value}),
                pb.Condition(field="tenant", any_of=[word]),
                pb.Condition(field=word, equals={"string_value": "yes"}),
            ):
                assert found(condition) == [str(number)], condition
        assert len(found()) == len(WORDS)
