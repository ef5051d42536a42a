"""The built TypeScript client, run by Node.js against real servers."""

import json
import math
import subprocess
from pathlib import Path

import pytest
from grpc import StatusCode

from rerankd.pipeline.runtime import Runtime
from rerankd.records.reading import feedback_files, read_feedback, read_records
from tests.client.manual import example
from tests.client.scripted import KEY
from tests.support.waiting import PATIENCE_S

PACKAGE = Path(__file__).parents[2] / "clients/typescript"
PRELUDE = """
import { readFileSync as read } from "node:fs";
import { Client, status } from "rerankd-client";
const given = JSON.parse(process.argv[1]);
const code = (call) => call.then(() => "OK", (error) => status[error.code]);
"""

FOR_FEEDBACK = """
import { Action } from "rerankd-client";
const client = new Client(given.at), query = "refund", documents = [{ id: "refunds", text: "Refunds" }];
"""

pytestmark = pytest.mark.skipif(not (PACKAGE / "dist").exists(), reason="it is not built; run `make typescript`")


def node(script, **given):
    command = ["node", "--input-type=module", "-e", script, json.dumps(given, default=str)]
    done = subprocess.run(command, cwd=PACKAGE, capture_output=True, text=True, timeout=PATIENCE_S)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_it_can_ask_why(sample_server):
    script = """
    const reply = await new Client(given.at).search({ query: "refund", options: { why: "absent", topN: 1 } });
    console.log(reply.why.cause, reply.hits[0].pinned);
    """
    assert node(PRELUDE + script, at=sample_server.address) == "WHY_CAUSE_NOT_FOUND false\n"


def test_the_manuals_example_gets_what_python_gets(sample_server):
    printed = node(example("ts", "client.search").replace("127.0.0.1:50051", sample_server.address))
    hits = sample_server.client.search("how do I get a refund", filter={"category": "billing"}, top_n=3).hits
    assert len(hits) == 3
    assert printed.splitlines() == [*(f"{hit.id} STAGE_STRONG billing" for hit in hits), "[ 1, 0 ]"]


def test_boosts_metadata_scores_and_contributions(sample_server):
    script = """
    const client = new Client(given.target);
    const updated = new Date(Date.now() - 60 * 86_400_000).toISOString();
    const documents = [
      { id: "plain", text: "Refunds", score: 0 },
      { id: "boosted", text: "Refunds", score: 7, metadata: { plan: ["pro"], public: false, views: 99, updated } },
    ];
    const boosts = [
      { field: "plan", weight: 2, equals: "pro" },
      { field: "public", weight: -1, equals: false },
      { field: "views", weight: 0.5, log: true },
      { field: "views", weight: 0.01, linear: true },
      { field: "updated", weight: 4, halfLife: { seconds: 30 * 86_400 } },
    ];
    const { hits } = await client.rerank({ query: "refund", documents, options: { boosts, explain: true } });
    console.log(JSON.stringify(hits[0]));
    client.close();
    """
    hit = json.loads(node(PRELUDE + script, target=sample_server.address))
    assert (hit["id"], hit["metadata"]["plan"]) == ("boosted", ["pro"])
    assert hit["contributions"].pop("given_score") > 0
    added = {"boost:plan": 2, "boost:public": -1, "boost:views": 0.5 * math.log(100) + 0.99, "boost:updated": 1}
    assert hit["contributions"] == pytest.approx({"logit": hit["strongLogit"], **added}, abs=0.01)


def test_suggest(service):
    script = """
    const client = new Client(given.target);
    console.log((await client.suggest({ query: "q", count: 2, sessionId: "s" })).ids.join());
    client.close();
    """
    service.reply = {"ids": ["a", "b"]}
    assert node(PRELUDE + script, target=service.target) == "a,b\n"
    assert (service.requests[0].count, service.requests[0].session_id) == (2, "s")


def test_mutual_tls_and_a_key(secured, certificates, strangers):
    script = """
    const [ca, cert, key, otherCa] = given.files.map((file) => read(file));
    const tls = { ca, cert, key, serverName: "localhost" }, apiKey = given.key;
    for (const wrong of [{}, { apiKey: "other" }, { tls: { ...tls, ca: otherCa } }, { tls: { ca } }]) {
      const client = new Client(given.target, { tls, apiKey, retryMs: 0, ...wrong });
      console.log(await code(client.info()));
      client.close();
    }
    """
    files = [certificates.ca, certificates.client_cert, certificates.client_key, strangers.ca]
    printed = node(PRELUDE + script, target=secured.address, files=files, key=f"{KEY}\n")
    assert printed.split() == ["OK", "UNAUTHENTICATED", "UNAVAILABLE", "UNAVAILABLE"]


def test_retries_the_deadline_and_the_trace(service):
    script = """
    const client = new Client(given.target, { timeoutMs: 600_000, retryMs: 60_000 });
    console.log(await code(client.search({ query: "q", options: { strongK: 0 } }, { traceparent: "00-a-b-01" })));
    client.close();
    """
    service.failure, service.failures_left = (StatusCode.UNAVAILABLE, "loading"), 3
    assert (node(PRELUDE + script, target=service.target), len(service.requests)) == ("OK\n", 4)
    assert service.time_remaining_s == pytest.approx(600, abs=60)
    assert service.headers["traceparent"] == "00-a-b-01"
    assert [field.name for field, _ in service.requests[0].options.ListFields()] == ["strong_k"]
    service.failure, service.failures_left = (StatusCode.RESOURCE_EXHAUSTED, "full"), 3
    assert (node(PRELUDE + script, target=service.target), len(service.requests)) == ("RESOURCE_EXHAUSTED\n", 5)


def test_the_lock_file_names_no_registry():
    packages = json.loads((PACKAGE / "package-lock.json").read_text())["packages"]
    assert [name for name, package in packages.items() if "resolved" in package] == []


def test_feedback_reaches_the_log(start_server, tmp_path):
    server = start_server(index=None, request_log=tmp_path)
    printed = node(
        example("ts", "client.feedback").join([PRELUDE + FOR_FEEDBACK, "client.close();"]), at=server.address
    )
    server.close()
    [record], [call] = read_records(tmp_path), read_feedback(*feedback_files(tmp_path))
    assert (printed, record.session_id, call.request_id) == ("", "visitor-41", record.request_id)
    assert [(event.id, event.action) for event in call.events] == [("refunds", "click")]


def test_a_field_that_would_be_dropped_is_refused(service):
    script = """
    const client = new Client(given.target);
    for (const wrong of [{ filter: { tenant: "acme" } }, { options: { top_n: 1 } }, { options: { budget: 200 } }]) {
      console.log(await client.search({ query: "q", ...wrong }).catch((error) => error.message));
    }
    console.log(await client.upsert({ documents: [{ id: "a", metaData: {} }] }).catch((error) => error.message));
    client.close();
    """
    assert node(PRELUDE + script, target=service.target).splitlines() == [
        "request.filter has no field tenant",
        "request.options has no field top_n",
        "request.options.budget must be an object",
        "request.documents.0 has no field metaData",
    ]
    assert not service.requests


def test_markdown_is_upserted_by_its_sections(start_server, tmp_path):
    server = start_server(
        open_runtime=lambda config: Runtime.open(config.model_copy(update={"index": tmp_path})), writable=True
    )
    script = """
    import { TextFormat } from "rerankd-client";
    const client = new Client(given.target), documents = [{ id: "tea", text: given.text }];
    await client.upsert({ documents, format: TextFormat.MARKDOWN });
    client.close();
    """
    node(PRELUDE + script, target=server.address, text="# Tea\n\n## Steeping\n\nThree minutes.")
    [hit] = server.client.search("minutes").hits
    assert (hit.title, hit.citation.anchor) == ("Tea", "steeping")
