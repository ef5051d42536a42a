"""The shapes of Cohere's /v1/rerank and /v2/rerank. The second takes a subset of the first, so they are read alike."""

import json
from dataclasses import dataclass
from typing import Any

from rerankd.common.errors import InputError
from rerankd.server.http.body import Body, dump, expect
from rerankd.server.http.dialect import Answer, Question, ReadLimits
from rerankd.server.http.objects import id_of, metadata_of

MAX_RANK_FIELDS = 64
# Cohere's own: the size of a chunk, and how much of a document each version reads by default.
_CHUNK_TOKENS = 512
_DOCUMENT_TOKENS = {"1": 10 * _CHUNK_TOKENS, "2": 4096}


@dataclass
class Cohere:
    version: str
    invalid_status: int = 400

    def read(self, body: Body, limits: ReadLimits) -> Question:
        documents = body.required("documents", list)
        limits.check_count(len(documents))
        fields = body.optional("rank_fields", list) or ["text"]
        if len(fields) > MAX_RANK_FIELDS:
            raise InputError(f"rank_fields has {len(fields)} items; the limit is {MAX_RANK_FIELDS}")
        fields = list(dict.fromkeys(expect("each of rank_fields", field, str) for field in fields))
        texts = [_text(number, document, fields) for number, document in enumerate(documents)]
        if documents and all(text is None for text in texts):
            raise InputError("no document has any of rank_fields, which by default is text alone")

        objects = {number: one for number, one in enumerate(documents) if isinstance(one, dict)}
        ids = {number: id_of(number, one) for number, one in objects.items()}
        metadata = {
            number: metadata_of(one, limits.metadata_fields, limits.window_chars) for number, one in objects.items()
        }

        warnings = []
        # Not an error, since Cohere's callers may mean something else by that key.
        if unusable := list(ids.values()).count(None):
            warnings.append(f"{unusable} documents have an id that is not a string or a whole number, and is ignored")
        if lacking := texts.count(None):
            warnings.append(f"{lacking} documents have none of rank_fields and were scored as blank")
        max_tokens, max_chunks = (_positive(body, name) for name in ("max_tokens_per_doc", "max_chunks_per_doc"))
        asked = [count for count in (max_tokens, max_chunks and max_chunks * _CHUNK_TOKENS) if count]
        read_tokens = min(*asked or [_DOCUMENT_TOKENS[self.version]], limits.document_tokens)
        echoes = None
        if body.optional("return_documents", bool):
            echoes = [dump({"text": one} if isinstance(one, str) else one) for one in documents]
        return Question(
            body.required("query", str),
            [text or "" for text in texts],
            ids={number: doc_id for number, doc_id in ids.items() if doc_id},
            metadata=metadata,
            echoes=echoes,
            warnings=warnings,
            max_document_tokens=read_tokens,
        )

    def write(self, job: Question, answer: Answer) -> object:
        results: list[dict[str, Any]] = [
            {"index": index, "relevance_score": score, **({"document": job.echoes[index]} if job.echoes else {})}
            for index, score in answer.results
        ]
        for result, (index, _) in zip(results, answer.results, strict=True):
            if window := answer.windows.get(index):
                result["window"] = {"start_offset": window[0], "end_offset": window[1]}
        meta = {
            "api_version": {"version": self.version},
            # Nothing is billed, but clients that count their costs read this without checking that it is there.
            "billed_units": {"search_units": 0},
            "models": answer.models,
            "warnings": answer.warnings,
        }
        jina = {
            "model": "".join(answer.models[-1:]),
            "usage": {"prompt_tokens": answer.tokens, "total_tokens": answer.tokens},
        }
        return {"id": answer.request_id, "results": results, "meta": meta, **jina}

    def error(self, code: str, message: str, request_id: str) -> object:
        return {"id": request_id, "message": message}


def _positive(body: Body, name: str) -> int | None:
    """Anything else has always been taken as unset."""
    value = body.get(name)
    return int(value) if type(value) in (int, float) and 1 <= value < 2**31 else None


def _text(number: int, document: Any, fields: list[str]) -> str | None:
    if isinstance(document, str):
        return document
    if not isinstance(document, dict):
        raise InputError(f"documents[{number}] must be a string or an object")
    values = [document[field] for field in fields if document.get(field) is not None]
    try:
        parts = [value if isinstance(value, str) else json.dumps(value, ensure_ascii=False) for value in values]
    except RecursionError:
        raise InputError(f"documents[{number}] is nested too deeply") from None
    return " ".join(parts) if parts else None
