"""BERT's tokenizer in native code, which needs no lock and keeps no offsets.

BERT normalises and splits each character by itself. So the native code looks characters up in a table, which holds
what the tokenizers library made of each one when it was first seen.
"""

import ctypes
import threading
import unicodedata
from array import array
from ctypes import c_int, c_void_p
from itertools import islice

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from rerankd.models.native.library import NoKernelError, check_mirrors, fastest

# These two are as in wordpiece.h.
_CHARACTER_BYTES = 16
_MAX_WORD_BYTES = 1024
# Unicode's first two planes, which reach as far as the emoji.
_CHARACTER_COUNT = 0x20000
_MAX_ADDED_TOKENS = 16
# A text of nothing but new characters must not hold the lock for long.
_MAX_NEW_CHARACTERS = 128


class WordPieceStruct(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("characters", "pieces", "starts", "ids", "slots")),
        *((name, c_int) for name in ("character_count", "piece_count", "added_count", "slot_count")),
        *((name, c_int) for name in ("longest_piece", "max_word_chars", "unknown_id")),
    )


class NativeWordPiece:
    def __init__(self, tokenizer: Tokenizer, library: ctypes.CDLL) -> None:
        check_mirrors(library, WordPiece=WordPieceStruct)
        self._normalizer = normalizer = tokenizer.normalizer
        self._splitter = tokenizer.pre_tokenizer
        self._strips_accents = normalizer.lowercase if normalizer.strip_accents is None else normalizer.strip_accents
        self._seen: set[str] = set()
        self._learning = threading.Lock()

        model = tokenizer.model
        vocabulary = tokenizer.get_vocab(with_added_tokens=False)
        added = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
        pieces = [piece.encode() for piece in (*vocabulary, model.continuing_subword_prefix, *added)]
        starts = np.cumsum([0, *map(len, pieces)], dtype=np.int32)
        slots = np.zeros(2 ** (2 * len(vocabulary)).bit_length(), np.int32)
        self._tables: dict[str, NDArray[np.generic]] = {
            "characters": np.zeros((_CHARACTER_COUNT, _CHARACTER_BYTES), np.uint8),
            "pieces": np.frombuffer(b"".join(pieces), np.uint8),
            "starts": starts,
            "ids": np.fromiter(vocabulary.values(), np.int32),
            "slots": slots,
        }
        self._struct = WordPieceStruct(
            **{name: table.ctypes.data for name, table in self._tables.items()},
            character_count=_CHARACTER_COUNT,
            piece_count=len(vocabulary),
            added_count=len(added),
            slot_count=len(slots),
            longest_piece=int(np.diff(starts).max()),
            max_word_chars=model.max_input_chars_per_word,
            unknown_id=vocabulary[model.unk_token],
        )
        self.address = ctypes.addressof(self._struct)
        library.fill_slots(c_void_p(self.address))
        self._tokenise = library.tokenise
        self._tokenise.argtypes = (c_void_p, c_void_p, c_int, c_int, c_void_p, c_int, c_void_p)
        self._add_characters = library.add_characters
        self._add_characters.argtypes = (c_void_p, c_void_p, c_void_p, c_int)
        self._learn_characters("".join(map(chr, range(128))))

    def ids(self, text: str) -> NDArray[np.int32] | None:
        """Without special tokens, or None if the library has to tokenise this text."""
        data = text.encode()
        ids = np.empty(len(data), np.int32)
        count = self._tokenise(
            self.address, data, len(data), len(text), ids.ctypes.data, len(ids), ctypes.byref(c_int())
        )
        if 0 <= count <= len(ids):
            return ids[:count].copy()
        self._learn_characters(text)
        return None

    def _learn_characters(self, text: str) -> None:
        with self._learning:
            new = (character for character in set(text) - self._seen if ord(character) < _CHARACTER_COUNT)
            entries = {}
            for character in islice(new, _MAX_NEW_CHARACTERS):
                self._seen.add(character)
                if (normalised := self._normalised(character)) is not None:
                    entries[ord(character)] = bytes([1 + len(normalised), *normalised]).ljust(_CHARACTER_BYTES, b"\0")
            if entries:
                codes = array("I", entries).tobytes()
                self._add_characters(self.address, codes, b"".join(entries.values()), len(entries))

    def _normalised(self, character: str) -> bytes | None:
        # The letters at the ends show whether it joins its neighbours' words.
        words = self._splitter.pre_tokenize_str(self._normalizer.normalize_str(f"a{character}a"))
        normalised: str = " ".join(word for word, _ in words)[1:-1]
        # Before accents are stripped, combining marks are sorted, so one that stays may change places with another.
        if self._strips_accents and any(map(unicodedata.combining, normalised)):
            return None
        return data if len(data := normalised.encode()) < _CHARACTER_BYTES else None


def native_wordpiece(tokenizer: Tokenizer) -> NativeWordPiece | None:
    """None if the tokenizer is not BERT's, or there is no native code on this machine."""
    model = tokenizer.model
    added = tokenizer.get_added_tokens_decoder().values()
    if not (
        isinstance(model, models.WordPiece)
        and isinstance(tokenizer.normalizer, normalizers.BertNormalizer)
        and isinstance(tokenizer.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
        and model.token_to_id(model.unk_token) is not None
        and 4 * model.max_input_chars_per_word < _MAX_WORD_BYTES
        and len(model.continuing_subword_prefix.encode()) < _CHARACTER_BYTES
        and len(added) <= _MAX_ADDED_TOKENS
        and not any(token.normalized for token in added)
    ):
        return None
    try:
        return NativeWordPiece(tokenizer, fastest())
    except NoKernelError:
        return None
