import json
import re
import subprocess
import sys
from datetime import timedelta
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
from google.protobuf.json_format import MessageToDict
from rich.cells import cell_len
from typer.testing import CliRunner

from rerankd.cli.main import app
from rerankd.common.errors import InputError, RerankdError
from rerankd_client.v1 import search_pb2 as pb
from tests.client.scripted import refusing_target, scripted_service
from tests.support.memories import remember, remember_clicks


@pytest.fixture
def service():
    with scripted_service() as service:
        yield service


def run(service, *flags, query="refund", colour=False):
    env = {"COLUMNS": "80", "TERM": "xterm", "FORCE_COLOR": None, "TTY_COMPATIBLE": str(int(colour))}
    arguments = ["search", query, "--target", service.target, *flags]
    result = CliRunner().invoke(app, arguments, env=env, color=colour, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def received(service):
    return MessageToDict(service.requests[-1], preserving_proto_field_name=True)


def test_every_option_has_a_flag(service):
    flags = """--retrieve-k 50 --cheap-k 40 --strong-k 0 --top-n 5 --budget-ms 250 --prior-weight 0.5 --mode Cheap-Only
        --arms Dense,lexical,memory --min-relevance 0.2 --max-context-tokens 900 --bypass-cache --request-id r
        --boost plan=pro:2 --explain --session-id s --scored-passages 2 --returned-passages 3 --neighbours 1
        --offset 10 --collapse sku --read-field brand --read-field colour --no-respell --why d"""
    service.reply = {"why": pb.Why(id="d", cause=pb.WHY_CAUSE_NOT_FOUND)}
    run(service, *flags.split(), "--timeout-s", "900")
    options = received(service)["options"]
    assert options == {
        "retrieve_k": 50,
        "cheap_k": 40,
        "strong_k": 0,
        "top_n": 5,
        "budget": "0.250s",
        "prior_weight": 0.5,
        "mode": "MODE_CHEAP_ONLY",
        "arms": ["ARM_DENSE", "ARM_LEXICAL", "ARM_MEMORY"],
        "min_relevance": 0.2,
        "max_context_tokens": 900,
        "bypass_cache": True,
        "request_id": "r",
        "boosts": [{"field": "plan", "weight": 2, "equals": "pro"}],
        "explain": True,
        "session_id": "s",
        "scored_passages": 2,
        "returned_passages": 3,
        "neighbours": 1,
        "offset": 10,
        "collapse": "sku",
        "read_fields": ["brand", "colour"],
        "respell": False,
        "why": "d",
    }
    assert {*options, "max_document_tokens"} == set(pb.Options.DESCRIPTOR.fields_by_name)
    assert service.time_remaining_s == pytest.approx(900, abs=60)


def test_without_flags_the_server_decides(service):
    run(service)
    assert received(service) == {"query": "refund", "options": {}}


def test_the_default_deadline_never_shortens_the_budget(service):
    run(service, "--budget-ms", "120000")
    assert 120 < service.time_remaining_s < 200


@pytest.mark.parametrize(
    ("filters", "test"),
    [
        (["f=pro"], {"equals": "pro"}),
        ([" f == Pro plan "], {"equals": "Pro plan"}),
        (["f=a=b<c"], {"equals": "a=b<c"}),
        (["f=007"], {"equals": "007"}),
        (["f=12345678901234567890"], {"equals": "12345678901234567890"}),
        (['f="Paris, TX"'], {"equals": "Paris, TX"}),
        (["f=a, b"], {"any_of": ["a", "b"]}),
        (["f=2024"], {"any_of": ["2024", 2024]}),
        (["f=False"], {"any_of": ["False", False]}),
        (["f>=-1.5", "f<10"], {"range": {"gte": -1.5, "lt": 10}}),
        (['f>"2023"', "f<=2024-06-30"], {"range": {"gt": "2023", "lte": "2024-06-30"}}),
    ],
)
def test_filters(service, filters, test):
    run(service, "--filter=other=x", *(f"--filter={text}" for text in filters))
    assert received(service)["filter"]["conditions"] == [{"field": "other", "equals": "x"}, {"field": "f", **test}]


@pytest.mark.parametrize(
    ("text", "weight", "kinds"),
    [
        (" f = Pro plan : -1.5 ", -1.5, [{"equals": "Pro plan"}]),
        ("f=12:30:2", 2, [{"equals": "12:30"}]),
        ('f="Paris, TX":2', 2, [{"equals": "Paris, TX"}]),
        ("f=log(x):2", 2, [{"equals": "log(x)"}]),
        ("f=2024:2", 2, [{"equals": "2024"}, {"equals": 2024}]),
        ("f=true:2", 2, [{"equals": "true"}, {"equals": True}]),
        ("log(f):.3", 0.3, [{"log": True}]),
        ("linear(f):-0.5", -0.5, [{"linear": True}]),
        ("decay(f,30d):2", 2, [{"half_life": "2592000s"}]),
        ("decay( f, 1.5h ):1e-2", 0.01, [{"half_life": "5400s"}]),
    ],
)
def test_boosts(service, text, weight, kinds):
    run(service, "--boost=log(other):1", f"--boost={text}")
    assert received(service)["options"]["boosts"][1:] == [{"field": "f", "weight": weight, **kind} for kind in kinds]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        *(
            (f"--boost {text}", "must look like plan=pro:2")
            for text in ("f=a", "f=a:nan", "f:2", "f=:2", "f>1:2", "log():1", "decay(f):1", "decay(f,30):1")
        ),
        ("--boost decay(f,99999999999w):1", "must look like"),
        ("--boost f=a,b:1", "takes one value"),
        *((f"--filter {text}", "must look like") for text in ("plan", "plan=", "=pro", "plan!pro", "n=>1", "n<>1")),
        ("--filter f=a --filter f=b", "'f' twice"),
        ("--filter f>1 --filter f>2", "'f' twice"),
        ("--filter f>1 --filter f=2", "'f' twice"),
        ("--arms bm25", "lexical, dense, memory; got 'bm25'"),
        ("--top-n 99999999999", "top_n"),
        ("--budget-ms nan", "budget_ms"),
    ],
)
def test_bad_flags_are_named(service, flags, message):
    with pytest.raises(InputError, match=message):
        run(service, *flags.split())
    assert not service.requests


def test_a_negative_budget_is_the_servers_to_refuse(service):
    run(service, "--budget-ms", "-60000")
    assert received(service)["options"] == {"budget": "-60s"}


def test_the_table_shows_each_journey_and_what_ran(service):
    ranks = {"lexical_rank": 12, "dense_rank": 3, "first_stage_rank": 5, "cheap_rank": 2}
    times_ms = {"first_stage": 4.2, "cheap": 41, "strong": 150, "total": 196}
    service.reply = {
        "hits": [
            pb.Hit(id="refunds", title="Refunds", text="Ask\nus.", **ranks, cheap_logit=0, strong_logit=-10.256),
            pb.Hit(id="invoices", text="Sent monthly.", dense_rank=1000, first_stage_rank=1),
        ],
        "report": pb.Report(
            retrieved_count=100,
            cheap_count=100,
            strong_count=12,
            cached_count=3,
            target=pb.Plan(cheap_k=100, strong_k=30),
            budget=timedelta(milliseconds=200),
            timings={stage: timedelta(milliseconds=time) for stage, time in times_ms.items()},
            degradations=[pb.DEGRADATION_LOAD_SHED],
        ),
    }
    assert run(service).splitlines() == [
        "Query: refund",
        "",
        "                                    ----------- rank -----------  --- logit ----",
        "final  id                           lexical  dense  fused  cheap   cheap  strong",
        "    1  refunds                           12      3      5      2    0.00  -10.26",
        "       Refunds | Ask us.",
        "    2  invoices                           -   1000      1      -       -       -",
        "       Sent monthly.",
        "",
        "Ran: 100 retrieved, 100 cheap-scored, 12 of 30 strong-scored, 2 returned",
        "Time: 196 ms of a 200 ms budget (first stage 4.2, cheap 41, strong 150)",
        "Pairs: 3 from the cache",
        "Degraded: the server was busy, so it scored fewer candidates.",
    ]


def test_explanations_wrap_between_terms_and_a_memory_gets_a_column(service):
    terms = {"boost:plan": 2, "memory": 4.5, "agreement": 8, "dense": 1, "lexical": 3, "rank": -0.0, "logit": -1.25}
    service.reply = {
        "hits": [
            pb.Hit(id="refunds", text="Ask us.", memory_rank=2, first_stage_rank=5, contributions=terms),
            pb.Hit(id="invoices", text="Monthly.", first_stage_rank=1, contributions={"logit": -3}),
        ],
        "report": {"memory_version": "m"},
    }
    assert run(service, "--explain").split("\n\n")[1].splitlines() == [
        "                            --------------- rank ---------------  --- logit ----",
        "final  id                   lexical  dense  memory  fused  cheap   cheap  strong",
        "    1  refunds                    -      -       2      5      -       -       -",
        "       Ask us.",
        "       key 17.25 = -1.25 logit +0.00 rank +3.00 lexical +1.00 dense",
        "                   +8.00 agreement +4.50 memory +2.00 boost:plan",
        "    2  invoices                   -      -       -      1      -       -       -",
        "       Monthly.",
        "       key -3.00 = -3.00 logit",
    ]


def test_a_real_server_explains_a_boosted_and_remembered_hit(start_server, sample_index, tmp_path):
    embedder = sample_index.embedder
    memory = remember(tmp_path, {"locked out": {"reset-password": 1.0}}, embedder)
    server = SimpleNamespace(target=start_server(memory=memory).address)
    flags = ("--boost", "updated=2025-02-11:50", "--explain", "--top-n", "1")
    output = run(server, *flags, query="locked out")
    [hit] = json.loads(run(server, *flags, "--json", query="locked out"))["hits"]
    assert re.search(r"1  reset-password +\S+ +\S+ +1 ", output)
    assert f"key {hit['score']:.2f} = {0.3 * hit['strong_logit']:+.2f} logit" in output
    assert "+50.00 boost:updated" in output


def test_a_real_server_explains_every_learned_signal(start_server, sample_index, tmp_path):
    embedder, query = sample_index.embedder, "reset pasword"
    adapter = np.eye(embedder.dimension, dtype=np.float32)
    memory = remember_clicks(tmp_path, {query: {"reset-password": 9}}, embedder, adapter=adapter)
    weights = dict.fromkeys(("repeat", "popularity", "spelling", "fields", "adapter"), 2)
    terms = [{"field": "category", "equals": "account", "weight": 1.5}]
    server = SimpleNamespace(target=start_server(memory=memory, strong_weights=weights, fields_signal=terms).address)
    flags = ("--explain", "--top-n", "1", "--retrieve-k", "5")
    [hit] = json.loads(run(server, *flags, "--json", query=query))["hits"]
    added = hit["contributions"]
    assert hit["id"] == "reset-password" and all(added[name] > 0.5 for name in weights if name != "adapter")
    assert (added["popularity"], added["fields"]) == pytest.approx((2 * np.log(10), 3), abs=0.01)
    output = run(server, *flags, query=query)
    assert [name for name in added if f"{added[name]:+.2f} {name}" not in output] == []
    assert re.search(r"\+[01]\.\d\d adapter", run(server, *flags, query="a new password"))


def test_long_and_wide_text_keeps_two_lines_a_hit_within_80_columns(service):
    service.reply = {
        "hits": [pb.Hit(id=text, title=text, text=text, strong_logit=1) for text in ("退款" * 99, "x" * 999)]
    }
    rows = run(service).split("\n\n")[1].splitlines()[2:]
    assert [cell_len(row) for row in rows] == [80] * 4
    assert rows[0].endswith("1.00") and rows[2].endswith("1.00")


def test_no_hits_and_every_degradation_have_words(service):
    reasons = [*pb.Degradation.values()[1:], 99]
    service.reply = {"report": pb.Report(degradations=reasons)}
    lines = run(service).splitlines()
    assert "No hits." in lines
    assert len({line for line in lines if line.startswith("Degraded: ") and line.endswith(".")}) == len(reasons)


def test_text_stays_text(service):
    text = "[/b][red]:smile:\x1b[2J\x9b\x07\u202e"
    service.reply = {"hits": [pb.Hit(id=text, title=text, text=text, contributions={text: 1})]}
    output = re.sub(r"\x1b\[[0-9;]*m", "", run(service, query=text, colour=True))
    assert output.count("[/b][red]:smile:[2J") == 5
    assert output.replace("\n", "").isprintable()


def test_json_is_the_whole_result(service):
    text = "é\x1b\x9b" * 200
    service.reply = {"hits": [pb.Hit(text=text, stage=pb.STAGE_CHEAP, metadata={"n": 1})], "report": {"cheap_count": 7}}
    output = run(service, "--json")
    result = json.loads(output)
    hit = result["hits"][0]
    assert (hit["text"], hit["stage"], hit["metadata"], hit["strong_logit"]) == (text, "cheap", {"n": 1}, None)
    assert result["report"]["cheap_count"] == 7
    assert output.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("INVALID_ARGUMENT", r"^top_n is negative \(INVALID_ARGUMENT from 127"),
        ("DEADLINE_EXCEEDED", "--timeout-s"),
        ("UNIMPLEMENTED", "is not rerankd"),
    ],
)
def test_a_status_is_one_line(service, code, message):
    service.failure = (grpc.StatusCode[code], "top_n\nis \x1bnegative")
    with pytest.raises(RerankdError, match=message):
        run(service)


def test_no_server_is_one_line_and_a_failing_exit():
    with refusing_target() as target:
        command = [sys.executable, "-m", "rerankd", "search", "refund", "--target", target]
        done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    (line,) = done.stderr.splitlines()
    assert line.startswith(f"error: no server is ready at {target}")
    assert "rerankd serve" in line


def test_a_target_that_is_down_is_passed_over(service):
    with refusing_target() as down, refusing_target() as also_down:
        arguments = ["search", "refund", "--target", f"{down},{service.target}", "--target", also_down]
        assert CliRunner().invoke(app, arguments).exit_code == 0
    assert received(service)["query"] == "refund"
