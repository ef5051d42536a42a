"""A request and its page, in the form that pages.json keeps them."""

from rerankd_client import Range

_HIT_FIELDS = (
    *("id", "index", "passage", "stage", "lexical_rank", "dense_rank", "first_stage_rank", "cheap_rank", "truncated"),
    *("cheap_logit", "strong_logit", "score", "relevance"),
)


def page_for(client, call, request):
    """`request` holds the client's keywords, with a dict in place of each Range."""
    if tests := request.get("filter"):
        tests = {field: Range(**test) if isinstance(test, dict) else test for field, test in tests.items()}
        request = request | {"filter": tests}
    result = getattr(client, call)(**request)
    report = result.report
    return {
        "counts": {"retrieved": report.retrieved_count, "cheap": report.cheap_count, "strong": report.strong_count},
        "target": [report.target.cheap_k, report.target.strong_k],
        "degradations": list(report.degradations),
        "hits": [{field: getattr(hit, field) for field in _HIT_FIELDS} for hit in result.hits],
    }
