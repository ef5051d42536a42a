from fractions import Fraction

from hypothesis import given, settings
from hypothesis import strategies as st

from rerankd.ranking.fusion import ArmHits, ArmName, Fused, fuse

LEXICAL, DENSE = ArmName.LEXICAL, ArmName.DENSE
ARMS = {LEXICAL: ArmHits("abc", [1, 2, 3]), DENSE: ArmHits("cda", [4, 5, 6])}


def arms(lexical, dense):
    return {LEXICAL: ArmHits(lexical, [0] * len(lexical)), DENSE: ArmHits(dense, [0] * len(dense))}


def ids(fused):
    return "".join(one.doc_id for one in fused)


def test_worked_example():
    # c: 1/63 + 2/61 = 0.04866, a: 1/61 + 2/63 = 0.04814, d: 2/62 = 0.03226, b: 1/62 = 0.01613
    assert fuse(ARMS, {DENSE: 2}, 10) == [
        Fused("c", 4, {LEXICAL: 3, DENSE: 1}),
        Fused("a", 1, {LEXICAL: 1, DENSE: 3}),
        Fused("d", 5, {DENSE: 2}),
        Fused("b", 2, {LEXICAL: 2}),
    ]


def test_the_constant_is_60_and_ranks_count_from_1():
    # Second in one arm draws level with first in the other at a weight of 62/61 = 1.01639.
    assert ids(fuse(arms("a", "xy"), {DENSE: 1.0163}, 10)) == "xay"
    assert ids(fuse(arms("a", "xy"), {DENSE: 1.0165}, 10)) == "xya"


def test_ties_go_to_the_lexical_arm_whichever_answered_first():
    assert ids(fuse(ARMS, {}, 10)) == ids(fuse(dict(reversed(ARMS.items())), {}, 10)) == "acbd"


def test_an_arm_that_is_absent_empty_or_weightless_leaves_the_other():
    alone = [Fused("c", 4, {DENSE: 1}), Fused("d", 5, {DENSE: 2}), Fused("a", 6, {DENSE: 3})]
    assert fuse({DENSE: ARMS[DENSE]}, {}, 10) == alone
    assert fuse({**ARMS, LEXICAL: ArmHits([], [])}, {}, 10) == alone
    assert fuse(ARMS, {LEXICAL: 0}, 10) == alone
    assert fuse(arms("", ""), {}, 10) == []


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
