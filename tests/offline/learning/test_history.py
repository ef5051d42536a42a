"""`rerankd learn --events` on simulated click histories."""

import json
import random
import shutil
from collections import Counter, defaultdict
from types import SimpleNamespace
from unittest.mock import ANY

import pytest

from rerankd import Engine
from rerankd.common.errors import InputError, LateError
from rerankd.config.loading import load_config
from rerankd.index.memory.entries import Vote
from rerankd.index.memory.folder import open_memory
from rerankd.models.loading import load_embedder
from rerankd.pipeline.pipeline import Pipeline
from tests.offline.learning.clicks import DAY, NOW, office_log, votes
from tests.offline.learning.histories import office_rows, write_history
from tests.offline.learning.office import DOCUMENTS, UNSEEN, run

SECRET = (int(NOW + DAY), "patient 7", "my secret ailment", "Oak")
ROWS = [*office_rows(), SECRET]


def learn(office, out, **flags):
    flags = {"index": office.index, "config": office.models, "budget_ms": 400, "out": out, **flags}
    return json.loads(run("learn", "--json", **flags).stdout), load_config(out / "rerankd.toml")


def served_files(out):
    return {path: path.read_bytes() for path in (out / "rerankd.toml", *out.glob("memory-*/*"))}


@pytest.fixture(scope="module")
def learned(office, tmp_path_factory):
    folder = tmp_path_factory.mktemp("history")
    events = write_history(folder / "clicks.csv", ROWS)
    report, config = learn(office, folder / "out", events=events)
    return SimpleNamespace(out=folder / "out", events=events, report=report, config=config)


@pytest.fixture
def copy(learned, tmp_path):
    return shutil.copytree(learned.out, tmp_path / "out")


def test_what_is_served_finds_the_answers_of_repeated_and_of_new_queries(office, learned):
    with Engine(office.index, config=learned.out / "rerankd.toml") as engine:
        [repeated, *_] = engine.search("Laptop  PROBLEM", explain=True, budget_ms=9000).hits
        firsts = [engine.search(query, budget_ms=9000).hits[0].id for query in UNSEEN]
    assert repeated.id == "Alder" and repeated.contributions["repeat"] > 1
    assert firsts == [*UNSEEN.values()]
    assert learned.report["history"]["changes"] == ["memory", "weights"]


def test_the_report_s_figure_for_counting_is_what_counting_scores(learned):
    rows = sorted(ROWS)
    cut = len(rows) * 4 // 5
    counts = defaultdict(Counter)
    for _, _, query, doc_id in rows[:cut]:
        counts[query][doc_id] += 1
    repeated = [(counts[query], doc_id) for _, _, query, doc_id in rows[cut:] if query in counts]
    first = sum(
        seen[doc_id] > max((n for one, n in seen.items() if one != doc_id), default=0) for seen, doc_id in repeated
    )

    found = learned.report["history"]["held_out"]
    assert found["repeated"]["event_count"] == pytest.approx(len(repeated), abs=1)
    assert first / len(repeated) <= found["repeated"]["mrr"]["counting"] < first / len(repeated) + 0.05
    new = found["new"]["mrr"]
    assert new["counting"] == new["default"] < 0.3 and new["learned"] > 0.7
    assert f"{found['all']['mrr']['counting']:.3f} for counting clicks" in learned.report["headline"]


def test_a_server_loads_no_query_s_text(learned):
    assert not any(b"ailment" in data or b"laptop problem" in data for data in served_files(learned.out).values())


def test_a_forgotten_session_leaves_nothing_though_its_file_is_read_again(office, learned, copy, tmp_path):
    assert open_memory(learned.config.memory, load_embedder).row_of(SECRET[2]) is not None
    grown = write_history(tmp_path / "more.csv", [*ROWS, (int(NOW + 31 * DAY), "late", "where is the gym", "Fir")])
    report, config = learn(office, copy, events=grown, forget=SECRET[1])
    assert all(open_memory(one, load_embedder).row_of(SECRET[2]) is None for one in copy.glob("memory-*"))
    assert not any(b"ailment" in path.read_bytes() for path in copy.rglob("*") if path.is_file())

    # The overlap counts once, the weights stay, and the new click is remembered.
    assert (report["history"]["event_count"], report["history"]["changes"]) == (len(ROWS), ["memory"])
    assert config.options.weights == learned.config.options.weights
    assert open_memory(config.memory, load_embedder).suggest("where is the gym", "", 1) == ["Fir"]
    assert "incumbent" in report["history"]["held_out"]["all"]["mrr"]


def test_a_session_is_forgotten_without_the_documents_and_the_others_clicks_stay(office, learned, copy):
    _, visitor, query, _ = ROWS[0]
    (copy / ".scratch-left/memory-1").mkdir(parents=True)
    report, config = learn(office, copy, index=None, forget=[visitor, SECRET[1]])
    memory = open_memory(config.memory, load_embedder)
    assert memory.row_of(SECRET[2]) is None and memory.row_of(query) is not None and not [*copy.glob(".*")]
    assert "Forgot 2 requests and rows." in report["notes"] and config.options == learned.config.options


def test_judgments_join_the_memory_and_leave_weights_that_they_cannot_measure(office, learned, copy):
    report, config = learn(office, copy, queries=office.queries, qrels=office.qrels, sample=30)
    memory = open_memory(config.memory, load_embedder)
    assert Vote("Alder", 1.0, ANY, True) in memory.entries.votes(memory.row_of("laptop problem"))
    assert config.options == learned.config.options and "judged_query_count" not in report
    with pytest.raises(InputError, match="was learned from judgments, which would be lost"):
        learn(office, copy, events=learned.events)


def test_a_request_log_adds_to_the_history_s_memory(office, learned, copy, tmp_path):
    log = office_log(tmp_path / "log", start=60 * DAY, fingerprint_parts=learned.config.tuned_fingerprint)
    log.add("where is the gym", [*DOCUMENTS][:10], ["Fir"], "helpful")
    log.add("anything", [*DOCUMENTS][:10], ["Elm"])
    report, config = learn(office, copy, records=log.path)
    assert "history" not in report and "memory" in report["traffic"]["changes"]
    assert "Fir" in votes(config, "where is the gym") and votes(config, SECRET[2])["Oak"] > 0.3


@pytest.mark.parametrize(
    ("rows", "flags", "cause"),
    [
        (
            [(NOW, "s", "desk", "SKU-1")],
            {},
            r"no document in .* is in the index: it names 'SKU-1', and the index has ids",
        ),
        ([("last Tuesday", "s", "desk", "Oak")], {}, "last Tuesday"),
        ([(NOW, "s", "desk", "Oak")], {"index": None}, "needs the documents; give --index DIR or --corpus FILE"),
    ],
)
def test_a_history_that_cannot_be_used_is_refused_and_changes_nothing(office, copy, tmp_path, rows, flags, cause):
    before = served_files(copy)
    events = write_history(tmp_path / "bad.csv", rows)
    for out in (copy, tmp_path / "new"):
        with pytest.raises(InputError, match=cause):
            learn(office, out, events=events, **flags)
    assert served_files(copy) == before and not (tmp_path / "new").exists()


def test_the_wrong_documents_do_not_take_a_stored_history_out_of_the_memory(office, copy, tmp_path):
    before = served_files(copy)
    corpus = write_history(tmp_path / "other.csv", [("x1", "A lamp")], ("id", "text"))
    log = office_log(tmp_path / "log", 1, start=60 * DAY)
    with pytest.raises(InputError, match=r"no document in the history in .* is in .*other\.csv"):
        learn(office, copy, index=None, corpus=corpus, records=log.path)
    assert served_files(copy) == before


def test_too_little_history_says_so_and_keeps_the_incumbent(office, learned, tmp_path):
    rows = [(*row, action) for row, action in zip(ROWS, ["click", "add_to_cart", "hover"] * 10, strict=False)]
    events = write_history(tmp_path / "few.csv", rows, ("time", "session", "query", "doc_id", "action"))
    flags = {"events": events, "config": learned.out / "rerankd.toml", "action": "add_to_cart=conversion"}
    report, config = learn(office, tmp_path / "out", **flags)
    assert report["headline"].startswith(
        "There is too little history to conclude anything, so the ranking that you had"
    )
    assert (report["history"]["event_count"], report["history"]["skipped"]) == (20, {"hover": 10})
    assert (config.memory, config.options.weights) == (learned.config.memory, learned.config.options.weights)


def test_with_a_corpus_alone_it_learns_which_fields_matter_and_knows_documents_by_their_text(office, tmp_path):
    """Most queries are asked once, and each finds two like items. Users choose the one in stock."""
    rng = random.Random(0)
    names = [f"{colour}{number}" for colour in ("red", "blue", "green") for number in range(100)]
    stocked = {name: rng.choice("ab") for name in names}
    products = [
        (name + one, f"Lamp {name} {one}", one == stocked[name], rng.randint(1, 99)) for name in names for one in "ab"
    ]
    corpus = write_history(tmp_path / "products.csv", products, ("sku", "name", "in_stock", "shelf"))
    events = write_history(
        tmp_path / "clicks.csv", [(name, name + stocked[name]) for name in names + names[:60]], ("query", "sku")
    )
    flags = {"corpus": corpus, "id_column": "sku", "text_column": "name", "events": events, "sample": 40}
    report, config = learn(office, tmp_path / "out", index=None, **flags)

    assert config.fields_signal[0].field == "in_stock" and report["history"]["held_out"]["all"]["mrr"]["learned"] > 0.99
    lamps = [{"id": one, "text": "Lamp pink", "in_stock": one == "b"} for one in "ab"]
    with Engine(config=tmp_path / "out/rerankd.toml") as engine:
        assert engine.rerank("pink", lamps, ranked=True, budget_ms=9000).hits[0].id == "b"
        assert engine.suggest("red7").ids[0] == "red7" + stocked["red7"]
    assert "red7" + stocked["red7"] in open_memory(config.memory, load_embedder).aliases.values()
    assert not [*(tmp_path / "out").glob(".*")]


def test_a_late_search_does_not_end_the_learning(office, learned, tmp_path, monkeypatch):
    calls, answer = iter(range(1_000_000)), Pipeline.run

    async def sometimes_late(pipeline, request):
        if next(calls) % 4 == 0:
            raise LateError("it was late")
        return await answer(pipeline, request)

    monkeypatch.setattr(Pipeline, "run", sometimes_late)
    report, _ = learn(office, tmp_path / "out", events=learned.events)
    assert report["history"]["changes"] == learned.report["history"]["changes"]
