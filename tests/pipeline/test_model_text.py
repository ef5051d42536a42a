"""`read_fields`: the text that the models read, and what that does to a reply."""

import pytest

from rerankd.config.settings import Config
from rerankd.index.protocols import Place
from rerankd.pipeline.model_text import model_text
from rerankd.pipeline.outcome import Candidate
from rerankd.ranking.target import Options, resolve
from rerankd.records.reading import read_records
from rerankd.records.replay import replay
from rerankd_client import RerankdError

SHOES = [
    {"id": brand, "title": "Trail shoe", "text": "Light, with a grippy sole.", "brand": brand, "colour": colour}
    for brand, colour in (("Adidas", "red"), ("Nike", "blue"))
]


@pytest.mark.parametrize(
    ("held", "read"),
    [
        (" Nike ", "Nike red "),
        (["wool", None, 9.0, ["nested"], ""], "wool, 9 red "),
        (9, "9 red "),
        (9.5, "9.5 red "),
        (0, "0 red "),
        (True, "in stock red "),
        ("x" * 200, "x" * 128 + " red "),
        (["ab"] * 200, "ab, " * 32 + " red "),
        *((nothing, "red ") for nothing in (None, False, "", [], {"a": "b"}, float("nan"))),
    ],
)
def test_values_come_first_in_the_order_named(held, read):
    candidate = Candidate("a", "Shoe", "Light.", metadata={"colour": "red", "in_stock": held}, place=Place(("Fit",)))
    target = resolve(Options(read_fields=("in_stock", "missing", "colour", "colour")), Options(), ())
    assert model_text(candidate, target) == f"{read}Shoe > Fit Light."


def logits(result):
    return {hit.id: (hit.cheap_logit, hit.strong_logit) for hit in result.hits}


def test_both_models_tell_shoes_apart_by_brand_and_the_cache_does_not_confuse_them(sample_server):
    client, query = sample_server.client, "nike trail shoe"
    tied = client.rerank(query, SHOES)
    assert logits(tied)["Nike"] == logits(tied)["Adidas"]
    read = client.rerank(query, SHOES, read_fields=["brand", "Brand"])
    assert [(hit.id, hit.title, hit.text) for hit in read.hits] == [
        (one["id"], one["title"], one["text"]) for one in reversed(SHOES)
    ]
    titled = [one | {"title": f"{one['brand']} Trail shoe"} for one in SHOES]
    assert logits(read) == logits(client.rerank(query, titled, bypass_cache=True))
    assert read.report.unknown_filter_fields == ("Brand",)
    assert logits(client.rerank(query, SHOES)) == logits(tied)


def test_every_window_of_a_long_document_is_read_with_its_fields(sample_server):
    text = "The sole is made of rubber and lasts for years. " * 70 + "It is a shoe for marathons."
    document = {"id": "a", "title": "Guide", "text": text, "brand": "Nike"}
    result = sample_server.client.rerank("nike sole", [document], read_fields="brand")
    [titled] = sample_server.client.rerank("nike sole", [document | {"title": "Nike Guide"}]).hits
    [hit] = result.hits
    assert result.report.further_passage_count > 1 and hit.text == text
    assert (hit.strong_logit, hit.passage, hit.citation) == (titled.strong_logit, titled.passage, titled.citation)


def test_a_requests_fields_replace_the_configs_and_the_record_names_them(start_server, sample_server, tmp_path):
    server = start_server(read_fields=["category", "brand"], request_log=tmp_path, retrieve_k=5)
    client = server.client
    assert client.info().defaults.read_fields == ("category", "brand")
    assert client.rerank("red nike", SHOES).hits[0].id == "Nike"
    assert client.rerank("red nike", SHOES, read_fields="colour").hits[0].id == "Adidas"

    read, plain = client.search("billing"), sample_server.client.search("billing", retrieve_k=5)
    assert read.report.unknown_filter_fields == ("brand",)
    assert all(logits(read)[one] != logits(plain)[one] for one in logits(read).keys() & logits(plain))
    hit = read.hits[0]
    title = " > ".join([f"{hit.metadata['category']} {hit.title}", *hit.citation.headings])
    [same] = sample_server.client.rerank("billing", [{"title": title, "text": hit.text}]).hits
    assert (hit.cheap_logit, hit.strong_logit) == (same.cheap_logit, same.strong_logit)

    server.close()
    records = list(read_records(tmp_path))
    assert [one.read_fields for one in records] == [["category", "brand"], ["colour"], ["category", "brand"]]
    assert records[2].candidates[replay(records[2]).order[0]].id == hit.id


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (list("abcdefghi"), "read_fields has 9 items; the limit is 8"),
        (["a", ""], r"read_fields\[1\] is empty"),
        (["a" * 257], r"read_fields\[0\] has 257 characters"),
    ],
)
def test_the_limits_hold_for_a_request_and_a_config(sample_server, fields, message):
    with pytest.raises(RerankdError, match=message):
        sample_server.client.search("q", read_fields=fields)
    with pytest.raises(ValueError, match="read_fields"):
        Config(read_fields=fields)


def test_a_variable_lists_fields_with_commas_and_keeps_their_case(monkeypatch):
    monkeypatch.setenv("RERANKD_READ_FIELDS", "Brand, shoe_size")
    assert Config().options.read_fields == ("Brand", "shoe_size")
