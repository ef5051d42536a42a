import math
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rerankd.ranking.spelling import spelling

TEXTS = st.text("abAB é東-!\n", max_size=12)


def reference(first, second):
    def grams(text):
        text = re.sub(r"[\W_]+", " ", f" {text.casefold()} ")
        return {text[at : at + size] for size in (2, 3) for at in range(len(text) - size + 1)}

    ours, theirs = grams(first), grams(second)
    return len(ours & theirs) / math.sqrt(len(ours) * len(theirs)) if ours and theirs else 0


@settings(derandomize=True, max_examples=200, deadline=None)
@given(TEXTS, st.lists(TEXTS, max_size=5))
def test_it_is_the_cosine_of_the_sets_of_letter_pairs_and_triples(query, titles):
    assert spelling(query, titles).tolist() == pytest.approx([reference(query, title) for title in titles])


def test_a_typo_is_nearest_to_the_title_that_was_meant():
    assert spelling("batlefeild3", ["Battleship", "Battlefield 3", "Field hockey", "\ud800"]).argmax() == 1
