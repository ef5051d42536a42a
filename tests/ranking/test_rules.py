from rerankd.ranking.cut import cut
from rerankd.ranking.rules import Ruled, Ruling, apply_rules, relevance_to_cut


def test_pins_come_first_in_their_own_order_and_the_others_keep_theirs():
    ruled = apply_rules([4, 3, 2, 1, 0], "abcde", Ruling(["a", "absent", "c", "a"], {"d"}))
    assert ruled == Ruled([0, 2, 4, 1], [0, 2], [3])


def test_a_hide_overrules_a_pin_and_takes_every_passage_but_a_pin_only_the_best():
    assert apply_rules([0, 4, 3, 2, 1], "abbcc", Ruling(["c", "b"], {"c"})) == Ruled([2, 0, 1], [2], [4, 3])


def test_a_pin_passes_a_threshold_and_a_hide_lets_nothing_unscored_through():
    # The target scores 0, 1 and 2, of which 1 is hidden.
    relevance = relevance_to_cut({0: 0.9, 1: 0.9, 2: 0.1}.get, pinned=[5], in_target={0, 1, 2})
    assert cut([5, 0, 2, 3, 4], relevance, 0.5, top_n=10, target_depth=4) == [5, 0]
