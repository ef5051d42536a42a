"""The shapes of /rerank in Hugging Face's Text Embeddings Inference."""

from grpc import StatusCode

from rerankd.common.errors import InputError
from rerankd.pipeline.pipeline import Pipeline
from rerankd.pipeline.request import check_document_count
from rerankd.server.http.body import Body, expect
from rerankd.server.http.dialect import Answer, Question

_ERROR_TYPES = {
    StatusCode.RESOURCE_EXHAUSTED: "Overloaded",
    StatusCode.UNAVAILABLE: "Unhealthy",
    StatusCode.INTERNAL: "Backend",
}


class Tei:
    invalid_status = 422

    def read(self, body: Body, pipeline: Pipeline) -> Question:
        given = body.required("texts", list)
        check_document_count(len(given), pipeline.config)
        texts = [expect(f"texts[{number}]", text, str) for number, text in enumerate(given)]
        direction = (body.optional("truncation_direction", str) or "right").lower()
        if direction not in ("left", "right"):
            raise InputError("truncation_direction must be Left or Right")
        return Question(
            body.required("query", str),
            texts,
            raw_scores=bool(body.optional("raw_scores", bool)),
            echoes=texts if body.optional("return_text", bool) else None,
            warnings=["truncation_direction is ignored: a long text loses its end"] if direction == "left" else [],
        )

    def write(self, job: Question, answer: Answer) -> object:
        return [
            {"index": index, "score": score, **({"text": job.echoes[index]} if job.echoes else {})}
            for index, score in answer.results
        ]

    def error(self, code: StatusCode, message: str, request_id: str) -> object:
        return {"error": message, "error_type": _ERROR_TYPES.get(code, "Validation")}
