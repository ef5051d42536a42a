"""The answers that no server gave: to `rerank` the caller's own order, and to `suggest` no ids."""

from dataclasses import replace

from grpc import StatusCode

from rerankd_client._enums import Degradation
from rerankd_client._errors import RerankdError
from rerankd_client._results import Result, Suggestions, read_result
from rerankd_client.v1 import search_pb2 as pb

# A bad request or a wrong key would fail for ever, and has to be seen.
_OUTAGES = (
    StatusCode.UNAVAILABLE,
    StatusCode.DEADLINE_EXCEEDED,
    StatusCode.RESOURCE_EXHAUSTED,
    StatusCode.CANCELLED,
    StatusCode.INTERNAL,
    StatusCode.UNKNOWN,
)
_TOP_N = 10  # the contract's default


def no_suggestions(request: pb.SuggestRequest, error: RerankdError) -> Suggestions:
    """Raises the error again unless it is an outage, or a replica that has yet to be upgraded."""
    if error.code not in (*_OUTAGES, StatusCode.UNIMPLEMENTED):
        raise error
    return Suggestions(request_id=request.request_id, error=error)


def own_order(request: pb.RerankRequest, error: RerankdError) -> Result:
    """Raises the error again unless it is an outage."""
    if error.code not in _OUTAGES:
        raise error
    options = request.options
    candidates = request.documents[: max(0, options.retrieve_k) if options.HasField("retrieve_k") else None]
    offset = max(0, options.offset)
    kept = candidates[offset:][: max(0, options.top_n) if options.HasField("top_n") else _TOP_N]
    hits = [
        pb.Hit(
            id=document.id,
            index=index,
            score=-index,
            text=document.text,
            title=document.title,
            metadata=document.metadata,
            stage=pb.STAGE_FIRST_STAGE,
            first_stage_rank=index + 1,
        )
        for index, document in enumerate(kept, offset)
    ]
    report = pb.Report(retrieved_count=len(candidates), request_id=options.request_id)
    result = read_result(pb.RerankResponse(hits=hits, report=report))
    reasons = [Degradation.CLIENT_FALLBACK, *([Degradation.THRESHOLD_NOT_APPLIED] if options.min_relevance else [])]
    return Result(result.hits, replace(result.report, degradations=tuple(reasons)), error)
