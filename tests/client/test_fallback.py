from itertools import pairwise

import pytest
from grpc import StatusCode

from rerankd_client import Degradation, Document, RerankdError, Stage
from tests.client.scripted import refusing_target

DOCUMENTS = [Document(f"d{number}", f"text {number}", "title", metadata={"n": number}) for number in range(12)]


@pytest.mark.parametrize("options", [{}, {"top_n": 3}, {"top_n": 99, "retrieve_k": 5}, {"top_n": 0}, {"offset": 10}])
def test_a_fallback_has_the_hits_that_a_server_gives_without_its_models(connect, sample_server, options):
    served = connect(sample_server.address).rerank("q", DOCUMENTS, mode="first-stage", fallback=True, **options)
    with refusing_target() as target:
        # An iterator, which can be read only once.
        result = connect(target, retry_s=0).rerank("q", iter(DOCUMENTS), fallback=True, **options)

    def seen(result):
        return [
            (hit.id, hit.index, hit.text, hit.title, hit.metadata, hit.first_stage_rank, hit.stage)
            for hit in result.hits
        ]

    assert seen(result) == seen(served)
    assert result.report.retrieved_count == served.report.retrieved_count
    assert all(one.score > after.score for one, after in pairwise(result.hits))
    assert (served.error, served.report.degradations) == (None, ())
    assert (result.error.code, result.report.degradations) == (StatusCode.UNAVAILABLE, (Degradation.CLIENT_FALLBACK,))


def test_a_hung_server_falls_back_at_the_deadline_and_applies_no_threshold(connect, service):
    service.stall = True
    result = connect(service.target, timeout_s=0.05).rerank("q", ["a"], fallback=True, min_relevance=0.5)
    assert result.error.code == StatusCode.DEADLINE_EXCEEDED
    assert result.report.degradations == ("client-fallback", "threshold-not-applied")
    assert [(hit.stage, hit.relevance) for hit in result.hits] == [(Stage.FIRST_STAGE, None)]


@pytest.mark.parametrize("code", ["RESOURCE_EXHAUSTED", "INTERNAL"])
def test_an_outage_falls_back_only_when_asked(client, service, code):
    service.failure = (StatusCode[code], "why")
    assert str(client.rerank("q", ["a"], fallback=True).error) == f"{code}: why"
    with pytest.raises(RerankdError, match=code):
        client.rerank("q", ["a"])


@pytest.mark.parametrize("code", ["INVALID_ARGUMENT", "UNAUTHENTICATED", "UNIMPLEMENTED"])
def test_the_callers_own_mistake_is_never_hidden(client, service, code):
    service.failure = (StatusCode[code], "why")
    with pytest.raises(RerankdError, match=code):
        client.rerank("q", ["a"], fallback=True)


@pytest.mark.parametrize("code", ["RESOURCE_EXHAUSTED", "DEADLINE_EXCEEDED", "UNIMPLEMENTED"])
def test_a_suggest_falls_back_to_no_ids_when_asked(client, service, code):
    service.failure = (StatusCode[code], "why")
    found = client.suggest("q", fallback=True)
    assert (found.ids, found.error.code.name) == ((), code)
    with pytest.raises(RerankdError, match=code):
        client.suggest("q")
    service.failure = (StatusCode.UNAUTHENTICATED, "why")
    with pytest.raises(RerankdError, match="UNAUTHENTICATED"):
        client.suggest("q", fallback=True)
