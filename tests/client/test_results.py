import json
from dataclasses import asdict, fields
from datetime import timedelta

import pytest

import rerankd_client
from rerankd_client import Action, Arm, Degradation, Mode, Stage, Variant
from rerankd_client.v1 import search_pb2 as pb


def ms(count):
    return timedelta(milliseconds=count)


def test_a_full_reply(client, service):
    hit = {
        "id": "d",
        "index": 2,
        "score": 3.5,
        "text": "body",
        "title": "Head",
        "metadata": {"plan": "pro"},
        "lexical_rank": 4,
        "dense_rank": 5,
        "first_stage_rank": 3,
        "cheap_rank": 6,
        "cheap_logit": 0.0,
        "strong_logit": -1.5,
        "relevance": 0.18,
        "truncated": True,
        "passage": 7,
        "lexical_score": 11.5,
        "dense_score": 0.0,
        "memory_rank": 1,
        "memory_score": 0.75,
        "contributions": {"logit": -1.5, "boost:plan": 5.0},
        "citation": (
            at := {"headings": ("A",), "anchor": "a", "page": 2, "start_offset": 0, "end_offset": 9, "url": "u"}
        ),
        "other_passages": ({"number": 8, "text": "next", "citation": at, "score": 0.0, "relevance": 0.5},),
        "pinned": True,
    }
    why = {
        "id": "x",
        "sentence": "s",
        "setting": "top_n",
        "value": 12,
        "rank": 12,
        "lexical_rank": 1,
        "dense_rank": 2,
        "memory_rank": None,
        "first_stage_rank": 4,
        "cheap_rank": 5,
        "relevance": 0.0,
        "missing_terms": ("red",),
        "conditions": ("a = 1",),
        "rival_id": "d",
        "signal_gaps": {"logit": 0.5},
    }
    report = {
        "retrieved_count": 100,
        "cheap_count": 60,
        "strong_count": 9,
        "margins": {"top": 0.0, "cut": 0.5, "shortlist": 0.75},
        "fingerprint": "f",
        "request_id": "r",
        "target": {"cheap_k": 100, "strong_k": 30},
        "plan": {"cheap_k": 60, "strong_k": 10},
        "truncated_count": 1,
        "cached_count": 2,
        "memory_version": "m",
        "further_passage_count": 4,
        "warnings": ("w",),
        "unknown_filter_fields": ("Brand",),
        "respelled_query": "laptop",
        "synonyms": ("notebook",),
        "hidden_count": 1,
        "hidden_ids": ("h",),
    }
    timings = {"queue": ms(1), "first_stage": ms(2), "cheap": ms(30), "strong": ms(1200), "total": ms(1234)}
    service.reply = {
        "hits": [pb.Hit(**hit, stage=pb.STAGE_STRONG)],
        "why": pb.Why(**why, cause=pb.WHY_CAUSE_OUTRANKED),
        "report": pb.Report(
            **report,
            degradations=[pb.DEGRADATION_LOAD_SHED],
            timings=timings,
            budget=ms(1500),
            variant=pb.VARIANT_CANDIDATE,
        ),
    }
    result = client.search("q")
    assert asdict(result) == {
        "error": None,
        "why": {**why, "cause": "outranked"},
        "hits": ({**hit, "stage": "strong"},),
        "report": {
            **report,
            "degradations": ("load-shed",),
            "timings": {"queue_s": 0.001, "first_stage_s": 0.002, "cheap_s": 0.03, "strong_s": 1.2, "total_s": 1.234},
            "budget_s": 1.5,
            "variant": "candidate",
        },
    }
    assert client.rerank("q", ["body"]) == result


def test_unset_fields_are_none(client, service):
    service.reply = {"hits": [pb.Hit(stage=pb.STAGE_FIRST_STAGE)]}
    result = client.search("q")
    unset = {name for name, value in asdict(result.hits[0]).items() if value is None}
    of_arms = {f"{arm}_{kind}" for arm in ("lexical", "dense", "memory") for kind in ("rank", "score")}
    assert unset == {*of_arms, "cheap_rank", "cheap_logit", "strong_logit", "relevance", "citation"}
    assert asdict(result.report.margins) == {"top": None, "cut": None, "shortlist": None}


def test_metadata_keeps_its_json_types(client, service):
    metadata = {"a": 2024, "b": 2.5, "c": True, "d": None, "e": [1, "1", {"f": -3}], "g": 1e300, "h": {}}
    service.reply = {"hits": [pb.Hit(metadata=metadata)]}
    assert json.dumps(client.search("q").hits[0].metadata) == json.dumps(metadata)


def test_info(client, service):
    model = {
        "engine": "onnx",
        "precision": "int8",
        "device": "cpu",
        "max_tokens": 512,
        "parity_error": 0.1,
        "note": "n",
        "calibrated": True,
    }
    index = {"generation": 3, "document_count": 150, "passage_count": 170, "writable": True}
    limits = {"max_documents": 1000, "max_request_bytes": 2**25, "max_query_chars": 4096}
    defaults = {
        "retrieve_k": 100,
        "cheap_k": 80,
        "strong_k": 30,
        "top_n": 10,
        "prior_weight": 1.0,
        "min_relevance": 0.0,
        "max_context_tokens": 2000,
        "read_fields": ("brand",),
        "respell": True,
        "bypass_cache": False,
    }
    ladder = ({"cheap_k": 100, "strong_k": 30}, {"cheap_k": 0, "strong_k": 0})
    models = {role: {"name": role, **model} for role in ("cheap_model", "strong_model", "embedding_model")}
    drift = ({"part": "chunking", "tuned": "a", "current": "b"},)
    memory = {"version": "m", "query_count": 40, "embedding_model": "e"}
    common = {
        "version": "1.2",
        "collection": "a",
        "collections": ("a", "b"),
        "fingerprint": "f",
        "drift": drift,
        "memory": memory,
        "experiment": {"id": "x", "share": 0.5},
        **models,
    }
    service.reply = {
        **common,
        "index": {**index, "arms": [pb.ARM_LEXICAL, pb.ARM_DENSE]},
        "limits": {**limits, "max_budget": ms(60_000)},
        "diagnostics": {"ladder": ladder, "cheap_pair_cost": ms(1), "strong_pair_cost": ms(9), "workers": 2}
        | {"cpu_time": ms(500), "event_loop_cpu_time": ms(20)},
        "defaults": {**defaults, "budget": ms(400), "mode": pb.MODE_CHEAP_ONLY, "arms": [pb.ARM_DENSE]},
    }
    assert asdict(client.info()) == {
        **common,
        "index": {**index, "arms": ("lexical", "dense")},
        "limits": {**limits, "max_budget_s": 60.0},
        "diagnostics": {"ladder": ladder, "cheap_pair_cost_s": 0.001, "strong_pair_cost_s": 0.009, "workers": 2}
        | {"cpu_time_s": 0.5, "event_loop_cpu_time_s": 0.02},
        "defaults": {**defaults, "budget_s": 0.4, "mode": "cheap-only", "arms": ("dense",), "boosts": ()},
    }


def test_info_without_an_index(client):
    info = client.info()
    assert (info.index, info.memory, info.embedding_model, info.defaults.mode, info.defaults.budget_s) == (None,) * 5


def test_enum_values_from_a_newer_server_are_unknown(client, service):
    service.reply = {"hits": [pb.Hit(stage=99)], "report": pb.Report(degradations=[99, pb.DEGRADATION_PAIR_FAILED])}
    result = client.search("q")
    assert result.hits[0].stage is Stage.UNKNOWN
    assert result.report.degradations == (Degradation.UNKNOWN, Degradation.PAIR_FAILED)
    service.reply = {"defaults": pb.Options(mode=99, arms=[99])}
    defaults = client.info().defaults
    assert defaults.mode is Mode.UNKNOWN
    assert defaults.arms[0] is Arm.UNKNOWN


@pytest.mark.parametrize("kind", [Action, Arm, Degradation, Mode, Stage, Variant])
def test_the_enums_keep_up_with_the_contract(kind):
    ours = {"UNKNOWN", "CLIENT_FALLBACK"}
    on_wire = pb.DESCRIPTOR.enum_types_by_name[kind.__name__].values
    assert {value.name.split("_", 1)[1] for value in on_wire if value.number} == set(kind.__members__) - ours


@pytest.mark.parametrize(
    "name",
    [
        "Hit",
        "Report",
        "Timings",
        "Margins",
        "Plan",
        "Info",
        "ModelInfo",
        "IndexInfo",
        "MemoryInfo",
        "Limits",
        "Diagnostics",
        "Boost",
        "Document",
    ],
)
def test_the_dataclasses_keep_up_with_the_contract(name):
    message = pb.DESCRIPTOR.message_types_by_name["GetInfoResponse" if name == "Info" else name]
    ours = {field.name.removesuffix("_s") for field in fields(getattr(rerankd_client, name))}
    assert ours == set(message.fields_by_name)
