"""Pairs that between them reach every path of runs.c and wordpiece.c, and the check that a build gets them right."""

from dataclasses import replace
from functools import cache

from rerankd.models import defaults
from rerankd.models.loading import load_reranker
from rerankd.models.tokens import MAX_CHARS_PER_TOKEN, Encoder
from tests.models.kernel.driver import packed_file

_WINDOW = 40
_MAX_CHARS = _WINDOW * MAX_CHARS_PER_TOKEN
_PASSAGES = [
    "",
    "Unbelievably, the U.S. ferry's late [",
    "nul\x00 and\ttab, [SEP",
    "Grüße aus 東京, 한국어 — 🦦",
    "qz" * 50,
    "qz" * 50 + "q",
    "splits-until-the-end🦦",
    "한" * _MAX_CHARS,  # nine bytes each once decomposed, so that it overflows the buffer for a word
    "." * (_MAX_CHARS + 1),
    " " * (_MAX_CHARS - 1) + "é",
    " " * _MAX_CHARS + "é",
    *(" b" * count for count in (35, 36, 37)),
]
_HANDED_BACK = ["an added token, [SEP]", "beyond the table \U00020000", "a character that is not known yet, ж"]
# A passage that is alone in its run ends where its allocation does.
_RUNS = [("refund", [passage]) for passage in _PASSAGES]
_RUNS += [("", ["", *_HANDED_BACK, "after them"]), ("why " * 200, ["short", "long " * 30, "longer " * 300])]


@cache
def _reranker():
    model = load_reranker(defaults.CHEAP_MODEL, "native")
    model = replace(model, encoder=Encoder(model.encoder.tokenizer, _WINDOW, sides=2))
    model.encoder.wordpiece.ids("".join(_PASSAGES))
    return model.native


def check_texts(program, emulator=()):
    """From text, it must give bit for bit what it gives from the tokenizers library's ids."""
    reranker, packed = _reranker(), packed_file(defaults.CHEAP_MODEL)
    encoder = Encoder(reranker.encoder.tokenizer, _WINDOW, sides=2)
    encoder.wordpiece = None
    pairs = [(query, passage) for query, passages in _RUNS for passage in passages]
    inputs = [encoder.pair(encoder.query(query), encoder.passage(passage)) for query, passage in pairs]
    outputs = program.run(packed, inputs, emulator)
    results = program.score(packed, reranker, _RUNS, emulator)
    for (_, passage), encoded, output, result in zip(pairs, inputs, outputs, results, strict=True):
        if passage in _HANDED_BACK:
            assert result is None, passage
            continue
        expected = output.item(), len(encoded.ids), encoded.truncated, len(encoder.passage(passage).ids)
        assert result[["logit", "tokens", "truncated", "passage_tokens"]].item() == expected, passage
