from functools import cache

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tokenizers import normalizers

from rerankd.models import defaults
from rerankd.models.loading import load_window
from rerankd.models.native.wordpiece import native_wordpiece
from rerankd.models.tokens import Encoder

_FILLER = " The U.S. ferry's 3.5-knot (slow) crossing"
_ODD = st.one_of(
    st.text(max_size=4),
    st.text(st.characters(max_codepoint=0x7F), max_size=8),
    st.text(st.characters(categories=["M"]), max_size=3),
    st.sampled_from(["[SEP]", "[sep]", "É", "e\u0301", "İ", "ΟΣ", "東京", "한국어", "\u00a0", "\u200b", "—", "≠", "K"]),
    st.sampled_from(["x" * 100, "x" * 101, "é" * 100, "ж" * 101, "y" * 2000, "##ing", "🦦", "\U00020000"]),
)
_SETTINGS = [(), (("lowercase", False),), (("clean_text", False), ("strip_accents", False))]


@cache
def encoder_with(given_settings):
    tokenizer, window = load_window(defaults.CHEAP_MODEL)
    tokenizer.normalizer = normalizers.BertNormalizer(**dict(given_settings))
    return Encoder(tokenizer, window, sides=1)


def library_ids(encoder, text):
    return encoder.tokenizer.encode(text, add_special_tokens=False).ids


@pytest.mark.parametrize("given_settings", _SETTINGS)
@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(_ODD, max_size=6).map("".join))
@example("un\x00believ\x1fable\x0bday\x7fs\ttab\r\n\x85")
def test_the_ids_are_the_tokenizers_own(given_settings, odd):
    encoder = encoder_with(given_settings)
    # The first text shows the native code its characters.
    for text in (odd, odd, odd + _FILLER, _FILLER + odd + "s"):
        assert encoder.tokenise(text, len(text)).ids.tolist() == library_ids(encoder, text)


@pytest.mark.parametrize(
    "text", ["Grüße aus Köln — “été”", "東京の天気", "한국어 문장", "Привет, мир", "हिन्दी", "🦦 ok"]
)
def test_text_in_any_script_needs_the_library_only_until_its_characters_are_known(text):
    tokenizer, _ = load_window(defaults.CHEAP_MODEL)
    wordpiece = native_wordpiece(tokenizer)
    assert wordpiece.ids(text) is None
    assert wordpiece.ids(text).tolist() == tokenizer.encode(text, add_special_tokens=False).ids


def test_every_word_of_the_vocabulary_is_found():
    encoder = encoder_with(())
    text = " ".join(piece for piece in encoder.tokenizer.get_vocab() if piece.isascii() and piece[0] != "[")
    assert encoder.wordpiece.ids(text).tolist() == library_ids(encoder, text)


def test_a_word_that_was_added_to_the_vocabulary_is_still_found():
    tokenizer, window = load_window(defaults.CHEAP_MODEL)
    tokenizer.add_tokens(["rerankd"])
    assert tokenizer.token_to_id("rerankd") in Encoder(tokenizer, window, 1).tokenise("Why RERANKD is quick").ids
