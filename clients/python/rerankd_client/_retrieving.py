"""What the frameworks' retrievers share."""

from dataclasses import asdict
from typing import Any

from rerankd_client._results import Hit, Result

KEY = "rerankd"


def metadata_of(hit: Hit, result: Result) -> dict[str, Any]:
    """The document's own, with its title and URL, and under one key what the search did."""
    cited = {"title": hit.title, "url": hit.citation.url if hit.citation else ""}
    searched = {
        "id": hit.id,
        "request_id": result.report.request_id,
        "degradations": [str(reason) for reason in result.report.degradations],
        "warnings": list(result.report.warnings),
        "score": hit.score,
        "relevance": hit.relevance,
        "stage": str(hit.stage),
        "citation": asdict(hit.citation) if hit.citation else None,
        "other_passages": [asdict(one) for one in hit.other_passages],
    }
    return {**{name: value for name, value in cited.items() if value}, **hit.metadata, KEY: searched}
