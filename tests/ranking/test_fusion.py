from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rerankd.ranking.columns import Column, ListedLabels
from rerankd.ranking.fusion import ArmHits, ArmName, Fused, Fusion, fuse

LEXICAL, DENSE, MEMORY = ArmName
ARMS = {LEXICAL: ArmHits("abc", [1, 2, 3], [10, 9, 1]), DENSE: ArmHits("cda", [4, 5, 6], [0.8, 0.4, 0.2])}


def arms(lexical, dense):
    return {LEXICAL: ArmHits(lexical, [0] * len(lexical)), DENSE: ArmHits(dense, [0] * len(dense))}


def ids(fused):
    return "".join(one.doc_id for one in fused)


def test_worked_example():
    # c: 1/63 + 2/61 = 0.04866, a: 1/61 + 2/63 = 0.04814, d: 2/62 = 0.03226, b: 1/62 = 0.01613
    assert fuse(ARMS, {DENSE: 2}, 10) == [
        Fused("c", 4, {LEXICAL: 3, DENSE: 1}, {LEXICAL: 1, DENSE: 0.8}),
        Fused("a", 1, {LEXICAL: 1, DENSE: 3}, {LEXICAL: 10, DENSE: 0.2}),
        Fused("d", 5, {DENSE: 2}, {DENSE: 0.4}),
        Fused("b", 2, {LEXICAL: 2}, {LEXICAL: 9}),
    ]


def test_the_constant_is_60_and_ranks_count_from_1():
    # Second in one arm draws level with first in the other at a weight of 62/61 = 1.01639.
    assert ids(fuse(arms("a", "xy"), {DENSE: 1.0163}, 10)) == "xay"
    assert ids(fuse(arms("a", "xy"), {DENSE: 1.0165}, 10)) == "xya"


def test_ties_go_to_the_lexical_arm_whichever_answered_first():
    assert ids(fuse(ARMS, {}, 10)) == ids(fuse(dict(reversed(ARMS.items())), {}, 10)) == "acbd"


def test_an_arm_that_is_absent_empty_or_weightless_leaves_the_other():
    alone = [
        Fused("c", 4, {DENSE: 1}, {DENSE: 0.8}),
        Fused("d", 5, {DENSE: 2}, {DENSE: 0.4}),
        Fused("a", 6, {DENSE: 3}, {DENSE: 0.2}),
    ]
    assert fuse({DENSE: ARMS[DENSE]}, {}, 10) == alone
    assert fuse({**ARMS, LEXICAL: ArmHits([], [])}, {}, 10) == alone
    assert fuse(ARMS, {LEXICAL: 0}, 10) == alone
    assert fuse(arms("", ""), {}, 10) == []


def test_fusion_by_score_sees_the_gaps_that_ranks_hide():
    # Scaled, a is 1 + 0.25, c is 0.1 + 1, b is 0.9 and d is 0.5. By rank, b and d would tie, as would a and c.
    assert ids(fuse(ARMS, {}, 10, Fusion.SCORE)) == "acbd"
    assert ids(fuse(ARMS, {DENSE: 1.5}, 10, Fusion.SCORE)) == "cabd" != ids(fuse(ARMS, {DENSE: 1.5}, 10))
    assert ids(fuse(ARMS, {DENSE: 0.1}, 2, Fusion.SCORE)) == "ab" != ids(fuse(ARMS, {DENSE: 0.1}, 2))


def remembering(doc_ids):
    return {MEMORY: ArmHits(doc_ids, [0] * len(doc_ids), [1 / rank for rank in range(1, len(doc_ids) + 1)])}


@pytest.mark.parametrize("fusion", Fusion)
def test_the_memory_votes_for_the_candidates_and_moves_none(fusion):
    fused = fuse(ARMS | remembering("db"), {}, 4, fusion)
    assert ids(fused) == "acbd"
    assert fused[2] == Fused("b", 2, {LEXICAL: 2, MEMORY: 2}, {LEXICAL: 9, MEMORY: 0.5})


@pytest.mark.parametrize(
    ("depth", "remembered", "expected"),
    [
        (9, "xyz", "abcdefxy"),
        (7, "xy", "abcdexy"),
        (7, "xf", "abcdefx"),
        (4, "xy", "abcx"),
        (1, "x", "a"),
        (0, "x", ""),
    ],
)
def test_the_memorys_best_take_the_last_places_and_about_a_fifth_of_them(depth, remembered, expected):
    assert ids(fuse(arms("abcdef", "") | remembering(remembered), {}, depth)) == expected


def test_the_memory_brings_in_ten_at_most_unless_it_is_the_only_arm():
    assert ids(fuse(arms("a", "") | remembering("mnopqrstuvwx"), {}, 100)) == "amnopqrstuv"
    assert ids(fuse(remembering("mnopqrstuvwx"), {}, 11)) == "mnopqrstuvw"


lists = st.lists(st.sampled_from("abcdefghij"), unique=True)


@settings(derandomize=True, deadline=None, database=None)
@given(lists, lists, st.integers(1, 5), st.integers(0, 12))
def test_agrees_with_exact_arithmetic(lexical, dense, weight, depth):
    def score(doc_id):
        parts = [(lexical, 1), (dense, weight)]
        return sum(Fraction(share, 61 + hits.index(doc_id)) for hits, share in parts if doc_id in hits)

    fused = ids(fuse(arms(lexical, dense), {DENSE: weight}, depth))
    assert len(set(fused)) == len(fused)
    assert [score(doc_id) for doc_id in fused] == sorted(map(score, {*lexical, *dense}), reverse=True)[:depth]


@settings(derandomize=True, deadline=None, database=None)
@given(lists, lists, lists, st.integers(0, 12), st.sampled_from(Fusion))
def test_columns_are_fused_as_lists_are(lexical, dense, remembered, depth, fusion):
    names = ListedLabels(list("jihgfedcba"))
    listed = {
        name: ArmHits(ids, list(range(len(ids))), [1 / rank for rank in range(1, len(ids) + 1)])
        for name, ids in ((LEXICAL, lexical), (DENSE, dense))
    }
    columns = {
        name: ArmHits(
            Column(np.array(["jihgfedcba".index(one) for one in hits.doc_ids], np.int64), names),
            Column(np.array(hits.passages, np.int32)),
            Column(np.array(hits.scores)),
        )
        for name, hits in listed.items()
    }
    assert columns == listed
    memory = remembering(remembered) if remembered else {}
    fused = fuse(columns | memory, {}, depth, fusion)
    assert fused == fuse(listed | memory, {}, depth, fusion)
    for one in fused:
        ranked = {LEXICAL: lexical, DENSE: dense, MEMORY: remembered}
        assert one.ranks == {name: ids.index(one.doc_id) + 1 for name, ids in ranked.items() if one.doc_id in ids}
