"""The sample is swept through the command, and its records are checked against a running server."""

import json
from itertools import islice, product

import pytest
from typer.testing import CliRunner

from rerankd import sample
from rerankd.cli.main import app
from rerankd.common.errors import InputError, UnavailableError
from rerankd.inputs.queries import read_queries
from rerankd.inputs.trec import write_run
from rerankd.offline.sweep.resuming import appending
from rerankd.offline.sweep.sweeper import Sweeper
from rerankd.ranking.fusion import ArmName
from rerankd.ranking.ladder import Plan
from rerankd.ranking.ranker import Ranker
from rerankd.records.coverage import FUSIONS, PRIOR_WEIGHTS, candidates_under, cheap_depths, default_ranker, unscored
from rerankd.records.reading import read_records
from rerankd.records.replay import rank_candidates, ranker_of, replay
from rerankd.scoring.pairs import Pairs
from rerankd_client import Document
from tests.support import memories

QUERIES = dict(islice(read_queries(sample.FOLDER).items(), 3))


def ids_of(record, ranking=None):
    return [record.candidates[position].id for position in (ranking or replay(record)).order]


def sweep(*flags):
    return CliRunner().invoke(app, ["sweep", *map(str, flags)], catch_exceptions=False).stdout


@pytest.fixture(autouse=True, scope="module")
def _models_loaded_once(cheap_model, strong_model):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "rerankd.pipeline.rerankers.load_reranker",
            lambda name, *_: {m.name: m for m in (cheap_model, strong_model)}[name],
        )
        yield


@pytest.fixture(scope="module")
def of_index(sample_index_path):
    return ["--index", sample_index_path, "--queries", sample.FOLDER, "--limit", len(QUERIES), "--depth", 24]


@pytest.fixture(scope="module")
def records(of_index, tmp_path_factory):
    out = tmp_path_factory.mktemp("sweep") / "records.jsonl"
    assert "Swept 3 of 3" in sweep(*of_index, "--strong-depth", 6, "--out", out)
    return list(read_records(out))


@pytest.fixture(scope="module")
def remember(sample_index, tmp_path_factory):
    """Writes a memory of these texts' documents."""

    def write(**documents):
        useful = {text: dict.fromkeys(doc_ids, 1.0) for text, doc_ids in documents.items()}
        return memories.remember(tmp_path_factory.mktemp("memory"), useful, sample_index.embedder)

    return write


@pytest.fixture(scope="module")
def far(records):
    """For each query, a document that is none of its candidates."""
    return {
        record.query: next(one for one in reversed(record.sweep.arms["dense"].ids) if one not in ids_of(record))
        for record in records
    }


@pytest.fixture(scope="module")
def memory(remember, far):
    return remember(**{f"please tell me: {text}": [doc_id] for text, doc_id in far.items()})


@pytest.fixture
def configured(tmp_path):
    """The flag for a config with these settings."""

    def toml(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key} = {toml(one)}" for key, one in value.items()) + "}"
        return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value, default=str)

    def write(**settings):
        (tmp_path / "rerankd.toml").write_text("".join(f"{key} = {toml(value)}\n" for key, value in settings.items()))
        return ["--config", tmp_path / "rerankd.toml"]

    return write


@pytest.fixture
def of_run(tmp_path, sample_documents):
    write_run(tmp_path / "run.trec", dict.fromkeys(QUERIES, list(sample_documents)[:9]), "other")
    return ["--run", tmp_path / "run.trec", "--corpus", sample.FOLDER, "--depth", 4, "--out", tmp_path / "out.jsonl"]


def test_a_record_holds_what_the_server_returns(records, sample_server):
    assert [(record.request_id, record.query) for record in records] == list(QUERIES.items())
    for record in records:
        result = sample_server.client.search(record.query, retrieve_k=24, strong_k=6, top_n=24)
        served = [hit.id for hit in result.hits]
        assert ids_of(record) == served and record.weights
        assert [one.id for one in sorted(record.candidates, key=lambda one: one.final_rank)] == served
        assert record.fingerprint == result.report.fingerprint


def test_a_misspelt_query_is_swept_as_it_is_served(sample_index_path, sample_server, configured, tmp_path):
    typed = "how do I get a reufnd"
    (tmp_path / "queries.tsv").write_text(f"q1\t{typed}\n")
    flags = ["--index", sample_index_path, "--queries", tmp_path / "queries.tsv", "--depth", 8, "--strong-depth", 2]
    sweep(*flags, "--out", tmp_path / "out.jsonl")
    [record] = read_records(tmp_path / "out.jsonl")
    hits = sample_server.client.search(typed, retrieve_k=8, strong_k=2, top_n=8).hits
    assert (record.query, record.respelled_query) == (typed, "how do I get a refund")
    ranking = replay(record)
    assert ranking.scores(ranking.order) == pytest.approx([hit.score for hit in hits], abs=1e-4)
    with pytest.raises(InputError, match="its respell was 'true' and is now 'false'"):
        sweep(*flags, *configured(respell=False), "--out", tmp_path / "out.jsonl")


SETTINGS = {
    "memory": {"memory": True},
    "score fusion": {"fusion": "score"},
    "read fields": {"read_fields": ["category", "plan"]},
    "both, with weights and a boost": {
        "memory": True,
        "fusion": "score",
        "strong_weights": {"logit": 0.5, "rank": -0.3, "dense": 4, "agreement": 3, "memory": 9},
        "boosts": [{"field": "category", "equals": "billing", "weight": 2}],
    },
    "agreement with no dense arm": {"dense_weight": 0, "strong_weights": {"logit": 0.1, "agreement": 50}},
}


@pytest.mark.parametrize("name", SETTINGS)
def test_other_settings_replay_as_a_server_with_them_ranks(of_index, configured, memory, start_server, tmp_path, name):
    settings = SETTINGS[name] | ({"memory": memory} if "memory" in SETTINGS[name] else {})
    sweep(*of_index, *configured(**settings), "--strong-depth", 4, "--out", tmp_path / "out.jsonl")
    client = start_server(**settings).client
    for record in read_records(tmp_path / "out.jsonl"):
        for plan in (Plan(24, 4), Plan(10, 0), Plan(0, 0)):
            hits = client.search(record.query, retrieve_k=24, top_n=24, **plan._asdict()).hits
            ranking = rank_candidates(record, record.candidates, plan, ranker_of(record))
            assert ids_of(record, ranking) == [hit.id for hit in hits]
            assert ranking.scores(ranking.order) == pytest.approx([hit.score for hit in hits], abs=1e-4)
        assert any(one.memory_score for one in record.candidates) == ("memory" in settings)
        assert any(one.boosts for one in record.candidates) == ("boosts" in settings)


def test_a_runs_record_holds_what_rerank_returns_with_a_memory(
    of_run, configured, remember, start_server, sample_documents
):
    given = list(sample_documents.values())[:4]
    memory = remember(**{f"please tell me: {text}": [given[3].id] for text in QUERIES.values()})
    sweep(*of_run, *configured(memory=memory))
    client = start_server(index=None, memory=memory).client
    for record in read_records(of_run[-1]):
        hits = client.rerank(
            record.query, [Document(id=one.id, title=one.title, text=one.text) for one in given], ranked=True
        ).hits
        ranking = replay(record)
        assert ids_of(record) == [hit.id for hit in hits] and record.candidates[3].memory_score
        assert ranking.scores(ranking.order) == pytest.approx([hit.score for hit in hits], abs=1e-4)


def test_a_querys_own_entry_has_no_vote(of_index, records, configured, remember, far, start_server, tmp_path):
    text = next(iter(QUERIES.values()))
    own, other = far[text], next(one for one in records[0].sweep.arms["dense"].ids if one != far[text])
    memory = remember(**{f" {text.upper()}": [own], f"please tell me: {text}": [other]})
    sweep(*of_index, *configured(memory=memory), "--limit", 1, "--mode", "cheap-only", "--out", tmp_path / "out.jsonl")
    [record] = read_records(tmp_path / "out.jsonl")
    assert record.sweep.arms["memory"].ids == [other] and own not in ids_of(record)
    assert own in [hit.id for hit in start_server(memory=memory).client.search(text, retrieve_k=24, top_n=24).hits]


@pytest.mark.parametrize("prior_weight", [None, 0.5])
@pytest.mark.parametrize("weights", [FUSIONS[0], FUSIONS[1], FUSIONS[-1]])
def test_another_fusion_and_plan_replay_as_a_server_with_them_ranks(records, start_server, weights, prior_weight):
    server = start_server(lexical_weight=weights[ArmName.LEXICAL], dense_weight=weights[ArmName.DENSE])
    for record in records:
        hits = server.client.search(
            record.query, retrieve_k=24, cheap_k=20, strong_k=5, top_n=24, prior_weight=prior_weight, scored_passages=3
        ).hits
        candidates = candidates_under(record, weights, 24)
        ranker = default_ranker(record, weights) if prior_weight is None else Ranker.prior(prior_weight)
        order = rank_candidates(record, candidates, Plan(20, 5), ranker).order
        assert [candidates[number].id for number in order] == [hit.id for hit in hits]


def test_every_setting_on_the_grid_is_covered_and_a_deeper_one_is_not(records):
    def covered(record, weights, plan, ranker):
        candidates = candidates_under(record, weights, 24)
        return not unscored(candidates, plan, rank_candidates(record, candidates, plan, ranker))

    for record, weights, cheap_k in product(records, FUSIONS, [0, *cheap_depths(24)]):
        for ranker in (default_ranker(record, weights), *map(Ranker.prior, PRIOR_WEIGHTS)):
            assert covered(record, weights, Plan(cheap_k, 6), ranker)
    assert not covered(records[0], records[0].arm_weights, Plan(0, 24), Ranker.prior(0))


def test_first_stage_mode_loads_no_reranker_and_keeps_both_arms(of_index, tmp_path, sample_index):
    sweep(*of_index, "--mode", "first-stage", "--strong-model", "./absent", "--out", tmp_path / "out.jsonl")
    record = next(read_records(tmp_path / "out.jsonl"))
    assert not any(one.cheap or one.strong for one in record.candidates) and len(record.candidates) == 24
    for name, arm in sample_index.arms.items():
        assert record.sweep.arms[name].ids == list(arm.search(record.query, 1000, ()).doc_ids)


def test_a_run_is_scored_once_to_the_depth_and_kept_whole(of_run, sample_documents, strong_model, monkeypatch):
    scored, record = [], Pairs.record
    monkeypatch.setattr(Pairs, "record", lambda pairs, *ran: scored.extend(ran[0]) or record(pairs, *ran))
    sweep(*of_run)
    records = list(read_records(of_run[-1]))
    assert len(records) == 3 and len(scored) == 3 * 4 * 2
    assert records[0].sweep.arms["run"].ids == list(sample_documents)[:9]
    for one in records[0].candidates:
        document = sample_documents[one.id]
        encoded = strong_model.encoder.tokenizer.encode(f"{document.title} {document.text}", add_special_tokens=False)
        assert one.cheap and one.strong and one.tokens == len(encoded.ids)


@pytest.mark.parametrize(("cut_bytes", "left"), [(0, 0), (1, 0), (2, 1), (100, 1), (-7, 3)])
def test_a_file_cut_anywhere_is_resumed_to_the_same_scores(of_run, cut_bytes, left):
    def scores():
        return [(r.request_id, [one.cheap.logit for one in r.candidates]) for r in read_records(out)]

    out, flags = of_run[-1], [*of_run, "--mode", "cheap-only"]
    sweep(*flags, "--limit", 2)
    assert "Swept 1 of 3" in sweep(*flags)
    whole = scores()
    out.write_bytes(out.read_bytes()[: -cut_bytes or None])
    assert f"Swept {left} of 3" in sweep(*flags)
    assert scores() == whole and out.read_bytes().count(b"\n") == 3


def test_a_sweep_with_other_read_fields_is_not_resumed(of_run, configured):
    flags = [*of_run, "--mode", "first-stage"]
    sweep(*flags, *configured(read_fields=["plan"]), "--limit", 1)
    with pytest.raises(InputError, match="its read_fields was 'plan' and is now 'plan, category'"):
        sweep(*flags, *configured(read_fields=["plan", "category"]))
    assert "Swept 2 of 3" in sweep(*flags, *configured(read_fields=["plan"]))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(["--depth", 5], "--depth was 4 and is now 5"), (["--mode", "cheap-only"], "cheap_model was None")],
)
def test_other_settings_are_refused_unless_overwriting(of_run, flags, cause):
    sweep(*of_run, "--mode", "first-stage")
    before = of_run[-1].read_bytes()
    with pytest.raises(InputError, match=cause):
        sweep(*of_run, "--mode", "first-stage", *flags)
    assert of_run[-1].read_bytes() == before
    assert "Swept 3 of 3" in sweep(*of_run, "--mode", "first-stage", *flags, "--overwrite")


def test_a_changed_ranker_or_memory_is_refused_in_words(of_index, configured, memory, remember, tmp_path):
    out, version = tmp_path / "out.jsonl", memory.name.removeprefix("memory-")
    flags, same = [*of_index, "--mode", "first-stage", "--out", out], {"memory": memory, "cheap_weights": {"dense": 2}}
    sweep(*flags, *configured(**same), "--limit", 1)
    before = out.read_bytes()

    def refusal(*more, **changed):
        settings = {key: value for key, value in (same | changed).items() if value is not None}
        with pytest.raises(InputError) as raised:
            sweep(*flags, *configured(**settings), *more)
        return str(raised.value).removeprefix(f"{out} cannot be resumed, since ").split(";")[0]

    assert refusal(cheap_weights={"dense": 2.5}) == "its cheap tier's weight for dense was 2 and is now 2.5"
    assert refusal("--prior-weight", 2) == "its first-stage tier's weight for rank was 0 and is now -1"
    assert refusal(memory=None) == f"it was made with the memory '{version}', and this sweep has no memory"
    assert f"'{version}', and this sweep has the memory '" in refusal(memory=remember(otters=["a"]))
    assert refusal(fusion="score") == "its fusion was 'rrf' and is now 'score'"
    assert refusal(dense_weight=2) == "its dense_weight was 1.0 and is now 2.0"
    assert "boosts have changed" in refusal(boosts=[{"field": "year", "log": True, "weight": 1}])
    assert out.read_bytes() == before
    assert "Swept 2 of 3" in sweep(*flags, *configured(**same))


@pytest.mark.parametrize("text", ["my notes", "my notes\n", '{"id": 1}', '{"id": '])
def test_a_file_that_is_no_sweep_is_left_alone(of_run, text):
    of_run[-1].write_text(text)
    with pytest.raises(InputError, match=r"not (a|one) "):
        sweep(*of_run, "--mode", "first-stage")
    assert of_run[-1].read_text() == text


def test_two_sweeps_cannot_share_a_file(of_run):
    with appending(of_run[-1]), pytest.raises(InputError, match="another sweep"):
        sweep(*of_run, "--mode", "first-stage")


def test_inputs_that_do_not_match_name_an_example(of_run, tmp_path):
    (tmp_path / "corpus.jsonl").write_text(json.dumps({"id": "other", "text": "otter"}))
    with pytest.raises(InputError, match=r"lacks 4 of the run's 4 documents, such as '.+' for query 'q03'"):
        sweep(*of_run, "--corpus", tmp_path / "corpus.jsonl", "--queries", sample.FOLDER)
    (tmp_path / "qrels.txt").write_text("007 0 a 1\n")
    with pytest.raises(InputError, match="share no query id; there is 'q01' in the first and '007'"):
        sweep(*of_run, "--qrels", tmp_path / "qrels.txt")
    with pytest.raises(InputError, match="either --index"):
        sweep("--out", tmp_path / "out.jsonl")
    with pytest.raises(InputError, match="one of the inputs"):
        sweep(*of_run, "--out", of_run[1], "--overwrite")
    assert not of_run[-1].exists()


def test_a_judged_query_that_the_run_lacks_gets_an_empty_record(of_run, tmp_path):
    (tmp_path / "qrels.txt").write_text("q01 0 a 1\nq40 0 a 1\n")
    sweep(*of_run, "--qrels", tmp_path / "qrels.txt")
    assert [(one.request_id, len(one.candidates)) for one in read_records(of_run[-1])] == [("q01", 4), ("q40", 0)]


def test_a_failed_query_is_tried_again_and_does_not_hold_up_the_others(of_index, tmp_path, monkeypatch):
    failing, record = ["q01", "q01", "q02"], Sweeper.record

    async def sometimes_failing(sweeper, query_id, text):
        if query_id in failing:
            failing.remove(query_id)
            raise UnavailableError("the dense arm failed")
        return await record(sweeper, query_id, text)

    monkeypatch.setattr(Sweeper, "record", sometimes_failing)
    flags = [*of_index, "--mode", "first-stage", "--out", tmp_path / "out.jsonl"]
    with pytest.raises(UnavailableError, match="the dense arm failed; 1 of the 3 queries failed twice"):
        sweep(*flags)
    assert "Swept 1 of 3" in sweep(*flags)
