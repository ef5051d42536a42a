import pytest
from msgspec.structs import replace

from rerankd.common.errors import InputError
from rerankd.offline.judging.pooling import choose
from rerankd.offline.judging.sample import Population, draw, gather
from rerankd.records.queries import logged_id
from rerankd.records.record import ArmRecord, SweepRecord, encode
from tests.offline.made import ids, logits, record


def swept(name):
    """The fusion and the reply agree. Each arm and each model has a favourite of its own."""
    arms = {"lexical": ["x", *ids(30)], "dense": ["y", *ids(30)]}
    lists = {arm: ArmRecord(ranked, [0] * len(ranked)) for arm, ranked in arms.items()}
    made = record(name, ids(30), logits(30, d25=1.0), logits(20, d20=1.0), sweep=SweepRecord(30, 20, "", {}, lists, []))
    return replace(made, candidates=[replace(one, final_rank=one.fused_rank) for one in made.candidates])


def test_every_arms_and_models_favourite_comes_before_anyones_second():
    chosen = choose([swept("q")], (), per_query=6, most=99)
    assert [(one.doc_id, one.best_rank) for one in chosen[::5]] == [("d1", 1), ("d2", 2)]
    assert {one.doc_id: one.ranked_by for one in chosen[1:5]} == {
        "x": ("lexical",),
        "y": ("dense",),
        "d20": ("strong",),
        "d25": ("cheap",),
    }
    assert len(choose([swept("q")], (), per_query=25, most=99)) == 25


def test_the_limit_is_shared_evenly_and_judged_pairs_make_room_for_others():
    chosen = choose([swept("a"), swept("b"), swept("c")], {("b", "d1"), ("b", "x")}, per_query=10, most=5)
    assert [one.key for one in chosen] == [("a", "d1"), ("a", "x"), ("b", "y"), ("b", "d20"), ("c", "d1")]


def test_the_sample_has_both_head_and_tail_and_grows_without_changing():
    counts = {f"head {n}": 5000 for n in range(100)} | {f"tail {n}": 1 for n in range(5000)}
    population = Population({name: name for name in counts}, counts)
    sample = draw(population, 40)
    assert len(set(sample)) == 40 and 18 <= sum(name.startswith("head") for name in sample) <= 22
    assert draw(population, 60)[:40] == sample
    assert draw(population, 3, earlier=["tail 7"]) == ["tail 7", *sample[:2]]
    assert sorted(draw(population, 10**6)) == sorted(counts)


def test_a_logged_query_takes_the_id_that_its_judgments_use(tmp_path):
    log, file = tmp_path / "log.jsonl", tmp_path / "queries.tsv"
    texts = ["Refund", "refund ", "by text", "new"]
    log.write_bytes(b"".join(encode(record(f"r{n}", [], query=text)) for n, text in enumerate(texts)))
    file.write_text("6\trefund\n7\tREFUND\n8\tnever asked\n")
    population = gather([log], file, {}, {"7", "By text"})
    assert population.counts == {"7": 2, "By text": 1, logged_id("new"): 1}
    assert population.texts["8"] == "never asked"
    with pytest.raises(InputError, match=r"query '8' is 'never asked' in .* and was judged as 'other'"):
        gather([], file, {"8": "other"}, ())
