import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from rerankd.models.tokens import MAX_CHARS_PER_TOKEN, Encoder

LAYOUTS = {
    "bert": processors.BertProcessing(("[SEP]", 1), ("[CLS]", 0)),
    "roberta": processors.RobertaProcessing(("[SEP]", 1), ("[CLS]", 0)),
    "first-token-last": processors.TemplateProcessing(
        "$A [SEP] [CLS]:2", "$A [SEP] $B:1 [SEP]:1 [CLS]:2", [("[CLS]", 0), ("[SEP]", 1)]
    ),
}


def tokenizer(layout="bert"):
    words = ["[CLS]", "[SEP]", "[UNK]", "a", *(f"{side}{number}" for side in "qp" for number in range(40))]
    made = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "[UNK]"))
    made.pre_tokenizer = pre_tokenizers.Whitespace()
    made.post_processor = LAYOUTS[layout]
    return made


def words(side, count):
    return " ".join(f"{side}{number}" for number in range(count))


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(0, 30), st.integers(0, 30), st.integers(10, 24))
@example(0, 0, 10)
@example(30, 30, 12)
@example(9, 8, 12)
def test_pairs_and_texts_are_laid_out_as_by_the_library(layout, query_count, passage_count, window):
    query, passage = words("q", query_count), words("p", passage_count)
    library = tokenizer(layout)
    whole_pair, whole_text = len(library.encode(query, passage)), len(library.encode(passage))
    library.enable_truncation(window)
    pairs, texts = (Encoder(tokenizer(layout), window, sides) for sides in (2, 1))
    for ours, theirs, whole in (
        (pairs.pair(pairs.tokenise(query), pairs.tokenise(passage)), library.encode(query, passage), whole_pair),
        (texts.single(texts.tokenise(passage)), library.encode(passage), whole_text),
    ):
        assert (list(ours.ids), list(ours.types), ours.truncated) == (theirs.ids, theirs.type_ids, whole > window)


def test_a_huge_text_is_cut_before_it_is_tokenised():
    encoder, seen = Encoder(tokenizer(), 16, sides=2), []
    real = encoder._ids
    encoder._ids = lambda text: real(seen.append(text) or text)
    pair = encoder.pair(encoder.tokenise("q0 " * 1_000_000), encoder.tokenise("p0 " * 1_000_000))
    assert [len(text) for text in seen] == [16 * MAX_CHARS_PER_TOKEN] * 2
    assert (list(pair.types), pair.truncated) == ([0] * 8 + [1] * 8, True)


def test_a_cut_is_reported_even_if_the_window_is_not_full():
    encoder = Encoder(tokenizer(), 16, sides=2)
    pair = encoder.pair(encoder.tokenise("q0"), encoder.tokenise("p0" + " " * 1000 + "p1"))
    assert (len(pair.ids), pair.truncated) == (5, True)


def test_a_limit_reads_past_the_window():
    tokens = Encoder(tokenizer(), 8, sides=2).tokenise("p0 " * 100, limit=200)
    assert (len(tokens.ids), tokens.cut) == (100, False)


def test_encoders_share_a_key_only_if_they_tokenise_alike():
    keys = [Encoder(tokenizer(layout), window, 2).key for layout, window in [("bert", 16)] * 2 + [("bert", 17)]]
    other = tokenizer()
    other.add_tokens(["new"])
    assert keys[0] == keys[1]
    assert len({keys[0], keys[2], Encoder(other, 16, 2).key}) == 3
