"""Puts a pair to a model as its folder says: side by side, after a prompt, or inside a chat template."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from tokenizers import AddedToken, Tokenizer

from rerankd.common.errors import ModelError
from rerankd.models.chat_templates import DOCUMENT, INSTRUCTION, QUERY
from rerankd.models.families.family import Asked
from rerankd.models.files import ModelFiles
from rerankd.models.steps import modules_of, window_of
from rerankd.models.tokens import MAX_CHARS_PER_TOKEN, Encoded, Encoder, Ids, PairEncoder, Tokens, ids_of, share_window

_MIN_SIDE_TOKENS = 8


def pair_encoder(
    source: ModelFiles, asked: Asked, published: Mapping[str, Any] | None = None
) -> tuple[PairEncoder, tuple[object, ...]]:
    """Also returns what makes its inputs differ from a plain pair's. `published` is for a folder with no template."""
    settings, transformer = map(source.read_json, ("config_sentence_transformers.json", "sentence_bert_config.json"))
    for module in modules_of(source):
        if module.kind not in ("Transformer", "LogitScore", "Pooling", "Dense", "LayerNorm", "Dropout", "Normalize"):
            raise ModelError(f"model {source.name} has a {module.kind} module, which is not supported")
    if set(transformer.get("processing_kwargs", {}).get("chat_template", {})) - {"restore_suffix"}:
        raise ModelError(f"model {source.name} passes arguments to its chat template, which is not supported")
    own = window_of(source)
    window = min(own, asked.max_tokens or own)
    prompt = (settings.get("prompts") or {}).get(settings.get("default_prompt_name"))
    variant: tuple[object, ...] = (window,) if window < own else ()
    chats = source.facts["chat"] is not None and "message" in transformer.get("modality_config", {"message": {}})
    if template := (chats and source.facts["chat"]) or published:
        instruction = asked.instruction or prompt
        text = template["instructed"].replace(INSTRUCTION, instruction) if instruction else template["plain"]
        encoder = TemplateEncoder(source, window, text, template.get("trims", False))
        return encoder, (*variant, text)
    if chats:
        raise ModelError(
            f"model {source.name} has a chat template that cannot be followed: it must write a message with the role "
            "query, and then one with the role document, once each and as they are"
        )
    prompt = (asked.instruction or prompt) if prompt else ""
    plain = Encoder(source.tokenizer(), window, sides=2, token_types=source.facts["uses_token_types"], prompt=prompt)
    return plain, (*variant, prompt) if prompt else variant


class _Side:
    """A query or a passage, with the template's plain text on each side, since tokens can span the joins."""

    def __init__(self, words: Tokenizer, before: str, after: str) -> None:
        self._words = words
        self._before = before
        self._after = after
        self._ending = ids_of(words, after)
        self.own_tokens = len(ids_of(words, before)) + len(self._ending)

    def tokens(self, text: str, max_chars: int) -> Tokens:
        return Tokens(ids_of(self._words, self._before + text[:max_chars] + self._after), len(text) > max_chars)

    def cut(self, ids: Ids, count: int) -> Ids:
        """The template's ending is kept, since it may be the question itself."""
        return ids if count >= len(ids) else np.concatenate([ids[: count - len(self._ending)], self._ending])


class TemplateEncoder:
    """A `PairEncoder`. A control token that is written in a query or a passage stays text."""

    def __init__(self, source: ModelFiles, max_tokens: int, template: str, trims: bool) -> None:
        self.tokenizer = source.tokenizer()
        self.max_tokens = max_tokens
        self._trims = trims
        self.key = hashlib.sha256(f"{max_tokens} {template}{self.tokenizer.to_str()}".encode()).digest()[:8]
        self._shares = source.facts["is_decoder"]
        self._words = source.tokenizer()
        added = [token.content for token in self.tokenizer.get_added_tokens_decoder().values() if token.content.strip()]
        self._words.add_special_tokens([AddedToken(content, special=True) for content in added])
        self._words.encode_special_tokens = True
        control = re.compile("|".join(map(re.escape, sorted(added, key=len, reverse=True))) or "(?!)")

        def parts(text: str) -> tuple[str, str, str]:
            """What lies before its first control token, from that to its last, and after."""
            found = list(control.finditer(text))
            start, end = (found[0].start(), found[-1].end()) if found else (len(text), len(text))
            return text[:start], text[start:end], text[end:]

        before, between, after = map(parts, re.split(f"[{QUERY}{DOCUMENT}]", template))
        head, opening = (before[0] + before[1], before[2]) if before[1] else ("", before[0])
        closing, middle, reopening = between
        if not middle:  # a token may hold the space before a word, but none spans a line's end and a label
            closing, newline, reopening = closing.rpartition("\n") if "\n" in closing else ("", "", closing)
            closing += newline
        self._sides = _Side(self._words, opening, closing), _Side(self._words, reopening, after[0])
        self._head, self._middle, self._tail = (
            ids_of(self.tokenizer, one) for one in (head, middle, "".join(after[1:]))
        )
        self._own_tokens = [side.own_tokens for side in self._sides]
        self._room = max_tokens - sum(map(len, (self._head, self._middle, self._tail))) - sum(self._own_tokens)
        if self._room < 2 * _MIN_SIDE_TOKENS:
            raise ModelError(
                f"model {source.name}: its prompt leaves no room for a pair in a window of {max_tokens} tokens"
            )

    def tokenise(self, text: str, limit: int | None = None) -> Tokens:
        max_chars = (limit or self.max_tokens) * MAX_CHARS_PER_TOKEN
        return Tokens(ids_of(self._words, text[:max_chars]), len(text) > max_chars)

    def query(self, text: str) -> Tokens:
        return self._sides[0].tokens(text.strip() if self._trims else text, self.max_tokens * MAX_CHARS_PER_TOKEN)

    def passage(self, text: str) -> Tokens:
        return self._sides[1].tokens(text.strip() if self._trims else text, self.max_tokens * MAX_CHARS_PER_TOKEN)

    def pair(self, query: Tokens, passage: Tokens) -> Encoded:
        own = self._own_tokens
        counts = share_window(max(len(query.ids) - own[0], 0), max(len(passage.ids) - own[1], 0), self._room)
        first = self._sides[0].cut(query.ids, counts[0] + own[0])
        second = self._sides[1].cut(passage.ids, counts[1] + own[1])
        ids = np.concatenate([self._head, first, self._middle, second, self._tail])
        truncated = query.cut or passage.cut or len(first) + len(second) < len(query.ids) + len(passage.ids)
        shared = min(len(self._head) + len(first), len(ids) - 1) * self._shares
        return Encoded(ids, np.zeros_like(ids), truncated, shared)
