import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tokenizers import normalizers

from rerankd.models import defaults
from rerankd.models.loading import load_window
from rerankd.models.wordpiece import ids_function

# Enough ASCII around each odd piece that the quick path is taken.
_FILLER = " The U.S. ferry's 3.5-knot (slow) crossing" * 30
_ODD = st.one_of(
    st.text(max_size=4),
    st.text(st.characters(max_codepoint=0x7F), max_size=8),
    st.sampled_from(
        ["[SEP]", "[sep]", "É", "e\u0301", "İ", "ΟΣ", "東京", "\u00a0", "\u200b", "—", "≠", "K", "x" * 101]
    ),
)


@pytest.fixture(scope="module", params=[{}, {"lowercase": False}, {"clean_text": False, "strip_accents": False}])
def tokenizer(request):
    tokenizer, _ = load_window(defaults.CHEAP_MODEL)
    tokenizer.normalizer = normalizers.BertNormalizer(**request.param)
    return tokenizer


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(_ODD, max_size=6).map("".join))
@example("un\x00believ\x1fable\x0bday\x7fs\ttab\r\n\x85")
def test_the_ids_are_the_tokenizers_own(tokenizer, odd):
    ids = ids_function(tokenizer)
    for text in (odd, odd + _FILLER, _FILLER + odd + "s"):
        assert ids(text) == tokenizer.encode(text, add_special_tokens=False).ids


def test_a_word_that_was_added_to_the_vocabulary_is_still_found():
    tokenizer, _ = load_window(defaults.CHEAP_MODEL)
    tokenizer.add_tokens(["rerankd"])
    assert tokenizer.token_to_id("rerankd") in ids_function(tokenizer)("Why RERANKD is quick")
