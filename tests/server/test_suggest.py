"""Suggest: what a caller gets from the memory, what it must not get, and what happens when the memory is slow."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from grpc import StatusCode
from typer.testing import CliRunner

from rerankd.cli.main import app
from rerankd.index.memory.memory import Memory
from rerankd.index.scopes import Scope, scoped
from rerankd_client import Client, RerankdError, Suggestions
from tests.support.faults import SECRET, raise_secret
from tests.support.memories import remember_clicks, version_of
from tests.support.waiting import PATIENCE_S, wait_until
from tests.telemetry.test_metrics import Scrape

QUERY = "xbox wireless controller"
BILLING = Scope({"category": ("billing",)})
# From the most clicked.
PADS = {f"pad-{number}": 20 - number for number in range(12)}


@pytest.fixture(scope="module")
def invoice(sample_documents):
    return next(one.id for one in sample_documents.values() if one.metadata["category"] == "billing")


@pytest.fixture(scope="module")
def memory(tmp_path_factory, sample_index, invoice):
    # The tenant's users once clicked on a document that is now another's, and on one that has gone.
    clicks = {QUERY: PADS, scoped(BILLING.id, QUERY): {"change-password": 9, "gone": 5, invoice: 2}}
    return remember_clicks(tmp_path_factory.mktemp("memory"), clicks, sample_index.embedder)


def refusal(client, query=QUERY, **options):
    with pytest.raises(RerankdError) as caught:
        client.suggest(query, **options)
    return caught.value


def test_a_server_with_no_index_gives_the_most_useful_first_and_counts_the_calls(start_server, memory):
    server = start_server(index=None, memory=memory, http_port=0)
    found = server.client.suggest(QUERY, request_id="r")
    assert found == Suggestions(ids=tuple(PADS)[:10], request_id="r", memory_version=version_of(memory))
    assert server.client.suggest("wireless controllers for xbox", count=2).ids == ("pad-0", "pad-1")
    assert server.client.suggest("how long do lentils take to cook").ids == ()
    assert refusal(server.client, " ").code is StatusCode.INVALID_ARGUMENT

    metric = Scrape(server)
    assert (metric("suggest_calls_total", code="OK"), metric("suggest_calls_total", code="INVALID_ARGUMENT")) == (3, 1)
    assert (metric("suggested_ids_sum"), metric("suggest_duration_seconds_count")) == (12, 3)
    assert metric("requests_total") == 0

    command = ["suggest", QUERY, "--count", "2", "--target", server.address]
    assert CliRunner().invoke(app, command).stdout == "pad-0\npad-1\n"
    assert json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)["ids"] == ["pad-0", "pad-1"]


def test_with_no_memory_there_are_no_ids_and_no_error(sample_server):
    assert sample_server.client.suggest(QUERY, request_id="r") == Suggestions(request_id="r")
    printed = CliRunner().invoke(app, ["suggest", QUERY, "--target", sample_server.address])
    assert (printed.exit_code, printed.stdout) == (0, "") and "has no memory" in printed.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"query": "\n"}, "query is empty"),
        ({"query": "q" * 200_000}, "max_query_chars"),
        ({"count": -1}, "count must be from 0 to 1000, not -1"),
        ({"count": 1001}, "count must be from 0 to 1000, not 1001"),
        ({"budget_ms": 0}, "budget must be above 0"),
        ({"session_id": "s" * 257}, "session_id has 257 characters"),
        ({"collection": "shop"}, "shop"),
    ],
)
def test_bad_input_is_named_even_with_no_memory(sample_server, options, message):
    assert message in refusal(sample_server.client, **options).message


def test_a_session_gets_its_variant_and_one_that_ignores_the_memory_gives_nothing(start_server, memory, tmp_path):
    (candidate := tmp_path / "candidate.toml").write_text(f'prior_weight = 1\nmemory = "{memory}"')
    client = start_server(index=None, memory=memory, experiment_config=candidate).client
    answers = set()
    for session in map(str, range(12)):
        found = client.suggest(QUERY, count=1, session_id=session)
        assert found.variant == client.rerank(QUERY, [], session_id=session).report.variant
        answers.add((found.variant, found.ids))
    assert answers == {("control", ("pad-0",)), ("candidate", ())}


def test_a_tenant_gets_its_own_past_and_only_what_it_could_find_by_search(start_server, memory, invoice):
    keys = [f"key-{name} {json.dumps({'name': name, 'filter': {'category': name}})}" for name in ("billing", "account")]

    def ids(server, name, count=None):
        with Client(server.address, api_key=f"key-{name}") as client:
            return client.suggest(QUERY, count=count).ids

    indexed = start_server(memory=memory, api_keys=keys)
    assert ids(indexed, "billing") == ids(indexed, "billing", count=1) == (invoice,)
    assert ids(indexed, "account") == ()
    assert refusal(indexed.client).code is StatusCode.UNAUTHENTICATED
    assert ids(start_server(index=None, memory=memory, api_keys=keys), "billing") == (
        "change-password",
        "gone",
        invoice,
    )


def test_a_hung_memory_refuses_the_late_and_the_surplus_and_then_recovers(start_server, memory, monkeypatch):
    server = start_server(index=None, memory=memory, max_requests_in_flight=6)
    client, released = server.client, threading.Event()

    def hung(*arguments, suggest=Memory.suggest):
        released.wait(PATIENCE_S)
        return suggest(*arguments)

    monkeypatch.setattr(Memory, "suggest", hung)
    with ThreadPoolExecutor(6) as pool:
        try:
            late = refusal(client, budget_ms=100)
            assert late.code is StatusCode.DEADLINE_EXCEEDED and "memory arm did not answer" in late.message
            waiting = [pool.submit(client.suggest, QUERY, count=1) for _ in range(6)]
            wait_until(lambda: server.runtime.pipeline.first_stage.suggest_pace.pending == 6)
            surplus = refusal(client)
            assert surplus.code is StatusCode.RESOURCE_EXHAUSTED and "max_requests_in_flight" in surplus.message
        finally:
            released.set()
        assert {one.result().ids for one in waiting} == {("pad-0",)}

    monkeypatch.setattr(Memory, "suggest", raise_secret)
    failed = refusal(client)
    assert failed.code is StatusCode.UNAVAILABLE and SECRET not in failed.message
